// Which namespaces a view covers. In the address they are separated by commas, and a final * matches any ending.
import { noteChange, useAnswer } from "../data/answers.js";
import { ask, askEach } from "../data/api.js";
import { go, linkTo, refined } from "../data/view.js";
import { Answer, shardProblems, shardTrouble } from "../parts/notices.js";
import { Empty, Menu } from "../parts/parts.js";
import { html, useEffect, useRef } from "../preact.js";

export const MOST_NAMESPACES = 64;
const WATCHED_MS = 2000;
const POSITIONS = `query ($namespaces: [String!]) {
  executions(namespaces: $namespaces, first: 0) {
    freshness { complete shards { backend position epoch problem } sources { phase isFollowed isFailing } }
  }
}`;

/**
 * @param {string} ns
 * @param {string[]} granted
 */
export function namespacesIn(ns, granted) {
  const named = ns
    .split(",")
    .flatMap((name) => (name.endsWith("*") ? granted.filter((each) => each.startsWith(name.slice(0, -1))) : name));
  return [...new Set(named)];
}

/**
 * Notes a change whenever a shard's position moves, or a shard or the server goes or returns. Returns whether nothing
 * is stored. Unlike a subscription, this serves any filter and several namespaces, and passes any proxy.
 * @param {string[]} namespaces
 */
function useWatch(namespaces) {
  /** @type {Answer<Json>} */
  const { data, error } = useAnswer(
    namespaces,
    async (signal) => (await ask({ query: POSITIONS, variables: { namespaces } }, signal)).executions.freshness,
    { everyMs: WATCHED_MS, followsChanges: false, isFigure: false },
  );
  const state = error?.message ?? JSON.stringify(data);
  const earlier = useRef(state);
  useEffect(() => {
    if (earlier.current) noteChange();
    earlier.current = state;
    shardTrouble.set(data && !error ? shardProblems(data) : "");
  }, [state]);
  return Boolean(data?.shards.every((/** @type {Json} */ { position }) => position === "0"));
}

/**
 * Gives its one child, a function, the scope of these namespaces.
 * @param {{view: View, namespaces: string[], children: (scope: Scope) => Markup}} props
 */
export function InScope({ view, namespaces, children }) {
  const isEmpty = useWatch(namespaces);
  // A link may name an attribute that was registered a moment ago.
  const registry = useAnswer(
    [view.by, view.columns],
    async (signal) => {
      const { answers } = await askEach(
        namespaces,
        (namespace) => `attributeDefinitions(${namespace}) { key type }`,
        signal,
      );
      /** @type {Scope["definitions"][]} */
      const [first = [], ...others] = answers.map(([, definitions]) => definitions);
      return first.filter(({ key, type }) =>
        others.every((list) => list.some((each) => each.key === key && each.type === type)),
      );
    },
    { isFigure: false },
  );
  // Only columns and breakdowns need the attributes before they can ask for their figures.
  const mustWait = registry.error || view.by || view.page === "executions";
  if (!registry.data && mustWait) return html`<${Answer} answer=${registry} />`;
  return children({ namespaces, definitions: registry.data ?? [], isEmpty });
}

/** @param {{view: View, granted: string[], chosen: string[]}} props */
export function NamespacePicker({ view, granted, chosen }) {
  // A run or a monitor is in one namespace only.
  const base = view.page === "execution" ? { page: "executions" } : refined(view, { monitor: "" });
  /** @param {string} name */
  function toggle(name) {
    const next = chosen.includes(name) ? chosen.filter((each) => each !== name) : [...chosen, name];
    go({ ...base, ns: next.join() });
  }
  const label = chosen.length === 1 ? chosen[0] : view.ns === "*" ? "All namespaces" : `${chosen.length} namespaces`;
  return html`<${Menu} label=${label} name="Namespaces">
    <div class="list" role="group" aria-label="Namespaces">
      ${granted.length > 1 && html`<a href=${linkTo({ ...base, ns: "*" })}>All namespaces</a>`}
      ${[...new Set([...granted, ...chosen])].map(
        (name) => html`<div class="inline">
          <input type="checkbox" aria-label="Include ${name}" checked=${chosen.includes(name)}
            disabled=${chosen.length === 1 && chosen[0] === name} onChange=${() => toggle(name)} />
          <a href=${linkTo({ ...base, ns: name })}>${name}</a>
        </div>`,
      )}
    </div>
  <//>`;
}

/**
 * Asks which namespace is meant, if the view has several.
 * @param {PageProps & {what: string, children: Markup}} props
 */
export const OneNamespace = ({ view, scope, what, children }) =>
  scope.namespaces.length === 1
    ? children
    : html`<div class="card"><${Empty} title="${what} belongs to one namespace">
      <div class="tools">${scope.namespaces.map((ns) => html`<a class="button" href=${linkTo({ ...view, ns })}>${ns}</a>`)}</div>
    <//></div>`;

/** @param {{view: View}} props */
export const NoNamespace = ({ view }) => html`<${Empty} title="None of your namespaces matches ${view.ns}">
  <a class="button" href=${linkTo({ ...view, ns: "*" })}>Show them all</a>
<//>`;
