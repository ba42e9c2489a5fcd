// A run's tree of parents and children, and the other runs of its workflow.
import { useAnswer } from "../data/answers.js";
import { ask, SHARDS } from "../data/api.js";
import { linkTo, runLink } from "../data/view.js";
import { duration, NONE, time } from "../parts/format.js";
import { Answer, Incomplete, lacksShard, Notice } from "../parts/notices.js";
import { Card, RunLink, Status, Table } from "../parts/parts.js";
import { html } from "../preact.js";
import { allOf, equals } from "../query/language.js";

const [MOST_CHILDREN, MOST_LEVELS, MOST_OPENED, MOST_RUNS] = [20, 8, 50, 25];
const KIN = `fragment Kin on Execution {
  namespace workflowId executionId workflowType status startedAt durationMs attempt errorType
  firstExecutionId parentWorkflowId parentExecutionId
}`;
const WITH_CHILDREN = `query ($namespace: String, $where: Filter, $first: Int) {
  executions(namespace: $namespace, where: $where, first: $first) {
    nodes {
      ...Kin
      children(orderBy: [{field: STARTED_AT}], first: ${MOST_CHILDREN}) {
        nodes { ...Kin } pageInfo { hasNextPage } freshness { ${SHARDS} }
      }
    }
    freshness { ${SHARDS} }
  }
}
${KIN}`;
const OF_WORKFLOW = `query ($namespace: String, $where: Filter) {
  executions(namespace: $namespace, where: $where, first: ${MOST_RUNS}) {
    nodes { ...Kin } pageInfo { hasNextPage } freshness { ${SHARDS} }
  }
}
${KIN}`;

/** @param {RunKey} run */
const keyOf = ({ workflowId, executionId }) => JSON.stringify([workflowId, executionId]);

/** @param {Omit<RunKey, "namespace">} run */
export const filterOf = ({ workflowId, executionId }) => ({
  workflowId: { eq: workflowId },
  executionId: executionId ? { eq: executionId } : undefined,
});

/**
 * Climbs to the highest stored parent, and then opens the run's descendants a level at a time.
 * @param {Run} run
 * @param {AbortSignal} signal
 */
async function loadTree(run, signal) {
  /** @type {Map<string, Run>} */
  const opened = new Map();
  /** @type {Completeness[]} */
  const answers = [];
  /** @param {object} where @param {number} first @returns {Promise<Run[]>} */
  async function open(where, first) {
    const { executions } = await ask(
      { query: WITH_CHILDREN, variables: { namespace: run.namespace, where, first } },
      signal,
    );
    /** @type {Run[]} */
    const fresh = executions.nodes.filter((/** @type {Run} */ each) => !opened.has(keyOf(each))); // records can make a loop
    for (const each of fresh) opened.set(keyOf(each), each);
    answers.push(executions, ...fresh.map(({ children }) => children));
    return fresh;
  }

  const line = await open(filterOf(run), 1);
  let level = [...line];
  let lostParent;
  let isAway = false;
  while (line[0]?.parentWorkflowId && line.length <= MOST_LEVELS) {
    const { parentWorkflowId: workflowId, parentExecutionId: executionId } = line[0];
    const [parent] = await open(filterOf({ workflowId, executionId }), 1).catch((/** @type {Failure} */ error) => {
      if (error.code !== "UNAVAILABLE") throw error;
      isAway = true; // the parent's one shard
      return [];
    });
    if (!parent) {
      lostParent = line.some((each) => each.workflowId === workflowId) ? undefined : workflowId;
      break;
    }
    // The way down may be past a parent's first children, or named by the workflow's id alone.
    if (!parent.children.nodes.map(keyOf).includes(keyOf(line[0]))) parent.children.nodes.push(line[0]);
    line.unshift(parent);
  }
  const isCutAbove = line.length > MOST_LEVELS && Boolean(line[0].parentWorkflowId);
  const below = () => level.flatMap(({ children }) => children.nodes);
  for (let depth = 0; depth < MOST_LEVELS; depth++) {
    const next = below().slice(0, Math.max(MOST_OPENED - opened.size, 0));
    if (!next.length) break;
    level = await open({ or: next.map(filterOf) }, next.length);
  }
  const isCut = opened.size >= MOST_OPENED || below().some((each) => !opened.has(keyOf(each)));

  /** @type {{run: Run, depth: number, hasMore: boolean}[]} */
  const rows = [];
  /** @param {Run} each @param {number} depth */
  function visit(each, depth) {
    if (rows.some((row) => keyOf(row.run) === keyOf(each))) return;
    const children = opened.get(keyOf(each))?.children;
    rows.push({ run: each, depth, hasMore: Boolean(children?.pageInfo.hasNextPage) });
    for (const child of children?.nodes ?? []) visit(child, depth + 1);
  }
  if (line.length) visit(line[0], 0);
  isAway ||= answers.some(({ freshness }) => lacksShard(freshness));
  return { rows, answers, lostParent, isAway, isCut, isCutAbove };
}

