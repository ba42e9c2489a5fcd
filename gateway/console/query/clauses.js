// Filters taken apart, to carry what still applies from one question to another.
import { allOf, tokensOf } from "./language.js";

const OF_TIME = /^(StartedAt|StartTime|ClosedAt|CloseTime)\b/;
const FIXED_TIME = /\d{4}-\d\d-\d\d/;
const SINCE = /^(\S+?)\s*>=?\s*["']?\d{4}-\d\d-\d\d/;
const AGAINST_NOW = /([<>]=?|\bBETWEEN)\s*["']?now\b|^Age(Ms)?\b/i;
const STILL_OPEN =
  /^(IsOpen|NOT IsTerminal|(Execution)?Status\s*(=|IN\b)(\W+(running|pending|waiting|scheduled)\b)+\W*)$/i;
/** @type {Record<string, number>} */
const SECONDS = { s: 1, m: 60, h: 3600, d: 86400, w: 604800 };

/**
 * The conditions that a filter joins with AND.
 * @param {string} filter
 */
function clausesOf(filter) {
  const clauses = [];
  let [start, depth, isInBetween] = [0, 0, false];
  for (const token of tokensOf(filter)) {
    depth += Number(token.word === "(") - Number(token.word === ")");
    const word = depth ? "" : token.word.toUpperCase();
    if (word === "OR") return [filter.trim()];
    if (word === "AND" && !isInBetween) {
      clauses.push(filter.slice(start, token.start));
      start = token.end;
    }
    if (word === "AND" || word === "BETWEEN") isInBetween = word === "BETWEEN";
  }
  return [...clauses, filter.slice(start)].map((clause) => clause.trim());
}

/** @param {string} filter */
export const withoutTimes = (filter) => allOf(...clausesOf(filter).filter((clause) => !OF_TIME.test(clause)));

/**
 * Selects what a filter matches, among all others of the same period. Against all time, anything new would pass for a cause.
 * @param {string} filter
 * @param {string} [selection]
 */
export const againstTheRest = (filter, selection) => ({
  q: allOf(...clausesOf(filter).filter((clause) => OF_TIME.test(clause))),
  select: allOf(withoutTimes(filter), selection),
});

/**
 * A monitor's filter moves with the clock. It gets a window unless it has one, or is about what is still open.
 * @param {string} filter
 * @param {string} measure
 * @param {string} window
 */
export function forMonitor(filter, measure, window) {
  const moving = allOf(...clausesOf(filter).filter((clause) => !(OF_TIME.test(clause) && FIXED_TIME.test(clause))));
  const [figure, counted = ""] = measure.split(/ where (.*)/s);
  const clauses = [...clausesOf(moving), ...clausesOf(counted)];
  const isOfNow = /:Age/.test(figure) || clauses.some((clause) => AGAINST_NOW.test(clause) || STILL_OPEN.test(clause));
  return isOfNow ? moving : allOf(moving, window);
}

/**
 * Ends each of a filter's spans of time, so that what happened afterwards stays out.
 * @param {string} filter
 * @param {string | null} end
 */
export function until(filter, end) {
  const names = end ? clausesOf(filter).flatMap((clause) => SINCE.exec(clause)?.[1] ?? []) : [];
  return allOf(filter, ...names.map((name) => `${name} <= "${end}"`));
}

/**
 * The seconds that a filter such as `ClosedAt > now - 5m` looks back, or Infinity.
 * @param {string | null} [filter]
 */
export function windowOf(filter) {
  const spans = [...(filter ?? "").matchAll(/>=?\s*now\s*-\s*(\d+)([smhdw])/gi)];
  return Math.min(...spans.map(([, amount, unit]) => Number(amount) * SECONDS[unit.toLowerCase()]));
}
