// The monitors of some namespaces, or one monitor, with their alerts.
import { reloadAll, useAction, useAnswer } from "../data/answers.js";
import { ask, askEach } from "../data/api.js";
import { go, linkTo } from "../data/view.js";
import { OneNamespace } from "../frame/namespaces.js";
import { count, counted, DAY, duration, HOUR, iso, SECOND, time } from "../parts/format.js";
import { Answer, Failure, Notice } from "../parts/notices.js";
import { Card, Confirm, Empty, Facts, Legend, Select, Table } from "../parts/parts.js";
import { html } from "../preact.js";
import { Alerts, CHECKED_MS } from "./alerts.js";
import { DELETE, formOf, MonitorForm } from "./form.js";
import { Trial } from "./trial.js";

const MONITOR = `name description subject query groupBy measure condition minCount everySeconds forSeconds channels
  savedBy state mutedUntil evaluatedAt problem firingCount undelivered { channel count since }`;
const MUTE = `mutation ($namespace: String, $name: String!, $until: DateTime) {
  muteMonitor(namespace: $namespace, name: $name, until: $until) { name }
}`;
/** @type {Record<string, {label: string, colour: string}>} */
const STATES = {
  FIRING: { label: "Firing", colour: "--failed" },
  UNKNOWN: { label: "Cannot be checked", colour: "--timed_out" },
  PENDING: { label: "About to fire", colour: "--timed_out" },
  NEW: { label: "Not yet checked", colour: "--cancelled" },
  OK: { label: "OK", colour: "--completed" },
};

/** @param {{monitor: Json}} props */
const State = ({ monitor: { state, firingCount, undelivered } }) => html`
  <${Legend} ...${STATES[state]} />${firingCount > 1 && ` in ${count(firingCount)} groups`}
  ${undelivered?.length > 0 && html` <span class="tag warn">undelivered</span>`}`;

/** @param {{monitor: Json}} props */
function Actions({ monitor }) {
  const { ns: namespace, name, mutedUntil } = monitor;
  const { run, error, isBusy } = useAction();
  /** @param {string} query @param {object} [more] */
  const change = (query, more) => run(() => ask({ query, variables: { namespace, name, ...more } })).finally(reloadAll);
  const spans = [HOUR, 4 * HOUR, DAY, 7 * DAY].map((ms) => [String(ms), `For ${duration(ms)}`]);
  return html`<div class="fields">
    ${
      Date.parse(mutedUntil) > Date.now()
        ? html`<span class="tag warn">muted until ${time(mutedUntil).slice(0, 16)}</span>
          <button disabled=${isBusy} onClick=${() => change(MUTE, { until: null })}>Unmute</button>`
        : html`<${Select} label="Mute ${name}" value="" options=${[["", "Mute…"], ...spans]}
          onChoose=${(ms) => change(MUTE, { until: iso(Date.now() + Number(ms)) })} />`
    }
    <a class="button" href=${linkTo(formOf(monitor))}>Change</a>
    <${Confirm} label="Delete" question="Delete the monitor ${name}?" disabled=${isBusy} onConfirm=${() => change(DELETE)} />
  </div><${Failure} error=${error} />`;
}

/** @param {PageProps & {monitors: Json[]}} props */
function List({ scope, monitors }) {
  if (!monitors.length)
    return html`<${Empty} title="There are no monitors yet">Any chart becomes one with "Monitor this".<//>`;
  return html`<${Table} heads=${["Monitor", "State", "Fires when", "Channels", "#Actions"]}>
    ${monitors.map(
      (monitor) => html`<tr key=${JSON.stringify([monitor.ns, monitor.name])}>
        <td>
          <a href=${linkTo({ page: "monitors", ns: monitor.ns, monitor: monitor.name })}>${monitor.name}</a>
          ${scope.namespaces.length > 1 && html` <span class="tag">${monitor.ns}</span>`}
        </td>
        <td title=${monitor.problem}><${State} monitor=${monitor} /></td>
        <td><code>${monitor.measure} ${monitor.condition}</code></td>
        <td>${monitor.channels?.join(", ") || html`<span class="muted">None</span>`}</td>
        <td class="actions"><${Actions} monitor=${monitor} /></td>
      </tr>`,
    )}
  <//>`;
}

