// A monitor tried against the past.
import { useAnswer } from "../data/answers.js";
import { ask } from "../data/api.js";
import { Chart } from "../parts/chart.js";
import { counted, duration, iso, MINUTE, SECOND } from "../parts/format.js";
import { Answer, Notice } from "../parts/notices.js";
import { Card } from "../parts/parts.js";
import { html } from "../preact.js";
import { windowOf } from "../query/clauses.js";
import { RangePicker, rangeOf, spanOf } from "../query/range.js";
import { ALERT, AlertTable, FORMATS, numberOf } from "./alerts.js";

const [LEAST_POINTS, MOST_POINTS] = [49, 500];
const TRY = `query ($namespace: String, $monitor: MonitorInput!, $from: DateTime, $to: DateTime, $points: Int) {
  tryMonitor(namespace: $namespace, monitor: $monitor, from: $from, to: $to, points: $points) {
    unit stepSeconds hasMoreAlerts
    threshold { text number }
    points { at groups { count value { text number } } }
    alerts { ${ALERT} }
  }
}`;

/** @param {{trial: Json, namespace: string, monitor: Json}} props */
function Outcome({ trial, namespace, monitor }) {
  const { unit, threshold, stepSeconds, hasMoreAlerts } = trial;
  /** @type {{points: Json[], alerts: Json[]}} */
  const { points, alerts } = trial;
  const starts = points.map(({ at }) => Date.parse(at));
  const isLargeEnough = (/** @type {Json} */ { count }) => Number(count) >= monitor.minCount;
  const series = [
    {
      label: monitor.groupBy.length ? "Worst group" : "Value",
      colour: "--series-0",
      values: points.map(({ groups }) => numberOf(groups.find(isLargeEnough)?.value ?? null, unit)),
    },
    { label: "Limit", colour: "--failed", values: points.map(() => numberOf(threshold, unit)), isDashed: true },
  ];
  const bands = alerts.map(({ firedAt, resolvedAt }) => ({
    from: Date.parse(firedAt),
    to: resolvedAt ? Date.parse(resolvedAt) : undefined,
  }));
  const window = windowOf(monitor.query);
  return html`
    ${
      stepSeconds > Math.max(window, monitor.everySeconds) &&
      html`<${Notice}><b>Incomplete.</b> Each check sees only ${duration(window * SECOND)}, so a burst between two is missed. Choose a shorter time range.<//>`
    }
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
      const now = Date.now();
      const { from = 0, to = now } = spanOf(ranged, now);
      // Checks that are further apart than the window would miss what happens between them.
      const needed = Math.ceil((to - from) / SECOND / windowOf(monitor.query)) + 1;
      const points = Math.min(Math.max(needed, LEAST_POINTS), MOST_POINTS);
      const variables = { namespace, monitor: tried, points, from: iso(from), to: iso(to) };
      return (await ask({ query: TRY, variables }, signal)).tryMonitor;
    },
    { everyMs: MINUTE, followsChanges: false },
  );
  return html`<${Card} title="When it would have fired" tools=${html`<${RangePicker} view=${ranged} without=${["all"]} />`}>
    <${Answer} answer=${answer}>
      ${(trial) => html`<${Outcome} trial=${trial} namespace=${namespace} monitor=${monitor} />`}
    <//>
  <//>`;
}
