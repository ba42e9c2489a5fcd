// The steps that match a query, each with a link to its run.
import { useAnswer } from "../data/answers.js";
import { ask, PAGE } from "../data/api.js";
import { go, refined } from "../data/view.js";
import { duration, NONE, time } from "../parts/format.js";
import { NoMatches } from "../parts/no-matches.js";
import { Answer, Shortcomings } from "../parts/notices.js";
import { cursorsOf, nowOf, Pager } from "../parts/pager.js";
import { Card, Explore, RunLink, SortingHead, Status, Table } from "../parts/parts.js";
import { html } from "../preact.js";
import { STEPS } from "../query/entities.js";
import { sortingBy, split } from "../query/language.js";
import { QueryBar } from "../query/query-bar.js";
import { RangePicker, rangeOf, spanOf } from "../query/range.js";

const PAGE_SIZE = 50;
export const STEP = "stepId name kind status attempt errorType scheduledAt startedAt closedAt waitMs durationMs ageMs";
const LIST = `query ($namespaces: [String!], $where: StepFilter, $query: String, $orderBy: [StepOrder!], $after: String) {
  steps(namespaces: $namespaces, where: $where, query: $query, orderBy: $orderBy, first: ${PAGE_SIZE}, after: $after) {
    nodes {
      ${STEP}
      execution { namespace workflowId executionId }
    }
    ${PAGE}
  }
}`;

/** @type {{name: string, label: string, isNumber?: boolean, cell: (step: Step) => Markup}[]} */
const COLUMNS = [
  { name: "Name", label: "Step", cell: ({ name }) => name },
  { name: "Status", label: "Status", cell: ({ status }) => html`<${Status} status=${status} />` },
  { name: "ErrorType", label: "Error type", cell: ({ errorType }) => errorType ?? NONE },
  { name: "Attempt", label: "Attempt", isNumber: true, cell: ({ attempt }) => attempt ?? NONE },
  { name: "StartedAt", label: "Started", cell: ({ startedAt }) => time(startedAt) },
  { name: "WaitMs", label: "Queue wait", isNumber: true, cell: ({ waitMs }) => duration(waitMs) },
  { name: "DurationMs", label: "Duration", isNumber: true, cell: ({ durationMs }) => duration(durationMs) },
  { name: "AgeMs", label: "Open for", isNumber: true, cell: ({ ageMs }) => duration(ageMs) },
];

/** @param {PageProps & {children: Markup}} props */
export function StepList({ view, scope, children }) {
  const answer = useAnswer([view.q, rangeOf(view), view.after], async (signal) => {
    const now = nowOf(view);
    const where = STEPS.within(spanOf(view, now));
    const orderBy = split(view.q).sortedBy ? undefined : [{ field: "STARTED_AT", direction: "DESC" }];
    const operation = {
      query: LIST,
      variables: { namespaces: scope.namespaces, where, query: view.q, orderBy, after: cursorsOf(view).at(-1) },
    };
    return { now, operation, page: (await ask(operation, signal)).steps };
  });
  const heads = COLUMNS.map(({ name, label, isNumber }) => {
    const { order, q } = sortingBy(name, view.q, STEPS.subjects(scope), "StartedAt");
    return html`<${SortingHead} label=${label} isNumber=${isNumber} order=${order} onSort=${() => go(refined(view, { q }))} />`;
  });
  return html`
    <div class="bar">
      <${QueryBar} view=${view} scope=${scope} entity=${STEPS} error=${answer.error} />
      <${RangePicker} view=${view} />
    </div>
    <div class="bar spread">${children}</div>
    <${Card} title="Steps" tools=${html`<${Explore} operation=${answer.data?.operation} />`}>
      <${Answer} answer=${answer}>${({ page, now }) => html`
        <${Shortcomings} of=${page} ns=${view.ns} />
        ${
          page.nodes.length
            ? html`<${Table} heads=${["Run", ...heads]}>
              ${page.nodes.map(
                (/** @type {Step} */ step) => html`<tr>
                  <td>${step.execution ? html`<${RunLink} run=${step.execution} />` : NONE}</td>
                  ${COLUMNS.map(({ cell, isNumber }) => html`<td class=${isNumber ? "number" : ""}>${cell(step)}</td>`)}
                </tr>`,
              )}
            <//>`
            : html`<${NoMatches} view=${view} scope=${scope} noun="step" />`
        }
        <${Pager} view=${view} page=${page} now=${now} size=${PAGE_SIZE} isBusy=${answer.isOutdated} />`}
      <//>
    <//>`;
}