/** @param {Run} run */
const childrenLink = ({ namespace, workflowId, executionId }) =>
  linkTo({
    page: "executions",
    ns: namespace,
    range: "all",
    q: allOf(equals("ParentWorkflowId", { text: workflowId }), equals("ParentExecutionId", { text: executionId })),
  });

/** @param {{run: Run}} props */
export function Family({ run }) {
  const answer = useAnswer(keyOf(run), (signal) => loadTree(run, signal));
  /** @param {Awaited<ReturnType<typeof loadTree>>} tree */
  const show = ({ rows, answers, lostParent, isAway, isCut, isCutAbove }) => html`
    <${Incomplete} of=${answers} />
    ${
      lostParent &&
      html`<${Notice}>The parent ${lostParent} ${isAway ? "cannot be found while a shard is away" : "is not stored"}.<//>`
    }
    ${
      rows.length > 1
        ? html`<${Table} heads=${["Run", "Status", "Workflow type", "#Duration"]}>
          ${rows.map(
            ({ run: each, depth, hasMore }) => html`<tr aria-current=${keyOf(each) === keyOf(run)}>
              <td>
                <span class=${depth ? "branch" : ""} style=${{ marginLeft: `${16 * Math.max(depth - 1, 0)}px` }} />
                <${RunLink} run=${each} />${hasMore && html` <a class="tag" href=${childrenLink(each)}>All children</a>`}
              </td>
              <td><${Status} status=${each.status} /></td><td>${each.workflowType ?? NONE}</td>
              <td class="number">${duration(each.durationMs)}</td>
            </tr>`,
          )}
        <//>`
        : !lostParent && html`<p class="empty">It has no parent and no children.</p>`
    }
    ${isCutAbove && html`<footer class="muted">Open the first run to see the levels above it.</footer>`}
    ${isCut && html`<footer class="muted">Open a child to see the levels below it.</footer>`}`;
  return html`<${Card} title="Family"><${Answer} answer=${answer}>${show}<//><//>`;
}

/**
 * Retries and continuations share a first run. Any other run has reused the workflow's id.
 * @param {{run: Run}} props
 */
export function OtherRuns({ run }) {
  const { namespace, workflowId } = run;
  const answer = useAnswer(workflowId, async (signal) => {
    const variables = { namespace, where: filterOf({ workflowId }) };
    return (await ask({ query: OF_WORKFLOW, variables }, signal)).executions;
  });
  /** @param {Run} each */
  const chainOf = (each) => each.firstExecutionId ?? each.executionId;
  /** @param {Run} each */
  function relationOf(each) {
    if (chainOf(each) !== chainOf(run)) return "Separate run";
    if (each.attempt > 1) return `Retry, attempt ${each.attempt}`;
    return chainOf(each) === each.executionId ? "First run" : "Continuation";
  }
  const all = linkTo({ page: "executions", ns: namespace, q: equals("WorkflowId", { text: workflowId }) });
  /** @param {Connection<Run>} runs */
  const show = ({ nodes, pageInfo, freshness }) =>
    lacksShard(freshness)
      ? html`<${Incomplete} of=${[{ freshness }]} />`
      : nodes.length < 2
        ? html`<p class="empty">It is the only run of its workflow.</p>`
        : html`<${Table} heads=${["Run", "Status", "Started", "Error type"]}>
          ${nodes.toReversed().map(
            (each) => html`<tr aria-current=${keyOf(each) === keyOf(run)}>
              <td><a href=${runLink(each)} title=${each.executionId}>${relationOf(each)}</a></td>
              <td><${Status} status=${each.status} /></td><td>${time(each.startedAt)}</td><td>${each.errorType ?? NONE}</td>
            </tr>`,
          )}
        <//>
        ${pageInfo.hasNextPage && html`<footer><span class="muted">These are the newest ${MOST_RUNS}.</span><a href=${all}>All runs</a></footer>`}`;
  return html`<${Card} title="Retries and other runs"><${Answer} answer=${answer}>${show}<//><//>`;
}
