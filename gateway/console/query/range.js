// The span of time that a view covers.
import { go, refined } from "../data/view.js";
import { DAY, HOUR, iso, time } from "../parts/format.js";
import { Select } from "../parts/parts.js";
import { html } from "../preact.js";
import { allOf, namesIn, split } from "./language.js";

/** @type {Map<string, {label: string, ms?: number}>} */
export const RANGES = new Map([
  ["1h", { label: "Last hour", ms: HOUR }],
  ["6h", { label: "Last 6 hours", ms: 6 * HOUR }],
  ["24h", { label: "Last 24 hours", ms: DAY }],
  ["3d", { label: "Last 3 days", ms: 3 * DAY }],
  ["7d", { label: "Last 7 days", ms: 7 * DAY }],
  ["30d", { label: "Last 30 days", ms: 30 * DAY }],
  ["all", { label: "All time" }],
]);
/** A default range would overrule a filter that tests a time, an age, an id or whether a run is open. */
const OVERRULED = /(At|Time|Age|AgeMs|Id|BusinessKey|Status|IsTerminal|IsOpen)`?$|^(status|age|id|is[A-Z]|has$|HAS$)/;

/** @param {View} view */
const isCustom = ({ from = "", to = "" }) => Date.parse(from) < Date.parse(to);

/** @param {View} view */
function presetOf({ range = "", q }) {
  if (RANGES.has(range)) return range;
  return namesIn(split(q).filter).some(({ word }) => OVERRULED.test(word)) ? "all" : "24h";
}

/**
 * The range that applies, spelt out so that a link with another filter keeps it.
 * @param {View} view
 * @returns {View}
 */
export const rangeOf = (view) =>
  isCustom(view) ? { range: "", from: view.from, to: view.to } : { range: presetOf(view), from: "", to: "" };

/**
 * @param {View} view
 * @param {number} now
 * @returns {Span}
 */
export function spanOf(view, now) {
  if (isCustom(view)) return { from: Date.parse(view.from ?? ""), to: Date.parse(view.to ?? "") };
  const ms = RANGES.get(presetOf(view))?.ms;
  return ms ? { from: now - ms } : {};
}

/**
 * The range of some buckets, without what they hold beyond the view's span.
 * @param {Span} span
 * @param {{from: number, to: number}} buckets
 * @returns {View}
 */
export const narrowed = (span, { from, to }) => ({
  range: "",
  from: iso(Math.max(from, span.from ?? from)),
  to: iso(Math.min(to, span.to ?? to)),
});

/**
 * @param {string} name
 * @param {Span} span
 */
export const during = (name, { from, to }) =>
  allOf(from !== undefined && `${name} >= "${iso(from)}"`, to !== undefined && `${name} < "${iso(to)}"`);

/** @param {{view: View, without?: string[]}} props */
export function RangePicker({ view, without = [] }) {
  const { range, from, to } = rangeOf(view);
  const custom = range ? [] : [["", `${time(from).slice(5, 16)} to ${time(to).slice(5, 16)}`]];
  const presets = [...RANGES].filter(([name]) => !without.includes(name)).map(([name, { label }]) => [name, label]);
  return html`<${Select} label="Time range" value=${range} options=${[...custom, ...presets]}
    onChoose=${(range) => go(refined(view, { range, from: "", to: "" }))} />`;
}

/** @param {{view: View}} props */
export const Widen = ({ view }) =>
  rangeOf(view).range !== "all" &&
  html`<button onClick=${() => go(refined(view, { range: "all", from: "", to: "" }))}>Search all time</button>`;
