// The runs that match a query. The table loads first, and the counts after it.
import { monitorOf } from "../analysis/links.js";
import { useAction, useAnswer } from "../data/answers.js";
import { ask, askPages, PAGE } from "../data/api.js";
import { linkTo } from "../data/view.js";
import { count } from "../parts/format.js";
import { NoMatches } from "../parts/no-matches.js";
import { Answer, Failure, Notice, Shortcomings, shardProblems } from "../parts/notices.js";
import { cursorsOf, nowOf, Pager } from "../parts/pager.js";
import { Card, Explore } from "../parts/parts.js";
import { html } from "../preact.js";
import { againstTheRest } from "../query/clauses.js";
import { HAS_FAILED, RUNS } from "../query/entities.js";
import { split, subjectNamed } from "../query/language.js";
import { QueryBar } from "../query/query-bar.js";
import { RangePicker, rangeOf, spanOf } from "../query/range.js";
import { ColumnPicker, cellOf, columnsOf, RunTable } from "./columns.js";
import { saveCsv } from "./csv.js";
import { Histogram, loadCounts, statusesOf } from "./histogram.js";

const PAGE_SIZE = 50;
const MOST_EXPORTED = 10000;

/**
 * @param {PageProps} props
 * @param {number} now
 * @param {{first: number, after?: string}} paging
 */
function operationOf({ view, scope }, now, paging) {
  const columns = columnsOf({ view, scope });
  const members = new Set(["namespace", "executionId", ...columns.flatMap(({ member }) => member ?? [])]);
  const statuses = statusesOf(view);
  const query = `query ($namespaces: [String!], $where: Filter, $query: String, $keys: [String!], $first: Int, $after: String) {
  executions(namespaces: $namespaces, where: $where, query: $query, first: $first, after: $after) {
    nodes {
      ${[...members].join(" ")}
      attributes(keys: $keys) { key raw state value { text } }
    }
    ${PAGE}
  }
}`;
  const where = { ...RUNS.within(spanOf(view, now)), status: statuses.length ? { in: statuses } : undefined };
  const keys = columns.flatMap(({ key }) => key ?? []);
  return { query, variables: { namespaces: scope.namespaces, where, query: view.q, keys, ...paging } };
}

/**
 * Resolves with whether the file was cut short.
 * @param {PageProps} props
 */
async function exportCsv(props) {
  const operation = operationOf(props, Date.now(), { first: 1000 });
  const { nodes, pageInfo, freshness } = await askPages(operation, "executions", MOST_EXPORTED);
  if (!freshness.complete)
    throw new Error(`Nothing was exported, as the answer is incomplete. ${shardProblems(freshness)}`);
  const columns = columnsOf(props);
  const id = subjectNamed(RUNS.subjects(props.scope), "Id");
  if (id && !columns.some(({ name }) => name === id.name)) columns.push(id);
  // Unlike its key, an attribute's name in a query is never that of a field.
  const rows = [
    columns.map(({ name }) => ({ text: name })),
    ...nodes.map((run) => columns.map((each) => cellOf(run, each))),
  ];
  saveCsv(`${props.scope.namespaces.length > 1 ? "" : `${props.scope.namespaces[0]}-`}executions.csv`, rows);
  return pageInfo.hasNextPage;
}

/** @param {PageProps} props */
export function Executions(props) {
  const { view, scope } = props;
  const columns = columnsOf(props);
  const { filter } = split(view.q);
  const listing = [view.q, rangeOf(view), view.status];
  const table = useAnswer([listing, columns, view.after], async (signal) => {
    const now = nowOf(view);
    const operation = operationOf(props, now, { first: PAGE_SIZE, after: cursorsOf(view).at(-1) });
    return { now, operation, columns, page: (await ask(operation, signal)).executions };
  });
  const isRefused = table.error?.code === "INVALID_QUERY";
  const counts = useAnswer([filter.trim(), rangeOf(view)], (signal) => loadCounts(props, signal), {
    wait: table.isOutdated || isRefused,
  });
  const exporting = useAction(listing);
  const onExport = () => exporting.run(() => exportCsv(props));

  const statuses = statusesOf(view).join(", ").toLowerCase();
  const selection = statuses ? `Status IN (${statuses})` : HAS_FAILED;
  const why = { page: "insights", ns: view.ns, q: filter.trim(), ...rangeOf(view), select: selection };
  // A filter that tests the status leaves nothing to compare with, so it becomes the selection itself.
  const cause = /Status\b/.test(filter) ? { ...why, ...againstTheRest(filter, statuses && selection) } : why;
  const tools = html`
    <a class="button" href=${linkTo(cause)}>${statuses || cause !== why ? "What is different?" : "Why do they fail?"}</a>
    <a class="button" href=${linkTo(monitorOf({ ...props, entity: RUNS }, statuses ? `count where ${selection}` : "count"))}>Monitor this</a>
    <${ColumnPicker} ...${props} />
    <button disabled=${exporting.isBusy} onClick=${onExport}>${exporting.isBusy ? "Exporting…" : "Export CSV"}</button>
    <${Explore} operation=${table.data?.operation} />`;

  return html`
    <div class="bar">
      <${QueryBar} ...${props} entity=${RUNS} error=${table.error} />
      <${RangePicker} view=${view} />
    </div>
    ${
      isRefused
        ? html`<${Failure} error=${table.error} />`
        : html`
          <section class="card histogram" aria-label="Counts">
            <${Answer} answer=${counts}>${(data) => html`<${Histogram} view=${view} counts=${data} />`}<//>
          </section>
          <${Card} title="Executions" tools=${tools}>
            <${Failure} error=${exporting.error} retry=${onExport} />
            ${exporting.result && html`<${Notice}>The file holds the first ${count(MOST_EXPORTED)} runs. For all of them, use "runglass executions --all --csv".<//>`}
            <${Answer} answer=${table}>${({ page, columns, now }) => html`
              <${Shortcomings} of=${page} ns=${view.ns} />
              ${
                page.nodes.length
                  ? html`<${RunTable} ...${props} columns=${columns} runs=${page.nodes} />`
                  : html`<${NoMatches} view=${view} scope=${scope} noun="run" />`
              }
              <${Pager} view=${view} page=${page} now=${now} size=${PAGE_SIZE} isBusy=${table.isOutdated} />`}
            <//>
          <//>`
    }`;
}
