// Figures of runs or steps, in groups and over time. Insights and Steps are both this.
import { aggregate, percentileOf } from "../data/aggregates.js";
import { useAction, useAnswer } from "../data/answers.js";
import { go, refined } from "../data/view.js";
import { NoMatches } from "../parts/no-matches.js";
import { Answer, Failure, Notice, Shortcomings } from "../parts/notices.js";
import { Select } from "../parts/parts.js";
import { html } from "../preact.js";
import { MOST_LINES } from "../query/buckets.js";
import { HAS_FAILED } from "../query/entities.js";
import { split, subjectNamed } from "../query/language.js";
import { QueryBar } from "../query/query-bar.js";
import { RangePicker, rangeOf, spanOf } from "../query/range.js";
import { Differences } from "./differences.js";
import { figuresOf, percentileIn } from "./figures.js";
import { loadRanking, loadTrends } from "./groups.js";
import { RankingCard } from "./ranking.js";
import { TrendCards } from "./trends.js";

/**
 * Ways to choose what to compare, besides dragging across a chart.
 * @param {{view: View, entity: Entity, onSlow: () => void}} props
 */
const Selections = ({ view, entity, onSlow }) => html`<div class="tools">
  <span class="muted">What is different about</span>
  <button onClick=${() => go({ ...view, select: HAS_FAILED })}>failed ${entity.noun}s</button>
  <button onClick=${onSlow}>slow ${entity.noun}s</button>
  <span class="muted wide">or any that you drag across on a chart?</span>
</div>`;

/**
 * `breakdowns` are further choices for the list of them, each with the view that it leads to.
 * @param {PageProps & {entity: Entity, breakdowns?: Record<string, View>, children?: Markup}} props
 */
export function Analysis({ view, scope, entity, breakdowns = {}, children }) {
  const subjects = entity.subjects(scope);
  const by = subjectNamed(subjects, view.by);
  const question = { view, scope, entity, by, figures: figuresOf(entity, view) };
  const subject = [view.q, rangeOf(view), by, view.p, view.previous];
  const ranking = useAnswer([subject, view.rank, view.order, view.least, view.after], (signal) =>
    loadRanking(question, signal),
  );
  const charted = (by ? (ranking.data?.rows ?? []) : [{ key: null, condition: "" }]).slice(0, MOST_LINES);
  const trends = useAnswer(
    [subject, charted.map(({ condition }) => condition)],
    (signal) => loadTrends(question, charted, signal),
    { wait: Boolean(by) && (ranking.isOutdated || !ranking.data) },
  );
  const slow = useSlowSelection(question);

  const choices = subjects.filter(
    ({ name, type }) => name === by?.name || (type !== "DATETIME" && !name.endsWith("Ms")),
  );
  const names = [...Object.keys(breakdowns), ...choices.map(({ name }) => name)];
  const isAllTime = rangeOf(view).range === "all";
  return html`
    <div class="bar">
      <${QueryBar} view=${view} scope=${scope} entity=${entity} error=${ranking.error} />
      <${Select} label="Break down by" value=${by?.name ?? "-"}
        options=${[["-", "No breakdown"], ...names.map((name) => [name, `By ${name}`])]}
        onChoose=${(name) => go(Object.hasOwn(breakdowns, name) ? breakdowns[name] : refined(view, { by: name }))} />
      <${RangePicker} view=${view} />
    </div>
    <div class="bar spread">
      ${children}
      <${Selections} view=${view} entity=${entity} onSlow=${slow.select} />
      <label class="inline">
        <input type="checkbox" checked=${Boolean(view.previous) && !isAllTime} disabled=${isAllTime}
          onChange=${({ target }) => go({ ...view, previous: target.checked ? "1" : "" })} />
        Show the period before
      </label>
    </div>
    <${Failure} error=${slow.error} />
    ${view.by && view.by !== "-" && !by && html`<${Notice}>There is no breakdown by ${view.by}, which is not a field or an attribute registered in every namespace shown.<//>`}
    ${view.select && html`<${Differences} view=${view} scope=${scope} entity=${entity} />`}
    <${Answer} answer=${ranking}>${(data) => html`<div class="stack">
      <${Shortcomings} of=${data.page} ns=${view.ns} />
      ${
        data.rows.some((/** @type {Json} */ row) => row.numbers.count) || view.least || view.after
          ? html`<div class="trends"><${Answer} answer=${trends}>${(data) => html`<${TrendCards} view=${view} trends=${data} />`}<//></div>
            <${RankingCard} view=${view} ranking=${data} isBusy=${ranking.isOutdated} />`
          : html`<div class="card"><${NoMatches} view=${view} scope=${scope} noun=${entity.noun} /></div>`
      }
    </div>`}<//>`;
}

/**
 * Selects those at or above the chosen percentile of all that match.
 * @param {import("./groups.js").Question} question
 */
function useSlowSelection({ view, scope, entity }) {
  const { error, run } = useAction(view);
  const select = () =>
    run(async () => {
      const where = entity.within(spanOf(view, Date.now()));
      const measures = [percentileOf(percentileIn(view), "DURATION_MS")];
      const { nodes } = await aggregate(entity, scope, { where, query: split(view.q).filter, measures });
      go({ ...view, select: `DurationMs >= ${nodes[0]?.values[0]?.text ?? 0}ms` });
    });
  return { error, select };
}
