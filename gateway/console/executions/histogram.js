// Counts by status, and starts over time.
import { aggregate, countOf, numbersOf } from "../data/aggregates.js";
import { go, refined } from "../data/view.js";
import { Chart } from "../parts/chart.js";
import { count, counted, words } from "../parts/format.js";
import { Incomplete, Notice } from "../parts/notices.js";
import { Status, statusColour } from "../parts/parts.js";
import { html } from "../preact.js";
import { axisOf, edgesOf, overTime } from "../query/buckets.js";
import { RUNS } from "../query/entities.js";
import { split } from "../query/language.js";
import { narrowed, rangeOf, spanOf, Widen } from "../query/range.js";

const OPEN = ["PENDING", "RUNNING", "WAITING"];
const BY_STATUS = RUNS.statuses.map((status) => countOf({ status: { eq: status } }));

/** @param {View} view */
export const statusesOf = (view) => RUNS.statuses.filter((status) => view.status?.split(",").includes(status));

/**
 * @param {PageProps} props
 * @param {AbortSignal} signal
 */
export async function loadCounts({ view, scope }, signal) {
  const span = spanOf(view, Date.now());
  const query = split(view.q).filter;
  const loadStarts = async () => {
    const axis = await axisOf(RUNS, scope, span, query, signal);
    return (
      axis && {
        axis,
        ...(await aggregate(RUNS, scope, { ...overTime(RUNS, axis), query, measures: BY_STATUS }, signal)),
      }
    );
  };
  const measures = [countOf(RUNS.within(span)), countOf()];
  // With no query, only the open runs are worth a word: they matter however long ago they began.
  const where = query.trim() ? {} : { isTerminal: false };
  const [totals, starts, everywhere] = await Promise.all([
    aggregate(RUNS, scope, { where: RUNS.within(span), query, measures: BY_STATUS }, signal),
    loadStarts(),
    span.from !== undefined && !span.to ? aggregate(RUNS, scope, { where, query, measures }, signal) : null,
  ]);
  const [inside, all] = everywhere?.nodes[0] ? numbersOf(everywhere.nodes[0]) : [0, 0];
  return { span, totals, starts, outside: Number(all) - Number(inside) };
}

/** @param {{view: View, counts: Awaited<ReturnType<typeof loadCounts>>}} props */
export function Histogram({ view, counts: { span, totals, starts, outside } }) {
  const chosen = statusesOf(view);
  const sums = totals.nodes.flatMap(numbersOf).map(Number);
  const series = RUNS.statuses.map((status, index) => ({
    status,
    label: words(status),
    colour: statusColour(status),
    total: sums[index] ?? 0,
    values: starts?.nodes.map((group) => numbersOf(group)[index]) ?? [],
  }));
  const all = sums.reduce((total, each) => total + each, 0);
  /** @param {string[]} statuses */
  const choose = (statuses) => go(refined(view, { ...rangeOf(view), status: statuses.join() }));
  /** @param {import("../parts/chart.js").Choice} choice */
  const zoom = (choice) => go(refined(view, narrowed(span, choice)));
  return html`
    <div class="counts" role="group" aria-label="Statuses">
      <button aria-pressed=${!chosen.length} onClick=${() => choose([])}><span>All</span> <b>${count(all)}</b></button>
      ${series
        .filter(({ status, total }) => total || chosen.includes(status))
        .map(
          ({ status, total }) => html`<button key=${status} aria-pressed=${chosen.includes(status)}
            onClick=${() => choose(RUNS.statuses.filter((each) => chosen.includes(each) !== (each === status)))}>
            <${Status} status=${status} /> <b>${count(total)}</b>
          </button>`,
        )}
    </div>
    <${Incomplete} of=${[totals, starts]} />
    ${starts?.axis.isCut && html`<${Notice}>The chart shows only the newest years. Choose a time range.<//>`}
    ${
      all > 0 &&
      starts &&
      starts.nodes.length > 0 &&
      html`<${Chart} label="Starts per ${starts.axis.bucket.label}" bars height=${132} format=${count}
        edges=${edgesOf(starts.axis, starts.nodes)} onClick=${zoom} onDrag=${zoom}
        series=${series.filter(({ status }) => !chosen.length || chosen.includes(status))} />`
    }
    ${outside > 0 && html`<${Outside} view=${view} runs=${outside} />`}`;
}

/** @param {{view: View, runs: number}} props */
function Outside({ view, runs }) {
  if (split(view.q).filter.trim())
    return html`<footer>
      <span class="muted">The query also matches ${counted(runs, "run")} outside this time range.</span>
      <${Widen} view=${view} />
    </footer>`;
  return html`<footer>
    <span class="muted">${counted(runs, "open run")} began before this time range.</span>
    <button onClick=${() => go(refined(view, { range: "all", status: OPEN.join() }))}>Show all open runs</button>
  </footer>`;
}
