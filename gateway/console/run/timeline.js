// A run's steps, to scale. The server works them out.
import { linkTo } from "../data/view.js";
import { counted, duration, time, words } from "../parts/format.js";
import { Status, statusColour } from "../parts/parts.js";
import { html } from "../preact.js";
import { equals } from "../query/language.js";

/** @typedef {{kind: string, from: number, to: number, title: string}} Part */

/** @param {string | null | undefined} instant */
const msOf = (instant) => Date.parse(instant ?? "");

/** @param {Step} step */
export const isOpen = ({ status }) => status === "SCHEDULED" || status === "RUNNING";

/**
 * The time before the last attempt's queueing belongs to earlier attempts. Where the source does not tell the
 * queue time, the time before the start is drawn as neither.
 * @param {Step} step
 * @param {number} now
 * @returns {Part[]}
 */
function partsOf(step, now) {
  const [scheduled, started] = [msOf(step.scheduledAt), msOf(step.startedAt)];
  const end = isOpen(step) ? now : msOf(step.closedAt);
  const isRetry = (step.attempt ?? 1) > 1;
  const hasStarted = !Number.isNaN(started);
  const queued = step.waitMs === null ? (hasStarted ? started : end) : started - Number(step.waitMs);
  const [kind, title] = isRetry
    ? ["earlier", "Earlier attempts"]
    : ["queued", hasStarted ? "Before its start" : "Not started"];
  const waiting = [
    { kind, title, from: scheduled, to: queued },
    { kind: "queued", title: "Queued", from: queued, to: started },
  ];
  const doing = hasStarted ? (isOpen(step) ? "Running" : "Ran") : words(step.status);
  const work = { kind: "work", title: doing, from: hasStarted ? started : end, to: end };
  const isDrawn = work.to >= work.from && (hasStarted || !isOpen(step));
  return [...waiting.filter(({ from, to }) => to > from), ...(isDrawn ? [work] : [])];
}

/** @param {{step: Step}} props */
function Outcome({ step }) {
  const notes = [
    (step.attempt ?? 1) > 1 && `attempt ${step.attempt}`,
    step.errorType && (step.status === "COMPLETED" ? `after ${step.errorType}` : step.errorType),
    step.waitMs !== null && `queued ${duration(step.waitMs)}`,
  ];
  const length = step.durationMs ?? step.ageMs;
  return html`<span class="outcome">
    <${Status} status=${step.status} /> ${length !== null && html`<b>${duration(length)}</b>`}
    ${" "}<span class="muted">${notes.filter(Boolean).join(", ")}</span>
  </span>`;
}

/** @param {{run: Run, steps: Step[], now: number}} props */
export function Timeline({ run, steps, now }) {
  const rows = steps.map((step) => ({ step, parts: partsOf(step, now) }));
  const ends = [msOf(run.startedAt), run.isTerminal ? msOf(run.closedAt) : now];
  const times = [...ends, ...rows.flatMap(({ parts }) => parts.flatMap(({ from, to }) => [from, to]))].filter(
    Number.isFinite,
  );
  const first = Math.min(...times);
  const length = Math.max(...times) - first || 1;
  /** @param {number} ms */
  const share = (ms) => `${(100 * ms) / length}%`;
  return html`
    <div class="timeline">
      <div class="ticks" aria-hidden="true">
        ${times.length > 1 && [0, 1, 2, 3, 4].map((quarter) => html`<span>${quarter ? duration((length * quarter) / 4) : "0"}</span>`)}
      </div>
      <ol>
        ${rows.map(
          ({ step, parts }) => html`<li key=${step.stepId}>
            <span class="name" title=${step.stepId === step.name ? step.name : `${step.name} (${step.stepId})`}>
              <a href=${linkTo({ page: "steps", ns: run.namespace, q: equals("Name", { text: step.name }) })}>${step.name}</a>
              ${" "}<small class="muted">${step.kind}</small>
            </span>
            <span class="track">
              ${parts.map(({ kind, from, to, title }) => {
                const background = kind === "work" ? `var(${statusColour(step.status)})` : undefined;
                return html`<i class=${kind} style=${{ left: share(from - first), width: share(to - from), background }}
                  title="${title}${to > from ? `: ${duration(to - from)} from` : " at"} ${time(from)}" />`;
              })}
            </span>
            <${Outcome} step=${step} />
          </li>`,
        )}
      </ol>
    </div>
    <footer class="key muted">
      <span>${counted(steps.length, "step")}</span>
      <small><i class="earlier" />Earlier attempts</small><small><i class="queued" />Waiting to start</small>
    </footer>`;
}
