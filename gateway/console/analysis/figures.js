// The figures that Insights and Steps show for a group, and the measures behind them.
import { countOf, numbersOf, percentileOf } from "../data/aggregates.js";
import { count, duration, percent, shareOf } from "../parts/format.js";
import { FAILED, HAS_FAILED, STEPS } from "../query/entities.js";

/**
 * @typedef {object} Figure
 * @property {string} name Its name in the address.
 * @property {string} label
 * @property {object} measure
 * @property {(value: number | null) => string} format
 * @property {string} [only] The filter that leaves what it counts.
 * @property {string} [field] The name of the duration that it measures.
 * @property {string} monitored The measure of a monitor that watches it.
 */
/** @typedef {Record<string, number | null>} Numbers By the figures' names. */

/** @param {View} view */
export function percentileIn({ p }) {
  return Number(p) > 0 && Number(p) <= 100 ? Number(p) : 95;
}

/**
 * @param {Entity} entity
 * @param {View} view
 * @returns {Figure[]}
 */
export function figuresOf(entity, view) {
  const chosen = percentileIn(view);
  const percentiles = [...new Set([50, 95, entity === STEPS ? 95 : 99, chosen])].sort((a, b) => a - b);
  /** @type {Figure[]} */
  const ofSteps = [
    {
      name: "retried",
      label: "Retried",
      measure: countOf({ attempt: { gt: 1 } }),
      format: count,
      only: "Attempt > 1",
      monitored: "count where Attempt > 1",
    },
    {
      name: "wait",
      label: `Queue wait p${chosen}`,
      measure: percentileOf(chosen, "WAIT_MS"),
      format: duration,
      field: "WaitMs",
      monitored: `p${chosen}:WaitMs`,
    },
  ];
  return [
    {
      name: "count",
      label: entity === STEPS ? "Steps" : "Runs",
      measure: countOf(),
      format: count,
      monitored: "count",
    },
    {
      name: "failures",
      label: "Failures",
      measure: countOf(FAILED),
      format: count,
      only: HAS_FAILED,
      monitored: `count where ${HAS_FAILED}`,
    },
    // Its measure is the divisor.
    {
      name: "rate",
      label: "Failure rate",
      measure: countOf(entity.ended),
      format: percent,
      only: HAS_FAILED,
      monitored: `ratio where ${HAS_FAILED}`,
    },
    ...(entity === STEPS ? ofSteps : []),
    ...percentiles.map((p) => ({
      name: `p${p}`,
      label: `Duration p${p}`,
      measure: percentileOf(p, "DURATION_MS"),
      format: duration,
      field: "DurationMs",
      monitored: `p${p}:DurationMs`,
    })),
  ];
}

/**
 * @param {Figure[]} figures
 * @param {Group} [group]
 * @returns {Numbers}
 */
export function numbersIn(figures, group) {
  const values = group ? numbersOf(group) : [];
  const numbers = Object.fromEntries(figures.map(({ name }, index) => [name, values[index] ?? null]));
  const [count, ended] = [numbers.count ?? 0, numbers.rate];
  return { ...numbers, count, open: count - (ended ?? 0), rate: shareOf(numbers.failures, ended) };
}

/** Among those that have ended, this ranks groups by their failure rate. */
export const RATE = { op: "RATIO", where: FAILED };
