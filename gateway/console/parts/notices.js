// The one way in which pages show waiting, failure, and an answer that is not the whole truth.
import { createStore } from "../data/store.js";
import { linkTo } from "../data/view.js";
import { html } from "../preact.js";
import { count, duration, time } from "./format.js";

const LAGGING_MS = 60000;
/** @type {Record<string, string>} */
const ADVICE = {
  FORBIDDEN: "Sign out, and use a token that grants this.",
  DEADLINE_EXCEEDED: "Choose a shorter time range, or add a filter.",
  RESOURCE_EXHAUSTED: "Choose a shorter time range, or wait a moment.",
};

/** What is wrong with the view's shards. A read that needs only one shard can time out without naming it. */
export const shardTrouble = createStore("");
const ShardTrouble = () => shardTrouble.useValue();

/** @param {{children: Markup}} props */
export const Notice = ({ children }) => html`<p class="notice" role="status">${children}</p>`;

/** @param {{error?: Failure, shownFrom?: number, retry?: () => void}} props */
export const Failure = ({ error, shownFrom, retry }) =>
  error &&
  html`<p class="notice failure" role="alert">
    <span>
      ${error.message} ${ADVICE[error.code ?? ""]} ${shownFrom && `This is from ${time(shownFrom)}. `}
      ${["UNAVAILABLE", "DEADLINE_EXCEEDED"].includes(error.code ?? "") && !error.missingShards && html`<${ShardTrouble} />`}
    </span>
    ${retry && error.code !== "INVALID_QUERY" && html`<button onClick=${retry}>Try again</button>`}
  </p>`;

/**
 * Shows an answer through its one child, a function of the data, and whatever is wrong with it.
 * @param {{answer: Answer<Json>, children: (data: Json) => Markup}} props
 */
export const Answer = ({ answer: { data, at, error, isOutdated, isSlow, reload }, children }) => html`
  <${Failure} error=${error} shownFrom=${at} retry=${reload} />
  ${isSlow && html`<${Notice}>Still waiting for the server. <${ShardTrouble} /><//>`}
  ${
    data === undefined
      ? !error && html`<p class="empty" aria-busy="true">Loading…</p>`
      : html`<div class="answer" aria-busy=${isOutdated}>${children(data)}</div>`
  }`;

/** @param {Source} source */
function sourceTrouble({ name, phase, lagMs, isFollowed, isFailing }) {
  const behind = `${name} is ${duration(lagMs)} behind`;
  if (!isFollowed) return `${behind}, and nothing follows it. Start "runglass follow".`;
  if (isFailing) return `${behind}, and its follower is failing. See the follower's log.`;
  if (phase !== "CAUGHT_UP") return `${name} is still being read, so runs or events may be missing.`;
  return Number(lagMs) > LAGGING_MS ? `${behind}, so recent changes are missing.` : [];
}

/**
 * An answer may also be incomplete because of a source, which has a notice of its own.
 * @param {Freshness} freshness
 */
export const lacksShard = ({ shards }) => shards.some(({ problem }) => problem);

/**
 * Why an answer is incomplete. A shard with an epoch did answer, but is still filling something in.
 * @param {Freshness} freshness
 */
export function shardProblems({ shards }) {
  const troubled = shards.filter(({ problem }) => problem);
  const problems = troubled.map(
    ({ backend, epoch, problem }) => `${epoch === null ? "No answer came from" : "On"} ${backend}: ${problem}`,
  );
  const advice = troubled.some(({ epoch }) => epoch === null) ? ['Run "runglass check" to see why.'] : [];
  return [...new Set(problems), ...advice].join(" ") || "A source has not been copied in full.";
}

/**
 * Says that one of some answers lacks a part.
 * @param {{of: (Completeness | null | undefined)[]}} props
 */
export function Incomplete({ of }) {
  const partial = of.find((each) => each && lacksShard(each.freshness));
  return (
    partial && html`<${Notice}><b>Incomplete.</b> Some runs may be left out. ${shardProblems(partial.freshness)}<//>`
  );
}

/**
 * Says every way in which a page's main answer falls short of the whole, current truth.
 * @param {{of: Completeness, ns?: string}} props
 */
export const Shortcomings = ({ of, ns }) => html`
  <${Incomplete} of=${[of]} />
  ${of.freshness.sources?.flatMap(sourceTrouble).map((text) => html`<${Notice}><b>Lagging.</b> The source ${text}<//>`)}
  ${of.degraded?.map(
    ({ key, staleCount, unparseableCount }) => html`<${Notice}>
      <b>Some values took no part.</b> ${key} has ${count(unparseableCount)} unparseable and ${count(staleCount)} stale.
      ${" "}<a href=${linkTo({ page: "attributes", ns })}>Retype or reproject it</a>.
    <//>`,
  )}`;
