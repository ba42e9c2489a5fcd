// Filters taken apart, to carry what still applies from one question to another.
import { allOf, tokensOf } from "./language.js";

const OF_TIME = /^(StartedAt|ClosedAt)\b/;
const FIXED_TIME = /\d{4}-\d\d-\d\d/;
const NEEDS_NO_WINDOW = /\b(now|IsOpen|Age|AgeMs|running|pending|waiting|scheduled)\b|\bNOT IsTerminal\b/i;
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
  return NEEDS_NO_WINDOW.test(`${moving} ${measure}`) ? moving : allOf(moving, window);
}

/**
 * The seconds that a filter such as `ClosedAt > now - 5m` looks back, or Infinity.
 * @param {string | null} [filter]
 */
export function windowOf(filter) {
  const spans = [...(filter ?? "").matchAll(/>=?\s*now\s*-\s*(\d+)([smhdw])/gi)];
  return Math.min(...spans.map(([, amount, unit]) => Number(amount) * SECONDS[unit.toLowerCase()]));
}
