// A monitor tried against the past.
import { useAnswer } from "../data/answers.js";
import { ask } from "../data/api.js";
import { Chart } from "../parts/chart.js";
import { counted, duration, iso, MINUTE, SECOND } from "../parts/format.js";
import { Answer } from "../parts/notices.js";
import { Card } from "../parts/parts.js";
import { html } from "../preact.js";
import { RangePicker, rangeOf, spanOf } from "../query/range.js";
import { ALERT, AlertTable, FORMATS, numberOf } from "./alerts.js";

const TRY = `query ($namespace: String, $monitor: MonitorInput!, $from: DateTime, $to: DateTime) {
  tryMonitor(namespace: $namespace, monitor: $monitor, from: $from, to: $to, points: 49) {
    unit stepSeconds hasMoreAlerts
    threshold { text number }
    points { at groups { value { text number } } }
    alerts { ${ALERT} }
  }
}`;

/** @param {{trial: Json, namespace: string, isGrouped: boolean}} props */
function Outcome({ trial, namespace, isGrouped }) {
  const { unit, threshold, stepSeconds, hasMoreAlerts } = trial;
  /** @type {{points: Json[], alerts: Json[]}} */
  const { points, alerts } = trial;
  const starts = points.map(({ at }) => Date.parse(at));
  const series = [
    {
      label: isGrouped ? "Worst group" : "Value",
      colour: "--series-0",
      values: points.map(({ groups }) => numberOf(groups[0]?.value ?? null, unit)),
    },
    { label: "Limit", colour: "--failed", values: points.map(() => numberOf(threshold, unit)), isDashed: true },
  ];
  const bands = alerts.map(({ firedAt, resolvedAt }) => ({
    from: Date.parse(firedAt),
    to: resolvedAt ? Date.parse(resolvedAt) : undefined,
  }));
  return html`
    ${
      points.length > 0 &&
      html`<${Chart} label="The monitor's value" edges=${[...starts, starts[starts.length - 1] + stepSeconds * SECOND]}
        series=${series} bands=${bands} format=${FORMATS[unit]} isDuration=${unit === "MILLISECONDS"} />`
    }
    ${alerts.length > 0 && html`<div class="tall"><${AlertTable} alerts=${alerts.map((alert) => ({ ...alert, ns: namespace }))} isOfOne /></div>`}
    <footer><span class="muted">
      ${alerts.length ? `It would have fired ${hasMoreAlerts ? "more than " : ""}${alerts.length > 1 ? counted(alerts.length, "time") : "once"}` : "It would not have fired"},
      checked every ${duration(stepSeconds * SECOND)}.
    </span></footer>`;
}

/** @param {{view: View, namespace: string, monitor: Json}} props */
export function Trial({ view, namespace, monitor }) {
  const ranged = { ...view, range: view.range && view.range !== "all" ? view.range : "24h" };
  const tried = { ...monitor, name: "Draft", description: undefined, channels: [] };
  const answer = useAnswer(
    [tried, rangeOf(ranged)],
    async (signal) => {
      const { from = 0, to = Date.now() } = spanOf(ranged, Date.now());
      const variables = { namespace, monitor: tried, from: iso(from), to: iso(to) };
      return (await ask({ query: TRY, variables }, signal)).tryMonitor;
    },
    { everyMs: MINUTE, followsChanges: false },
  );
  return html`<${Card} title="When it would have fired" tools=${html`<${RangePicker} view=${ranged} without=${["all"]} />`}>
    <${Answer} answer=${answer}>
      ${(trial) => html`<${Outcome} trial=${trial} namespace=${namespace} isGrouped=${monitor.groupBy.length > 0} />`}
    <//>
  <//>`;
}
