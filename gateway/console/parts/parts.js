// Pieces that every page uses.
import { explorerLink } from "../data/api.js";
import { runLink } from "../data/view.js";
import { html, useEffect, useRef } from "../preact.js";
import { time, words } from "./format.js";

/**
 * A form's handler, which keeps the browser from sending the form.
 * @param {(form: Json) => unknown} handle
 * @returns {(event: Event) => void}
 */
export const submitting = (handle) => (event) => {
  event.preventDefault();
  handle(event.target);
};

/** @param {string} status */
export const statusColour = (status) => `--${status.toLowerCase()}`;

/** @param {{colour: string}} props */
export const Dot = ({ colour }) => html`<i class="dot" style=${{ background: `var(${colour})` }} />`;

/** @param {{colour: string, label: Markup}} props */
export const Legend = ({ colour, label }) => html`<span class="status"><${Dot} colour=${colour} />${label}</span>`;

/** @param {{status: string}} props */
export const Status = ({ status }) => html`<${Legend} colour=${statusColour(status)} label=${words(status)} />`;

/** @param {{title: string, children: Markup}} props */
export const Empty = ({ title, children }) => html`<div class="empty"><strong>${title}</strong>${children}</div>`;

/** @param {{operation?: Operation}} props */
export const Explore = ({ operation }) =>
  operation && html`<a class="button" href=${explorerLink(operation)}>Open in explorer</a>`;

/** @param {{run: RunKey}} props */
export const RunLink = ({ run }) => html`<a href=${runLink(run)} title=${run.workflowId}>${run.workflowId}</a>`;

/**
 * A user's text. A missing or blank one is set apart, so that no text can pass for it.
 * @param {{text?: string | null}} props
 */
export function Text({ text }) {
  if (!text) return html`<em class="absent">${text === "" ? "empty text" : "no value"}</em>`;
  return text === text.trim() ? text : html`<span class="spaced">${JSON.stringify(text)}</span>`;
}

/** @param {{value?: Value | null}} props */
export const Key = ({ value }) => (value?.type === "DATETIME" ? time(value.text) : Text({ text: value?.text }));

/** @param {{title: string, hint?: Markup, tools?: Markup, children: Markup}} props */
export const Card = ({ title, hint, tools, children }) => html`<section class="card" aria-label=${title}>
  <header><h2>${title}</h2><span class="hint">${hint}</span><div class="tools">${tools}</div></header>
  ${children}
</section>`;

/**
 * `heads` are texts, or elements for the whole cell. A text that starts with # heads a column of numbers.
 * @param {{heads: Markup[], children: Markup}} props
 */
export function Table({ heads, children }) {
  const cells = heads.map((head) =>
    typeof head === "string" ? html`<th class=${head[0] === "#" ? "number" : ""}>${head.replace(/^#/, "")}</th>` : head,
  );
  return html`<div class="scroll" tabindex="0">
    <table><thead><tr>${cells}</tr></thead><tbody>${children}</tbody></table>
  </div>`;
}

/** Heads a last column of links to the next step, which stays in sight on a narrow screen. */
export const NEXT = html`<th class="next"><span class="unseen">Next step</span></th>`;

/** @param {{label: string, order?: string | null, isNumber?: boolean, onSort: () => void}} props */
export const SortingHead = ({ label, order, isNumber, onSort }) =>
  html`<th aria-sort=${order} class=${isNumber ? "number" : ""}><button onClick=${onSort}>${label}</button></th>`;

/**
 * In a closed list, a key would choose the next option at once, and so act on it.
 * @param {Json} event
 */
function openInstead(event) {
  const chooses =
    /^(Arrow\w+|Home|End|Page\w+|\S)$/.test(event.key) && !(event.altKey || event.ctrlKey || event.metaKey);
  if (!chooses || !event.target.showPicker) return;
  event.preventDefault();
  event.target.showPicker();
}

/** @param {{label: string, value: string, options: string[][], onChoose: (value: string) => void}} props */
export const Select = ({ label, value, options, onChoose }) =>
  html`<select aria-label=${label} value=${value} onKeyDown=${openInstead} onChange=${(event) => onChoose(event.target.value)}>
    ${options.map(([value, text]) => html`<option value=${value}>${text ?? value}</option>`)}
  </select>`;

/**
 * It closes on Escape, on a click outside it, and when one of its links is followed.
 * @param {{label: Markup, name?: string, onToggle?: (isOpen: boolean) => void, children: Markup}} props
 */
export function Menu({ label, name, onToggle, children }) {
  const menu = useRef(/** @type {Json} */ (null));
  useEffect(() => {
    /** @param {Json} event */
    const close = (event) => {
      if (!event.composedPath().includes(menu.current) || event.target.closest("a")) menu.current.open = false;
    };
    addEventListener("click", close);
    return () => removeEventListener("click", close);
  }, []);
  /** @param {KeyboardEvent} event */
  function onKeyDown({ key }) {
    if (key !== "Escape") return;
    menu.current.open = false;
    menu.current.firstChild.focus();
  }
  return html`<details class="menu" ref=${menu} onKeyDown=${onKeyDown} onToggle=${() => onToggle?.(menu.current.open)}>
    <summary class="button" title=${name ?? label}><span>${label}</span></summary>
    <div class="popover">${children}</div>
  </details>`;
}

/**
 * A button for what cannot be undone, which asks once more.
 * @param {{label: string, question: string, disabled?: boolean, onConfirm: () => void}} props
 */
export const Confirm = ({ label, question, disabled, onConfirm }) =>
  html`<button type="button" disabled=${disabled} onClick=${() => confirm(question) && onConfirm()}>${label}</button>`;

/**
 * Those with no value are left out.
 * @param {{facts: Record<string, Markup>}} props
 */
export const Facts = ({ facts }) => html`<dl class="card facts">
  ${Object.entries(facts).map(([name, value]) => value && html`<div><dt>${name}</dt><dd>${value}</dd></div>`)}
</dl>`;
