// Alerts, each with a link to its runs and one to what sets them apart.
import { useAnswer } from "../data/answers.js";
import { askEach } from "../data/api.js";
import { linkTo } from "../data/view.js";
import { counted, decimal, duration, NONE, percent, time } from "../parts/format.js";
import { Answer, Failure, Notice } from "../parts/notices.js";
import { Card, Key, Legend, NEXT, Table } from "../parts/parts.js";
import { html } from "../preact.js";
import { againstTheRest, until, withoutTimes } from "../query/clauses.js";
import { entityNamed, STEPS } from "../query/entities.js";
import { allOf } from "../query/language.js";

const MOST_ALERTS = 50;
export const CHECKED_MS = 5000; // an alert changes with no write to the runs
export const ALERT = `monitor subject groupBy measure condition unit query selection state firedAt resolvedAt
  keys { type text } value { text number }`;

/** @type {Record<string, (value: number | null) => string>} */
export const FORMATS = { NUMBER: decimal, RATIO: percent, MILLISECONDS: duration, TIME: time };

/**
 * @param {{text: string, number: number | null} | null} value
 * @param {string} unit
 */
export const numberOf = (value, unit) => (value && unit === "TIME" ? Date.parse(value.text) : (value?.number ?? null));

/** @param {{keys: (Value | null)[]}} props */
export const Keys = ({ keys }) =>
  keys.length ? keys.map((key, index) => html`${index > 0 && ", "}<${Key} value=${key} />`) : NONE;

/**
 * The cause of a high figure is among the rows that raise it, and that of a low rate among those that it leaves out.
 * Where rows are lacking there is nothing to compare, so the charts show when they stopped.
 * @param {Json} alert
 * @returns {View}
 */
function causeOf({ subject, selection, measure, condition, unit, ...alert }) {
  const query = until(alert.query, alert.resolvedAt);
  const page = entityNamed(subject) === STEPS ? "steps" : "insights";
  const isHigh = condition.trim().startsWith(">");
  const field = unit === "MILLISECONDS" && /^(?:p[\d.]+|avg|min|max):(\w+)/i.exec(measure)?.[1];
  const within = { page, q: query, range: "all" };
  if (field) return { ...within, select: allOf(selection, `${field} ${condition}`) };
  if (selection && isHigh) return { ...within, select: selection };
  if (unit === "RATIO") return { ...within, select: `NOT (${selection})` };
  const apart = againstTheRest(query);
  return isHigh && apart.select
    ? { ...within, ...apart }
    : { page, q: allOf(withoutTimes(query), selection), range: "7d" };
}

/** @param {{alerts: Json[], showsNamespace?: boolean, isOfOne?: boolean}} props */
export const AlertTable = ({ alerts, showsNamespace, isOfOne }) => html`
  <${Table} heads=${[...(isOfOne ? [] : ["Monitor"]), "Group", "#Value when fired", "Condition", "Fired", "State", NEXT]}>
    ${alerts.map((alert) => {
      const { ns, monitor, keys, value, unit, condition, firedAt, resolvedAt } = alert;
      const rows = linkTo({
        ...entityNamed(alert.subject).list,
        ns,
        q: allOf(until(alert.query, firedAt), alert.selection),
        range: "all",
      });
      const state = resolvedAt
        ? `Resolved after ${duration(Date.parse(resolvedAt) - Date.parse(firedAt))}`
        : alert.isMuted
          ? "Firing, muted"
          : "Firing";
      return html`<tr>
        ${
          !isOfOne &&
          html`<td>
            <a href=${linkTo({ page: "monitors", ns, monitor })}>${monitor}</a>
            ${showsNamespace && html` <span class="tag">${ns}</span>`}
          </td>`
        }
        <td><${Keys} keys=${keys} /></td>
        <td class="number"><a class="figure" href=${rows}>${FORMATS[unit](numberOf(value, unit))}</a></td>
        <td class="muted">${condition}</td><td>${time(firedAt)}</td>
        <td><${Legend} colour=${resolvedAt ? "--completed" : "--failed"} label=${state} /></td>
        <td class="next"><a href=${linkTo({ ...causeOf(alert), ns })}>Why?</a></td>
      </tr>`;
    })}
  <//>`;

/** @param {PageProps & {title: string, state?: "FIRING" | "RESOLVED", monitor?: string}} props */
export function Alerts({ scope, title, state, monitor }) {
  const tests = [state && `state: ${state}`, monitor && `monitor: ${JSON.stringify(monitor)}`]
    .filter(Boolean)
    .join(" ");
  /** @param {string} namespace */
  const fieldOf = (namespace) =>
    `alerts(${namespace} ${tests} first: ${MOST_ALERTS}) { nodes { ${ALERT} } pageInfo { hasNextPage } }`;
  const answer = useAnswer(
    tests,
    async (signal) => {
      const [alerts, monitors] = await Promise.all([
        askEach(scope.namespaces, fieldOf, signal),
        askEach(scope.namespaces, (namespace) => `monitors(${namespace}) { name state mutedUntil }`, signal),
      ]);
      return {
        ...alerts,
        monitors: monitors.answers.flatMap(([ns, list]) => list.map((/** @type {Json} */ each) => ({ ...each, ns }))),
      };
    },
    { everyMs: CHECKED_MS },
  );
  /** @param {NonNullable<typeof answer.data>} data */
  function show({ answers, failures, monitors }) {
    const muted = monitors.filter(({ mutedUntil }) => Date.parse(mutedUntil) > Date.now());
    const unchecked = state === "FIRING" ? monitors.filter((each) => each.state === "UNKNOWN") : [];
    const alerts = answers
      .flatMap(([ns, { nodes }]) => nodes.map((/** @type {Json} */ alert) => ({ ...alert, ns })))
      .map((alert) => ({ ...alert, isMuted: muted.some(({ ns, name }) => ns === alert.ns && name === alert.monitor) }))
      .sort((a, b) => b.firedAt.localeCompare(a.firedAt));
    const isCut = alerts.length > MOST_ALERTS || answers.some(([, { pageInfo }]) => pageInfo.hasNextPage);
    return html`
      <${Failure} error=${failures[0]} />
      ${
        unchecked.length > 0 &&
        html`<${Notice}><b>Incomplete.</b> ${counted(unchecked.length, "monitor")} cannot be checked:
          ${unchecked.map(({ ns, name }, index) => html`${index ? ", " : " "}<a href=${linkTo({ page: "monitors", ns, monitor: name })}>${name}</a>`)}<//>`
      }
      ${
        alerts.length
          ? html`<${AlertTable} alerts=${alerts.slice(0, MOST_ALERTS)} showsNamespace=${scope.namespaces.length > 1}
            isOfOne=${Boolean(monitor)} />`
          : html`<p class="empty">${state === "FIRING" ? "No alert is firing." : "There are none."}</p>`
      }
      ${isCut && html`<footer class="muted">These are the newest ${MOST_ALERTS}.</footer>`}`;
  }
  return html`<${Card} title=${title}><${Answer} answer=${answer}>${show}<//><//>`;
}
