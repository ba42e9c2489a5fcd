// An execution's steps and events, drawn to scale.
import { duration } from "./format.js";
import { Empty } from "./parts.js";
import { html } from "./preact.js";

// Sources have their own words for a step's status. Any other word means that it is still going.
const ENDINGS = [
  [/fail|error/i, "--failed"],
  [/timed?_?out/i, "--timed_out"],
  [/cancel|terminat|skip/i, "--cancelled"],
  [/complet|succe|done|fired|^ok$/i, "--completed"],
];

/** A step runs from its first event to the one that ends it. A later event of that name starts another try. */
function stepsOf(events) {
  const [steps, open] = [[], new Map()];
  for (const { nodeName, nodeStatus, type, ms } of events.filter(({ nodeName }) => nodeName)) {
    if (!open.has(nodeName)) open.set(nodeName, steps[steps.push({ name: nodeName, from: ms }) - 1]);
    const outcome = nodeStatus ?? type;
    const colour = ENDINGS.find(([pattern]) => pattern.test(outcome))?.[1];
    if (!colour) continue;
    Object.assign(open.get(nodeName), { to: ms, colour, outcome });
    open.delete(nodeName);
  }
  return steps;
}

export function Timeline({ execution, events }) {
  const timed = events.filter(({ at }) => at).map((event) => ({ ...event, ms: Date.parse(event.at) }));
  if (!timed.length) return html`<${Empty} title="Nothing to draw">No event of this run has a time.<//>`;
  const times = [
    ...timed.map(({ ms }) => ms),
    ...[execution.startedAt, execution.closedAt].filter(Boolean).map(Date.parse),
  ];
  const start = Math.min(...times);
  const end = Math.max(...times, execution.isTerminal ? start : Date.now());
  const share = (ms) => `${(100 * ms) / (end - start || 1)}%`;
  const unended = execution.isTerminal ? ["--cancelled", "no end seen"] : ["--running", "so far"];
  return html`<div class="timeline">
    <span />
    <div class="ticks muted">${[0, 1, 2, 3, 4].map((quarter) => html`<span>${duration(((end - start) * quarter) / 4)}</span>`)}</div>
    <span />
    <span class="muted">Events</span>
    <div class="track">
      ${timed.map(({ type, ms }) => html`<i class="moment" title="${type}, after ${duration(ms - start)}" style=${{ left: share(ms - start) }} />`)}
    </div>
    <span />
    ${stepsOf(timed).map(
      ({ name, from, to = end, colour = unended[0], outcome = unended[1] }) => html`
      <span title=${name}>${name}</span>
      <div class="track"><i class="step" style=${{ left: share(from - start), width: share(to - from), background: `var(${colour})` }} /></div>
      <span>${duration(to - from)} <span class="muted outcome">${outcome}</span></span>`,
    )}
  </div>`;
}
