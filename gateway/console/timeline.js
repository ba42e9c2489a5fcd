// An execution's steps and events, drawn to scale.
import { duration } from "./format.js";
import { Empty } from "./parts.js";
import { html } from "./preact.js";

// Sources have their own words for a step's status. Any other word means that it is still going.
const ENDINGS = [
  [/fail|error/i, "--failed"],
  [/timed?_?out/i, "--timed_out"],
  [/cancel(?!.*request)|terminat|skip/i, "--cancelled"],
  [/complet|succe|done|fired|signaled|^ok$/i, "--completed"],
];

const STARTS_ANOTHER = /(Scheduled|Initiated)$/; // Temporal runs steps of one name side by side

/** A step runs from its first event to the one that ends it. Of those with one name, the oldest ends first. */
function stepsOf(events) {
  const steps = [];
  for (const { nodeName: name, nodeStatus, type, ms } of events) {
    if (!name || type === "WorkflowExecutionFailed") continue; // that one only names the step at fault
    const oldestOpen = () => steps.find((step) => step.name === name && !step.colour);
    if (!oldestOpen() || STARTS_ANOTHER.test(type)) steps.push({ name, from: ms });
    const outcome = nodeStatus ?? type;
    const colour = ENDINGS.find(([pattern]) => pattern.test(outcome))?.[1];
    if (colour) Object.assign(oldestOpen(), { to: ms, colour, outcome });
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
      <span>${duration(to - from)} <span class="muted outcome" title=${outcome}>${outcome}</span></span>`,
    )}
  </div>`;
}
