// The columns of the executions table: which are shown, and what their cells hold.
import { duration, NONE, time } from "./format.js";
import { split, tokensOf } from "./language.js";
import { Status, Table } from "./parts.js";
import { html } from "./preact.js";
import { executionLink, go } from "./view.js";

const FIRST_FIELDS = ["Status", "WorkflowType", "StartedAt", "DurationMs", "CurrentNode"];
const FIRST_ATTRIBUTES = 3;

const isNumber = ({ type }) => type === "INT" || type === "DOUBLE";

/** The workflow's id always leads, as it links to the execution. */
export function columnsOf(view, subjects) {
  const attributes = subjects.filter(({ key, type }) => key && type === "KEYWORD").slice(0, FIRST_ATTRIBUTES);
  const names = view.columns
    ? tokensOf(view.columns).map(({ word }) => word)
    : [...FIRST_FIELDS, ...attributes.map(({ name }) => name)];
  return [...new Set(["WorkflowId", ...names])].flatMap((name) => subjects.filter((subject) => subject.name === name));
}

/** The exact text of a cell. An attribute that could not be read has its raw text, and no type. */
export function valueOf(execution, { member, key, type }) {
  if (member) return { text: String(execution[member] ?? ""), type };
  const attribute = execution.attributes.find((each) => each.key === key);
  return attribute?.value
    ? { text: attribute.value.text, type }
    : { text: attribute?.raw ?? "", state: attribute?.state };
}

function Cell({ ns, execution, column }) {
  const { text, type, state } = valueOf(execution, column);
  if (column.name === "WorkflowId") return html`<a href=${executionLink(ns, execution)} title=${text}>${text}</a>`;
  if (column.name === "Status") return html`<${Status} status=${text} />`;
  if (!text) return html`<span class="muted">${NONE}</span>`;
  if (state) return html`${text} <span class="tag warn">${state.toLowerCase()}</span>`;
  if (type === "KEYWORD_LIST") return JSON.parse(text).map((member) => html`<span class="tag">${member}</span> `);
  return html`<span title=${text}>${column.name === "DurationMs" ? duration(text) : type === "DATETIME" ? time(text) : text}</span>`;
}

export function ExecutionTable({ view, columns, nodes }) {
  const { filter, sortedBy, descending } = split(view.q);
  const head = ({ name, label, type }) => {
    const order = name === sortedBy ? (descending ? "descending" : "ascending") : null;
    const q = `${filter.trim()} ORDER BY ${name} ${order === "descending" ? "ASC" : "DESC"}`.trim();
    return html`<th aria-sort=${order} class=${isNumber({ type }) ? "number" : ""}>
      ${type === "KEYWORD_LIST" ? label : html`<button onClick=${() => go({ ...view, q })}>${label}${type === "DATETIME" && " (UTC)"}</button>`}
    </th>`;
  };
  return html`<${Table} heads=${columns.map(head)}>
    ${nodes.map(
      (execution) => html`<tr key=${JSON.stringify([execution.workflowId, execution.id])}>
      ${columns.map(
        (column) => html`<td class=${isNumber(column) ? "number" : ""}>
        <${Cell} ns=${view.ns} execution=${execution} column=${column} />
      </td>`,
      )}
    </tr>`,
    )}
  <//>`;
}

export function ColumnPicker({ view, subjects, columns }) {
  const names = columns.map(({ name }) => name);
  const toggle = (name) => {
    const next = names.includes(name) ? names.filter((each) => each !== name) : [...names, name];
    go({ ...view, columns: next.join() });
  };
  return html`<button popovertarget="columns">Columns</button>
    <div id="columns" class="popover" popover="auto" role="group" aria-label="Columns">
      ${subjects.map(
        ({ name, label }) => html`<label>
        <input type="checkbox" checked=${names.includes(name)} disabled=${name === "WorkflowId"} onChange=${() => toggle(name)} />${label}
      </label>`,
      )}
    </div>`;
}
