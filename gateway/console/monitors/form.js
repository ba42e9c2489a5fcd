// Makes or changes a monitor, and shows when it would have fired. The draft is in the address.
import { reloadAll, useAction, useAnswer } from "../data/answers.js";
import { ask } from "../data/api.js";
import { go, linkTo, replace } from "../data/view.js";
import { Failure } from "../parts/notices.js";
import { Card, submitting } from "../parts/parts.js";
import { html, useLayoutEffect, useState } from "../preact.js";
import { entityNamed } from "../query/entities.js";
import { tokensOf } from "../query/language.js";
import { Trial } from "./trial.js";

const CHOICES = `query ($namespace: String) { channels(namespace: $namespace) monitors(namespace: $namespace) { name } }`;
const SAVE = `mutation ($namespace: String, $monitor: MonitorInput!) {
  saveMonitor(namespace: $namespace, monitor: $monitor) { name }
}`;
export const DELETE = `mutation ($namespace: String, $name: String!) { deleteMonitor(namespace: $namespace, name: $name) }`;

/**
 * The address of a saved monitor's form.
 * @param {Json} monitor
 * @returns {View}
 */
export const formOf = (monitor) => ({
  page: "monitors",
  show: "form",
  ns: monitor.ns,
  monitor: monitor.name,
  name: monitor.name,
  description: monitor.description,
  subject: monitor.subject,
  q: monitor.query,
  by: monitor.groupBy?.join(", "),
  measure: monitor.measure,
  condition: monitor.condition,
  least: String(monitor.minCount),
  every: String(monitor.everySeconds),
  for: String(monitor.forSeconds),
  channels: monitor.channels?.join(),
});

/**
 * @param {View} view
 * @returns {View}
 */
function withDefaults(view) {
  const { measure = "count" } = view;
  const condition = measure.startsWith("ratio") ? "> 5%" : /^\S+:(Duration|Wait)/.test(measure) ? "> 1m" : "> 10";
  return { measure, condition, least: "0", every: "60", for: "0", ...view };
}

/** @param {View} draft */
const inputOf = (draft) => ({
  name: draft.name?.trim() || "New monitor",
  description: draft.description || undefined,
  subject: entityNamed(draft.subject).name,
  query: draft.q,
  groupBy: tokensOf(draft.by ?? "").flatMap(({ word }) => (word === "," ? [] : word)),
  measure: draft.measure,
  condition: draft.condition,
  minCount: Number(draft.least),
  everySeconds: Number(draft.every),
  forSeconds: Number(draft.for),
  channels: draft.channels?.split(",").filter(Boolean) ?? [],
});

/** @param {PageProps} props */
export function MonitorForm({ view, scope }) {
  const [namespace] = scope.namespaces;
  const shared = withDefaults(view);
  const [draft, setDraft] = useState(shared);
  useLayoutEffect(() => setDraft(shared), [JSON.stringify(shared)]);
  const choices = useAnswer(namespace, (signal) => ask({ query: CHOICES, variables: { namespace } }, signal), {
    isFigure: false,
  });
  const saving = useAction(draft);
  const monitor = inputOf(draft);
  const isRenamed = Boolean(view.monitor) && monitor.name !== view.monitor;
  const isTaken =
    monitor.name !== view.monitor &&
    choices.data?.monitors.some((/** @type {Json} */ { name }) => name === monitor.name);

  /** @param {string} name @param {string} label @param {object} [more] */
  const field = (name, label, more) => html`<label class=${`field-${name}`}>${label}
    <input value=${draft[name] ?? ""} autocomplete="off" spellcheck=${false} ...${more}
      onInput=${({ target }) => setDraft({ ...draft, [name]: target.value })}
      onChange=${({ target }) => replace({ ...draft, [name]: target.value })} />
  </label>`;
  /** @param {string} channel */
  function toggle(channel) {
    const others = monitor.channels.filter((each) => each !== channel);
    replace({ ...draft, channels: (monitor.channels.includes(channel) ? others : [...others, channel]).join() });
  }
  async function save() {
    await ask({ query: SAVE, variables: { namespace, monitor } });
    if (isRenamed) await ask({ query: DELETE, variables: { namespace, name: view.monitor } });
  }
  const onSubmit = submitting(async () => {
    if (!(await saving.run(save))) return;
    go({ page: "monitors", ns: view.ns, monitor: monitor.name });
    reloadAll();
  });

  return html`
    <${Card} title=${view.monitor ? "Change a monitor" : "New monitor"}>
      <form class="monitor" onSubmit=${onSubmit}>
        ${field("name", "Name", { required: true })}
        ${field("description", "Description, sent with its notices")}
        <label>Watches
          <select value=${monitor.subject} onChange=${({ target }) => replace({ ...draft, subject: target.value })}>
            <option value="EXECUTIONS">Runs</option><option value="STEPS">Steps</option>
          </select>
        </label>
        ${field("q", "That match", { placeholder: "ClosedAt > now - 15m" })}
        ${field("by", "For each", { placeholder: "WorkflowType, TaskQueue" })}
        ${field("measure", "Measure", { required: true, placeholder: "p95:Duration" })}
        ${field("condition", "Fires when it is", { required: true, placeholder: "> 5%" })}
        ${field("least", "Smallest group", { type: "number", min: 0, required: true })}
        ${field("every", "Seconds between checks", { type: "number", min: 1, required: true })}
        ${field("for", "Seconds that it must hold", { type: "number", min: 0, required: true })}
        <fieldset class="tools"><legend>Channels</legend>
          ${[...new Set([...(choices.data?.channels ?? []), ...monitor.channels])].map(
            (channel) => html`<label class="inline">
              <input type="checkbox" checked=${monitor.channels.includes(channel)} onChange=${() => toggle(channel)} />${channel}
            </label>`,
          )}
          ${choices.data?.channels.length === 0 && html`<span class="muted">The settings give this namespace none, so alerts show only here.</span>`}
        </fieldset>
        <div class="tools">
          <button class="primary" disabled=${saving.isBusy}>${isTaken ? "Replace the monitor of this name" : "Save monitor"}</button>
          <a class="button" href=${linkTo({ page: "monitors", ns: view.ns, monitor: view.monitor })}>Cancel</a>
          ${isRenamed && html`<span class="muted">Under its new name it starts afresh, unmuted and with no alerts.</span>`}
          <${Failure} error=${saving.error ?? choices.error} />
        </div>
      </form>
    <//>
    <${Trial} view=${view} namespace=${namespace} monitor=${inputOf(shared)} />`;
}
