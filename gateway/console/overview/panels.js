// What is failing, stuck and slower. Each figure leads to its runs.
import { aggregateByNamespace, countOf, mostOf, numbersOf, percentileOf } from "../data/aggregates.js";
import { useAnswer } from "../data/answers.js";
import { go, linkTo } from "../data/view.js";
import { count, DAY, duration, percent, shareOf } from "../parts/format.js";
import { Answer, Incomplete } from "../parts/notices.js";
import { Card, Key, NEXT, Select, Table } from "../parts/parts.js";
import { html } from "../preact.js";
import { FAILED, HAS_FAILED, RUNS, STEPS, timeTest } from "../query/entities.js";
import { allOf, equals } from "../query/language.js";
import { during, rangeOf, spanOf } from "../query/range.js";

const MOST_ROWS = 8;
const [LEAST_TO_COMPARE, SLOWER_RATIO] = [10, 1.25];
const SILENCES = ["15m", "1h", "6h", "1d"];
const BY_TYPE = [{ field: "WORKFLOW_TYPE" }];

/**
 * The view's span, and the week before it.
 * @param {View} view
 */
export function periodsOf(view) {
  const span = spanOf(view, Date.now());
  const before = { from: (span.from ?? 0) - 7 * DAY, to: span.from };
  const [now, then, both] = [span, before, { ...span, from: before.from }].map((each) => ({
    closedAt: timeTest(each),
  }));
  return { span, now, then, both, ended: during("ClosedAt", span), endedBefore: during("ClosedAt", before) };
}

/**
 * A run is stuck if it is open and due, and has had no event for some time.
 * @param {View} view
 */
export function stuckFilter({ silent = "" }) {
  const name = SILENCES.includes(silent) ? silent : "1h";
  const since = `now - ${name}`;
  return { name, filter: `NOT IsTerminal AND dueAt < ${since} AND (LastEventAt < ${since} OR LastEventAt IS NULL)` };
}

/**
 * @param {string | undefined} ns
 * @param {string} q
 * @param {Entity} [entity]
 */
export const listLink = (ns, q, entity = RUNS) => linkTo({ ...entity.list, ns, q, range: "all" });

/** @param {{scope: Scope, keys: (Value | null)[], href: string}} props */
const Name = ({ scope, keys: [namespace, key], href }) => html`<td>
  <a href=${href}><${Key} value=${key} /></a>${scope.namespaces.length > 1 && html` <span class="tag">${namespace?.text}</span>`}
</td>`;

/** @param {{isCut: boolean, href: string}} props */
const More = ({ isCut, href }) =>
  isCut &&
  html`<footer><span class="muted">These are the first ${MOST_ROWS}.</span><a href=${href}>See all</a></footer>`;

/** @param {PageProps} props */
export function Failing({ view, scope }) {
  const answer = useAnswer(rangeOf(view), async (signal) => {
    const { now, then, both, ended, endedBefore } = periodsOf(view);
    const measures = [now, then].flatMap((period) => [countOf({ ...period, ...FAILED }), countOf(period)]);
    const having = [{ measure: 0, int: { gt: 0 } }];
    const variables = { where: both, groupBy: BY_TYPE, measures, having, orderBy: [mostOf(0)], first: MOST_ROWS };
    return { ended, endedBefore, page: await aggregateByNamespace(RUNS, scope, variables, signal) };
  });
  /** @param {NonNullable<typeof answer.data>} data */
  const show = ({ ended, endedBefore, page }) => html`
    <${Incomplete} of=${[page]} />
    ${
      page.nodes.length
        ? html`<${Table} heads=${["Workflow type", "#Failures", "#Rate", "#Week before", NEXT]}>
          ${page.nodes.map((group) => {
            const [failed, all, failedBefore, allBefore] = numbersOf(group);
            const [ns, q] = [group.keys[0]?.text, allOf(equals("WorkflowType", group.keys[1]), ended)];
            const failures = listLink(ns, allOf(q, HAS_FAILED));
            const type = equals("WorkflowType", group.keys[1]);
            return html`<tr>
              <${Name} scope=${scope} keys=${group.keys} href=${listLink(ns, q)} />
              <td class="number"><a class="figure" href=${failures}>${count(failed)}</a></td>
              <td class="number"><a class="figure" href=${failures}>${percent(shareOf(failed, all))}</a></td>
              <td class="number"><a class="muted" href=${listLink(ns, allOf(type, endedBefore, HAS_FAILED))}>${percent(shareOf(failedBefore, allBefore))}</a></td>
              <td class="next"><a href=${linkTo({ page: "insights", ns, q, range: "all", select: HAS_FAILED })}>Why?</a></td>
            </tr>`;
          })}
        <//>`
        : html`<p class="empty">No run failed or timed out.</p>`
    }
    <${More} isCut=${page.pageInfo.hasNextPage}
      href=${linkTo({ page: "insights", ns: view.ns, q: ended, range: "all", by: "WorkflowType", rank: "failures" })} />`;
  return html`<${Card} title="Failing"><${Answer} answer=${answer}>${show}<//><//>`;
}

