// The span of start times that a view covers. It is recent by default, so that answers come from an index.
import { iso, time } from "./format.js";
import { html } from "./preact.js";
import { go } from "./view.js";

const [MINUTE, HOUR, DAY] = [60e3, 3600e3, 86400e3];
const MOST_SLOTS = 2000;
const DEFAULT = "24h";
const RANGES = new Map([
  ["1h", { label: "Last hour", ms: HOUR }],
  ["24h", { label: "Last 24 hours", ms: DAY }],
  ["3d", { label: "Last 3 days", ms: 3 * DAY }],
  ["7d", { label: "Last 7 days", ms: 7 * DAY }],
  ["30d", { label: "Last 30 days", ms: 30 * DAY }],
  ["all", { label: "All time" }],
]);

const isCustom = ({ from, to }) => Date.parse(from) < Date.parse(to);
const presetOf = ({ range }) => (RANGES.has(range) ? range : DEFAULT);

export const rangeKey = (view) => (isCustom(view) ? `${view.from} ${view.to}` : presetOf(view));
export const withPreset = (view, range) => ({ ...view, range, from: null, to: null });
export const withSpan = (view, from, to) => ({ ...view, range: null, from: iso(from), to: iso(to) });

/** The view's span as of now: its bounds in milliseconds, its filter, and a bucket that suits it. */
export function spanOf(view) {
  const custom = isCustom(view);
  const to = custom ? Date.parse(view.to) : Date.now();
  const from = custom ? Date.parse(view.from) : to - RANGES.get(presetOf(view)).ms;
  const [bucket, step] =
    to - from <= 4 * HOUR ? ["MINUTE", MINUTE] : to - from <= 8 * DAY ? ["HOUR", HOUR] : ["DAY", DAY];
  const dimension = { field: "STARTED_AT", bucket };
  if (Number.isNaN(from)) return { step, dimension, where: {} };
  return { from, to, step, dimension, where: { startedAt: { gte: iso(from), ...(custom && { lt: iso(to) }) } } };
}

/** The start of every bucket in a span. `groups` have the bucket as their first key. */
export function slotsOf({ from, to, step }, groups) {
  const seen = [...new Set(groups.filter(({ keys }) => keys[0]).map(slotOf))].sort((a, b) => a - b);
  const first = from === undefined ? seen[0] : Math.floor(from / step) * step;
  const length = Math.ceil((Math.max(to ?? -Infinity, (seen.at(-1) ?? first) + 1) - first) / step);
  return length <= MOST_SLOTS ? Array.from({ length }, (_, index) => first + index * step) : seen;
}

export const slotOf = ({ keys }) => Date.parse(keys[0]?.text);

/** The view of some buckets, without what they hold beyond the span. */
export const within = (view, span, from, to) =>
  withSpan(view, Math.max(from, span.from ?? from), isCustom(view) ? Math.min(to, span.to) : to);

export function RangePicker({ view }) {
  const minute = (text) => time(iso(Date.parse(text))).slice(5, 16);
  return html`<select aria-label="Started" value=${isCustom(view) ? "" : presetOf(view)}
    onChange=${(event) => go(withPreset(view, event.target.value))}>
    ${isCustom(view) && html`<option value="">${minute(view.from)} to ${minute(view.to)}</option>`}
    ${[...RANGES].map(([name, { label }]) => html`<option value=${name}>${label}</option>`)}
  </select>`;
}

export const Widen = ({ view }) =>
  rangeKey(view) !== "all" && html`<button onClick=${() => go(withPreset(view, "all"))}>Search all time</button>`;
