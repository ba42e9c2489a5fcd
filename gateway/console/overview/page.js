// The first page: what is firing, failing, stuck or slower than in the week before.
import { aggregate, countOf, numbersOf } from "../data/aggregates.js";
import { useAnswer } from "../data/answers.js";
import { Alerts } from "../monitors/alerts.js";
import { count, percent, shareOf } from "../parts/format.js";
import { NothingStored } from "../parts/no-matches.js";
import { Answer, Shortcomings } from "../parts/notices.js";
import { html } from "../preact.js";
import { FAILED, HAS_FAILED, RUNS, STEPS } from "../query/entities.js";
import { allOf } from "../query/language.js";
import { RangePicker, rangeOf } from "../query/range.js";
import { Failing, listLink, periodsOf, Slower, Stuck, stuckFilter } from "./panels.js";

/** @param {PageProps} props */
function Totals({ view, scope }) {
  const answer = useAnswer([rangeOf(view), view.silent], async (signal) => {
    const { now, then, ended } = periodsOf(view);
    const stuck = stuckFilter(view);
    const measures = [
      ...[now, then].flatMap((period) => [countOf(period), countOf({ ...period, ...FAILED })]),
      countOf({ isTerminal: false }),
      { op: "COUNT", query: stuck.filter },
    ];
    const where = { or: [now, then, { isTerminal: false }] };
    return { ended, stuck, page: await aggregate(RUNS, scope, { where, measures }, signal) };
  });
  /** @param {NonNullable<typeof answer.data>} data */
  function show({ ended, stuck, page }) {
    const [all, failed, allBefore, failedBefore, open, silent] = page.nodes.flatMap(numbersOf);
    const rateBefore = allBefore ? `${percent(shareOf(failedBefore, allBefore))} in the week before` : "";
    const tiles = [
      { label: "Ended", figure: count(all), q: ended, note: "in this time range" },
      { label: "Failures", figure: count(failed), q: allOf(HAS_FAILED, ended), note: "failed or timed out" },
      { label: "Failure rate", figure: percent(shareOf(failed, all)), q: allOf(HAS_FAILED, ended), note: rateBefore },
      { label: "Open", figure: count(open), q: "NOT IsTerminal", note: "of any age" },
      { label: "Stuck", figure: count(silent), q: stuck.filter, note: `with no event for ${stuck.name}` },
    ];
    return html`<div class="stack">
      <${Shortcomings} of=${page} ns=${view.ns} />
      <div class="tiles">
        ${tiles.map(
          ({ label, figure, q, note }) => html`<a class="card" href=${listLink(view.ns, q)}>
            <span>${label}</span> <b>${figure}</b> <small class="muted">${note}</small>
          </a>`,
        )}
      </div>
    </div>`;
  }
  return html`<${Answer} answer=${answer}>${show}<//>`;
}

/** @param {PageProps} props */
export function Overview({ view: given, scope }) {
  const view = { ...given, q: "", range: given.range === "all" ? "" : given.range };
  const props = { view, scope };
  return html`
    <div class="bar spread"><h1>Overview</h1><${RangePicker} view=${view} without=${["all"]} /></div>
    <${Totals} ...${props} />
    ${
      scope.isEmpty
        ? html`<div class="card"><${NothingStored} /></div>`
        : html`<${Alerts} ...${props} title="Firing" state="FIRING" />
          <div class="halves">
            <div class="stack"><${Failing} ...${props} /><${Slower} ...${props} entity=${RUNS} /></div>
            <div class="stack"><${Stuck} ...${props} /><${Slower} ...${props} entity=${STEPS} /></div>
          </div>`
    }`;
}
