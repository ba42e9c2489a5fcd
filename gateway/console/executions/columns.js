// The columns of the executions table: which are shown, and what their cells hold.
import { go, refined } from "../data/view.js";
import { duration, NONE, time } from "../parts/format.js";
import { Menu, RunLink, SortingHead, Status, Table, Text } from "../parts/parts.js";
import { html } from "../preact.js";
import { RUNS } from "../query/entities.js";
import { sortingBy, split, subjectNamed, tokensOf } from "../query/language.js";

const FIRST_FIELDS = ["Status", "WorkflowType", "StartedAt", "DurationMs", "CurrentNode", "errorType"];
const FIRST_ATTRIBUTES = 3;

/** @param {Subject} column */
const isNumber = ({ type }) => type === "INT" || type === "DOUBLE";

/**
 * The workflow's id always leads, as it links to the run. The column that sorts is always there too.
 * @param {PageProps} props
 */
export function columnsOf({ view, scope }) {
  const subjects = RUNS.subjects(scope);
  const attributes = subjects.filter(({ key, type }) => key && type === "KEYWORD").slice(0, FIRST_ATTRIBUTES);
  const names = view.columns
    ? tokensOf(view.columns).map(({ word }) => word)
    : [...(scope.namespaces.length > 1 ? ["Namespace"] : []), ...FIRST_FIELDS, ...attributes.map(({ name }) => name)];
  return [
    ...new Set(["WorkflowId", ...names, split(view.q).sortedBy].flatMap((name) => subjectNamed(subjects, name) ?? [])),
  ];
}

/**
 * The exact text of a cell. An attribute that could not be read has its raw text, and a state in place of a type.
 * @param {Run} run
 * @param {Subject} column
 * @returns {{text?: string, type?: string, state?: string}}
 */
export function cellOf(run, { member, key, type }) {
  if (member) return { text: run[member]?.toString(), type };
  const attribute = run.attributes.find((/** @type {Json} */ each) => each.key === key);
  return attribute?.value ? { text: attribute.value.text, type } : { text: attribute?.raw, state: attribute?.state };
}

/** @param {{run: Run, column: Subject}} props */
function Cell({ run, column }) {
  const { text, type, state } = cellOf(run, column);
  if (column.member === "workflowId") return html`<${RunLink} run=${run} />`;
  if (text === undefined) return html`<span class="muted">${NONE}</span>`;
  if (column.member === "status") return html`<${Status} status=${text} />`;
  if (state) return html`${text} <span class="tag warn">${state.toLowerCase()}</span>`;
  if (type === "KEYWORD_LIST")
    return JSON.parse(text).map(
      (/** @type {string} */ text) => html`<span class="tag"><${Text} text=${text} /></span> `,
    );
  const shown = column.member?.endsWith("Ms") ? duration(text) : type === "DATETIME" ? time(text) : Text({ text });
  return html`<span title=${text}>${shown}</span>`;
}

/** @param {PageProps & {columns: Subject[], runs: Run[]}} props */
export function RunTable({ view, scope, columns, runs }) {
  const subjects = RUNS.subjects(scope);
  const heads = columns.map((column) => {
    if (column.type === "KEYWORD_LIST") return html`<th>${column.label}</th>`;
    const { order, q } = sortingBy(column.name, view.q, subjects, "StartedAt");
    const onSort = () => go(refined(view, { q }));
    return html`<${SortingHead} label=${column.label} order=${order} isNumber=${isNumber(column)} onSort=${onSort} />`;
  });
  return html`<${Table} heads=${heads}>
    ${runs.map(
      (run) => html`<tr key=${JSON.stringify([run.namespace, run.workflowId, run.executionId])}>
        ${columns.map((column) => html`<td class=${isNumber(column) ? "number" : ""}><${Cell} run=${run} column=${column} /></td>`)}
      </tr>`,
    )}
  <//>`;
}

/** @param {PageProps} props */
export function ColumnPicker({ view, scope }) {
  const names = columnsOf({ view, scope }).map(({ name }) => name);
  /** @param {string} name */
  function toggle(name) {
    const next = names.includes(name) ? names.filter((each) => each !== name) : [...names, name];
    go({ ...view, columns: next.join() });
  }
  return html`<${Menu} label="Columns">
    <div class="choices" role="group" aria-label="Columns">
      ${RUNS.subjects(scope).map(
        ({ name, label }) => html`<label class="inline">
          <input type="checkbox" checked=${names.includes(name)} disabled=${name === "WorkflowId"} onChange=${() => toggle(name)} />
          ${label}
        </label>`,
      )}
    </div>
  <//>`;
}
