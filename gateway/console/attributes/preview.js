// Tries one predicate on one key.
import { reloadAll, useAnswer } from "../data/answers.js";
import { ask, FRESHNESS } from "../data/api.js";
import { go, linkTo } from "../data/view.js";
import { count, NONE } from "../parts/format.js";
import { Answer, Notice, Shortcomings } from "../parts/notices.js";
import { Card, Empty, Explore, RunLink, Status, submitting, Table, Text } from "../parts/parts.js";
import { html, useLayoutEffect, useState } from "../preact.js";

const PREVIEW = `query ($namespace: String, $key: String!, $op: PreviewOperator!, $value: String, $first: Int, $builtIn: Boolean) {
  previewAttribute(namespace: $namespace, key: $key, op: $op, value: $value, first: $first, builtIn: $builtIn) {
    type version staleCount unparseableCount truncated
    matches { raw sequence execution { namespace workflowId executionId status } }
    ${FRESHNESS}
  }
}`;
const BUILT_IN = [
  ...["namespace", "workflow", "event_type"].map((key) => ({ key, type: "KEYWORD" })),
  { key: "physical_ms", type: "DATETIME" },
];
/** @type {Record<string, string>} */
const SYMBOLS = { EQ: "=", EXISTS: "exists", LT: "<", LTE: "≤", GT: ">", GTE: "≥", CONTAINS: "contains" };
const ORDERED = ["LT", "LTE", "GT", "GTE"];
/** @type {Record<string, string[]>} */
const MORE_OPERATORS = { INT: ORDERED, DOUBLE: ORDERED, DATETIME: ORDERED, TEXT: ["CONTAINS"] };

/**
 * The server takes a time in epoch milliseconds. As in the query language, one with no zone is in UTC.
 * @param {string} text
 */
function epochMilliseconds(text) {
  if (/^-?\d+$/.test(text)) return text;
  const ms = Date.parse(
    /:\d\d(\.\d+)?$/.test(text) && !/[+-]\d\d:\d\d$/.test(text) ? `${text.replace(" ", "T")}Z` : text,
  );
  if (Number.isNaN(ms) || !/^\d{4}-/.test(text))
    throw Object.assign(new Error("Write a time like 2026-11-14T12:00:00Z."), { code: "INVALID_QUERY" });
  return String(ms);
}

/** @param {{ns?: string, preview: Json}} props */
function Matches({ ns, preview }) {
  const { matches, truncated, staleCount, unparseableCount } = preview;
  return html`
    <${Shortcomings} of=${preview} ns=${ns} />
    ${
      (staleCount !== "0" || unparseableCount !== "0") &&
      html`<${Notice}>${count(unparseableCount)} unparseable and ${count(staleCount)} stale values took no part.<//>`
    }
    ${truncated && html`<${Notice}>More executions match. Raise the limit, or search on the executions page.<//>`}
    ${
      matches.length
        ? html`<${Table} heads=${["Workflow id", "Status", "Value", "#Sequence"]}>
          ${matches.map(
            (/** @type {Json} */ { execution, raw, sequence }) => html`<tr>
              <td><${RunLink} run=${execution} /></td><td><${Status} status=${execution.status} /></td>
              <td><${Text} text=${raw} /></td><td class="number">${sequence ?? NONE}</td>
            </tr>`,
          )}
        <//>`
        : html`<${Empty} title="Nothing matches">Keys and values are case-sensitive. Try "exists" to see some values.<//>`
    }`;
}

/** @param {{view: View, namespace: string, keys: {key: string, type?: string}[]}} props */
export function Preview({ view, namespace, keys }) {
  const shown = { key: view.key ?? "", op: view.op ?? "EQ", value: view.value ?? "", limit: view.limit ?? "100" };
  const [draft, setDraft] = useState(shown);
  useLayoutEffect(() => setDraft(shown), Object.values(shown)); // the form follows Back and Forward
  /** @param {string} name */
  const isAttribute = (name) => keys.some(({ key }) => key === name);
  const known = [...BUILT_IN.filter(({ key }) => !isAttribute(key)), ...keys];
  /** @param {string} name */
  const typeOf = (name) => known.find(({ key }) => key === name)?.type ?? "";
  const operators = ["EQ", "EXISTS", ...(MORE_OPERATORS[typeOf(draft.key)] ?? [])];
  const op = operators.includes(draft.op) ? draft.op : "EQ";
  /** @param {keyof typeof draft} name */
  const bound = (name) => ({
    value: draft[name],
    onInput: (/** @type {Json} */ { target }) => setDraft({ ...draft, [name]: target.value }),
  });

  // An attribute hides the built-in field of its name, even before it is registered.
  const builtIn = BUILT_IN.some(({ key }) => key === shown.key) && isAttribute(shown.key) ? false : undefined;
  const isTime = typeOf(shown.key) === "DATETIME";
  const answer = useAnswer(
    [shown, builtIn, isTime],
    async (signal) => {
      const value = shown.op === "EXISTS" ? null : isTime ? epochMilliseconds(shown.value.trim()) : shown.value;
      const variables = { namespace, key: shown.key, op: shown.op, value, first: Number(shown.limit), builtIn };
      const operation = { query: PREVIEW, variables };
      return { operation, ...(await ask(operation, signal)).previewAttribute };
    },
    { wait: !view.key },
  );
  const onSubmit = submitting(() => {
    const next = { ...view, ...draft, op };
    if (linkTo(next) === linkTo(view)) reloadAll();
    else go(next);
  });

  return html`<${Card} title="Predicate preview" tools=${view.key && html`<${Explore} operation=${answer.data?.operation} />`}>
    <form class="fields" onSubmit=${onSubmit}>
      <input aria-label="Key" placeholder="Key" list="keys" required ...${bound("key")} />
      <datalist id="keys">${known.map(({ key }) => html`<option value=${key} />`)}</datalist>
      <select aria-label="Operator" ...${bound("op")} value=${op}>
        ${operators.map((name) => html`<option value=${name}>${SYMBOLS[name]}</option>`)}
      </select>
      <input aria-label="Value" placeholder=${typeOf(draft.key) === "DATETIME" ? "2026-11-14T12:00:00Z" : "Value"}
        disabled=${op === "EXISTS"} ...${bound("value")} />
      <input aria-label="Limit" title="Limit" type="number" min="1" max="1000" required ...${bound("limit")} />
      <button>Preview</button>
    </form>
    ${view.key && html`<${Answer} answer=${answer}>${(preview) => html`<${Matches} ns=${view.ns} preview=${preview} />`}<//>`}
  <//>`;
}
