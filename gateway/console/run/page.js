// The page of one run.
import { useAnswer } from "../data/answers.js";
import { ask, FRESHNESS } from "../data/api.js";
import { linkTo } from "../data/view.js";
import { duration, time } from "../parts/format.js";
import { Answer, Incomplete, Notice, Shortcomings } from "../parts/notices.js";
import { cursorsOf, Pager } from "../parts/pager.js";
import { Card, Empty, Explore, Facts, RunLink, Status } from "../parts/parts.js";
import { html } from "../preact.js";
import { STEP } from "../steps/list.js";
import { Family, filterOf, OtherRuns } from "./family.js";
import { Attributes, Events } from "./history.js";
import { Timeline } from "./timeline.js";

const [MOST_STEPS, MOST_OPEN] = [200, 5];
const RUN = `query ($namespaces: [String!], $where: Filter, $direction: Direction, $after: String) {
  executions(namespaces: $namespaces, where: $where, first: 1) {
    nodes {
      namespace workflowId executionId workflowType status isTerminal errorType attempt url
      startedAt dueAt closedAt durationMs ageMs lastEventType lastEventAt eventCount historyComplete
      taskQueue businessKey buildId catalogId firstExecutionId
      parentWorkflowId parentExecutionId rootWorkflowId rootExecutionId
      steps(first: ${MOST_STEPS}, after: $after) {
        nodes { ${STEP} }
        pageInfo { hasNextPage endCursor }
        ${FRESHNESS}
      }
      open: steps(where: {isOpen: true}, first: ${MOST_OPEN}) {
        nodes { name kind status attempt errorType ageMs } pageInfo { hasNextPage } freshness { complete }
      }
      attributes { key raw state value { instant } history(first: 50) { nodes { raw sequence at } pageInfo { hasNextPage } } }
      events(first: 1000, direction: $direction) {
        nodes { sequence type at nodeName attributeWrites { key raw sequence at } }
        pageInfo { hasNextPage }
      }
    }
    ${FRESHNESS}
  }
}`;

/** @param {{run: Run}} props */
function Fields({ run }) {
  const { namespace } = run;
  const parent = { namespace, workflowId: run.parentWorkflowId, executionId: run.parentExecutionId };
  const root = { namespace, workflowId: run.rootWorkflowId, executionId: run.rootExecutionId };
  const facts = {
    "Workflow type": run.workflowType,
    Started: run.startedAt && time(run.startedAt),
    Due: run.dueAt !== run.startedAt && run.dueAt && time(run.dueAt),
    Closed: run.closedAt && time(run.closedAt),
    Duration: run.durationMs && duration(run.durationMs),
    "Open for": run.ageMs && duration(run.ageMs),
    "Error type": run.errorType,
    Attempt: run.attempt > 1 && run.attempt,
    "Task queue": run.taskQueue,
    "Business key": run.businessKey,
    Build: run.buildId,
    Catalogue: run.catalogId,
    Parent: parent.workflowId && html`<${RunLink} run=${parent} />`,
    Root: ![null, run.workflowId, parent.workflowId].includes(root.workflowId) && html`<${RunLink} run=${root} />`,
  };
  return html`<${Facts} facts=${facts} />`;
}

/** @param {{run: Run, now: number}} props */
function WaitingOn({ run, now }) {
  /** @type {Connection<Step>} */
  const { nodes, pageInfo, freshness } = run.open;
  const silence =
    run.lastEventAt && ` Its last event, ${run.lastEventType}, was ${duration(now - Date.parse(run.lastEventAt))} ago.`;
  const idle =
    Date.parse(run.dueAt) > now ? `It is not due until ${time(run.dueAt)}.` : `No step is open.${silence ?? ""}`;
  return html`<section class="card waiting" aria-label="Waiting on">
    <h2>Waiting on</h2>
    ${nodes.map(
      ({ name, kind, status, attempt, errorType, ageMs }) => html`<p>
        <b>${name}</b>${kind && ` (${kind})`}${ageMs && `, open for ${duration(ageMs)}`}.
        ${` ${(attempt ?? 1) > 1 ? `Attempt ${attempt}` : "It"} ${status === "RUNNING" ? "is running" : "has yet to start"}.`}
        ${errorType && ` The last failure was ${errorType}.`}
      </p>`,
    )}
    ${pageInfo.hasNextPage && html`<p class="muted">More are open.</p>`}
    ${!freshness.complete && html`<p class="muted">Its steps are not all known yet.</p>`}
    ${!nodes.length && freshness.complete && html`<p>${idle}</p>`}
  </section>`;
}

/** @param {{view: View, run: Run, now: number, operation: Operation, isBusy: boolean}} props */
function Details({ view, run, now, operation, isBusy }) {
  const events = run.events.nodes.toSorted((/** @type {Json} */ a, /** @type {Json} */ b) =>
    Number(BigInt(a.sequence) - BigInt(b.sequence)),
  );
  return html`
    <div class="bar heading">
      <h1>${run.workflowId}</h1><${Status} status=${run.status} />
      ${run.executionId !== run.workflowId && html`<code class="muted">${run.executionId}</code>`}
      <div class="tools">
        ${/^https?:/i.test(run.url) && html`<a class="button" href=${run.url} target="_blank" rel="noreferrer">Open in the engine</a>`}
        <${Explore} operation=${operation} />
      </div>
    </div>
    <${Fields} run=${run} />
    ${!run.isTerminal && html`<${WaitingOn} run=${run} now=${now} />`}
    ${!run.historyComplete && html`<${Notice}>The source has not yet sent all events of this run. They show as they arrive.<//>`}
    <${Card} title="Timeline">
      <${Incomplete} of=${[run.steps]} />
      ${run.steps.nodes.length ? html`<${Timeline} run=${run} steps=${run.steps.nodes} now=${now} />` : html`<p class="empty">Its events tell of no steps.</p>`}
      ${
        (view.after || run.steps.pageInfo.hasNextPage) &&
        html`<${Pager} view=${view} page=${run.steps} now=${now} size=${MOST_STEPS} isBusy=${isBusy} />`
      }
    <//>
    <div class="halves">
      <div class="stack"><${Family} run=${run} /><${Attributes} run=${run} events=${events} /></div>
      <div class="stack"><${OtherRuns} run=${run} /><${Events} view=${view} run=${run} events=${events} /></div>
    </div>`;
}

/** @param {PageProps} props */
export function Run({ view, scope }) {
  const where = filterOf({ workflowId: view.workflow ?? "", executionId: view.id });
  const variables = {
    namespaces: scope.namespaces,
    where,
    direction: view.newest ? "DESC" : "ASC",
    after: cursorsOf(view).at(-1),
  };
  const operation = { query: RUN, variables };
  const answer = useAnswer(variables, async (signal) => (await ask(operation, signal)).executions);
  /** @param {Connection<Run>} page */
  const show = (page) => html`<div class="stack">
    <${Shortcomings} of=${page} ns=${view.ns} />
    ${
      page.nodes.length
        ? html`<${Details} view=${view} run=${page.nodes[0]} now=${answer.at} operation=${operation} isBusy=${answer.isOutdated} />`
        : page.freshness.complete &&
          html`<${Empty} title="No such run">It may have been purged, or be in another namespace.
            <a href=${linkTo({ page: "executions", ns: view.ns })}>See all runs</a><//>`
    }
  </div>`;
  return html`<${Answer} answer=${answer}>${show}<//>`;
}