/** @param {PageProps} props */
export function Stuck({ view, scope }) {
  const answer = useAnswer(stuckFilter(view).name, async (signal) => {
    const { filter } = stuckFilter(view);
    const groupBy = [...BY_TYPE, { field: "CURRENT_NODE" }];
    const measures = [countOf(), { op: "MAX", field: "AGE_MS" }];
    const variables = { query: filter, groupBy, measures, orderBy: [mostOf(0)], first: MOST_ROWS };
    return { filter, page: await aggregateByNamespace(RUNS, scope, variables, signal) };
  });
  /** @param {NonNullable<typeof answer.data>} data */
  const show = ({ filter, page }) => html`
    <${Incomplete} of=${[page]} />
    ${
      page.nodes.length
        ? html`<${Table} heads=${["Workflow type", "At step", "#Runs", "#Oldest"]}>
          ${page.nodes.map((group) => {
            const [namespace, type, step] = group.keys;
            const q = allOf(equals("WorkflowType", type), equals("CurrentNode", step), filter);
            const href = listLink(namespace?.text, `${q} ORDER BY ageMs DESC`);
            const [runs, oldest] = numbersOf(group);
            return html`<tr>
              <${Name} scope=${scope} keys=${group.keys} href=${href} /><td><${Key} value=${step} /></td>
              <td class="number"><a class="figure" href=${href}>${count(runs)}</a></td>
              <td class="number"><a class="figure" href=${href}>${duration(oldest)}</a></td>
            </tr>`;
          })}
        <//>`
        : html`<p class="empty">No open run has been silent for that long.</p>`
    }
    <${More} isCut=${page.pageInfo.hasNextPage} href=${listLink(view.ns, filter)} />`;
  const picker = html`<${Select} label="Silent for" value=${stuckFilter(view).name} onChoose=${(silent) => go({ ...view, silent })}
    options=${SILENCES.map((name) => [name, `No event for ${name}`])} />`;
  return html`<${Card} title="Stuck" tools=${picker}><${Answer} answer=${answer}>${show}<//><//>`;
}

/** @param {PageProps & {entity: Entity}} props */
export function Slower({ view, scope, entity }) {
  const [name, groupBy] = entity === STEPS ? ["Name", [{ field: "NAME" }]] : ["WorkflowType", BY_TYPE];
  const answer = useAnswer(rangeOf(view), async (signal) => {
    const { now, then, both, ended, endedBefore } = periodsOf(view);
    const measures = [
      countOf(now),
      countOf(then),
      ...[now, then].map((period) => percentileOf(95, "DURATION_MS", period)),
    ];
    const having = [0, 1].map((measure) => ({ measure, int: { gte: LEAST_TO_COMPARE } }));
    const where = { ...both, durationMs: { exists: true } };
    return {
      ended,
      endedBefore,
      page: await aggregateByNamespace(
        entity,
        scope,
        { where, groupBy, measures, having, orderBy: [mostOf(0)] },
        signal,
      ),
    };
  });
  /** @param {NonNullable<typeof answer.data>} data */
  function show({ ended, endedBefore, page }) {
    const slower = page.nodes
      .map((group) => ({ keys: group.keys, now: Number(numbersOf(group)[2]), before: Number(numbersOf(group)[3]) }))
      .map((row) => ({ ...row, ratio: row.now / Math.max(row.before, 1) }))
      .filter(({ ratio }) => ratio >= SLOWER_RATIO)
      .sort((a, b) => b.ratio - a.ratio);
    const summary = { page: entity === STEPS ? "steps" : "insights", ...rangeOf(view) };
    return html`
      <${Incomplete} of=${[page]} />
      ${
        slower.length
          ? html`<${Table} heads=${[entity === STEPS ? "Step" : "Workflow type", "#p95", "#Week before", "#Change", NEXT]}>
            ${slower.slice(0, MOST_ROWS).map(({ keys, now, before, ratio }) => {
              const [ns, q] = [keys[0]?.text, equals(name, keys[1])];
              const [href, earlier] = [ended, endedBefore].map((period) =>
                listLink(ns, `${allOf(q, period)} ORDER BY DurationMs DESC`, entity),
              );
              return html`<tr>
                <${Name} scope=${scope} keys=${keys} href=${href} />
                <td class="number"><a class="figure" href=${href}>${duration(now)}</a></td>
                <td class="number"><a class="muted" href=${earlier}>${duration(before)}</a></td>
                <td class="number"><a class="figure" href=${href}>×${ratio.toFixed(1)}</a></td>
                <td class="next"><a href=${linkTo({ page: summary.page, ns, q: allOf(q, ended), range: "all", select: `DurationMs > ${before}ms` })}>Why?</a></td>
              </tr>`;
            })}
          <//>`
          : html`<p class="empty">${page.nodes.length ? "None is a quarter slower than in the week before." : `None has ${LEAST_TO_COMPARE} ${entity.noun}s in both periods to compare.`}</p>`
      }
      ${page.pageInfo.hasNextPage && html`<footer class="muted">Only the ${count(page.nodes.length)} busiest were compared.</footer>`}
      <${More} isCut=${slower.length > MOST_ROWS} href=${linkTo({ ...summary, ns: view.ns, by: name, rank: "p95", previous: "1" })} />`;
  }
  return html`<${Card} title="Slower ${entity.noun}s"><${Answer} answer=${answer}>${show}<//><//>`;
}