/** @param {PageProps & {monitor?: Json}} props */
function One({ view, scope, monitor }) {
  if (!monitor)
    return html`<div class="card"><${Empty} title="No such monitor">It may have been deleted.
      <button onClick=${() => go({ page: "monitors", ns: view.ns })}>See all monitors</button><//></div>`;
  const { name, description, subject, query, groupBy, measure, condition, minCount, everySeconds, forSeconds } =
    monitor;
  const facts = {
    "Fires when": html`<code>${measure} ${condition}</code>`,
    [subject === "STEPS" ? "Of the steps" : "Of the runs"]: html`<code>${query || "all"}</code>`,
    "For each": groupBy?.join(", "),
    "Smallest group": minCount > 0 && count(minCount),
    "Checked every": duration(everySeconds * SECOND),
    "Must hold for": forSeconds > 0 && duration(forSeconds * SECOND),
    "Last checked": monitor.evaluatedAt && time(monitor.evaluatedAt),
    Channels: monitor.channels?.join(", "),
    "Saved by": monitor.savedBy,
  };
  const tried = { subject, query, groupBy: groupBy ?? [], measure, condition, minCount, everySeconds, forSeconds };
  return html`<div class="stack">
    <div class="bar heading"><h1>${name}</h1><span><${State} monitor=${monitor} /></span><div class="tools"><${Actions} monitor=${monitor} /></div></div>
    ${description && html`<p>${description}</p>`}
    ${monitor.problem && html`<${Notice}>${monitor.problem}<//>`}
    ${monitor.undelivered?.map(
      (/** @type {Json} */ { channel, count, since }) =>
        html`<${Notice}>${channel} has not taken ${counted(count, "notice")} since ${time(since)}.<//>`,
    )}
    <${Facts} facts=${facts} />
    <${Alerts} view=${view} scope=${scope} title="Alerts" monitor=${name} />
    <${Trial} view=${view} namespace=${monitor.ns} monitor=${tried} />
  </div>`;
}

/** @param {PageProps} props */
function Saved(props) {
  const { view, scope } = props;
  const answer = useAnswer(
    null,
    async (signal) => {
      const { answers, failures } = await askEach(
        scope.namespaces,
        (namespace) => `monitors(${namespace}) { ${MONITOR} }`,
        signal,
      );
      const monitors = answers.flatMap(([ns, list]) => list.map((/** @type {Json} */ monitor) => ({ ...monitor, ns })));
      return { monitors, failures };
    },
    { everyMs: CHECKED_MS },
  );
  if (view.monitor)
    return html`<${Answer} answer=${answer}>
      ${({ monitors }) => html`<${One} ...${props} monitor=${monitors.find((/** @type {Json} */ { name }) => name === view.monitor)} />`}
    <//>`;
  const create = linkTo({ page: "monitors", show: "form", ns: view.ns, q: "ClosedAt > now - 1h" });
  return html`
    <${Alerts} ...${props} title="Firing" state="FIRING" />
    <${Card} title="Monitors" tools=${html`<a class="button" href=${create}>New monitor</a>`}>
      <${Answer} answer=${answer}>
        ${({ monitors, failures }) => html`<${Failure} error=${failures[0]} /><${List} ...${props} monitors=${monitors} />`}
      <//>
    <//>
    <${Alerts} ...${props} title="Resolved" state="RESOLVED" />`;
}

/** @param {PageProps} props */
export const Monitors = (props) =>
  props.view.show === "form"
    ? html`<${OneNamespace} ...${props} what="A monitor"><${MonitorForm} ...${props} /><//>`
    : html`<${Saved} ...${props} />`;
