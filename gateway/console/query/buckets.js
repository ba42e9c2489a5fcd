// Time buckets for charts. The server places them, since it knows the zone's days.
import { aggregate } from "../data/aggregates.js";
import { DAY, HOUR, MINUTE, zone } from "../parts/format.js";
import { timeTest } from "./entities.js";

/** With at most this many lines, a chart's points fit in one page. An incomplete answer has no second one. */
export const MOST_LINES = 5;
const MOST_BUCKETS = 190;

const BUCKETS = [
  { name: "MINUTE", label: "minute", ms: MINUTE, most: 90 },
  { name: "FIVE_MINUTES", label: "5 minutes", ms: 5 * MINUTE, most: 40 },
  { name: "FIFTEEN_MINUTES", label: "15 minutes", ms: 15 * MINUTE, most: 60 },

  { name: "HOUR", label: "hour", ms: HOUR, most: MOST_BUCKETS },
  { name: "DAY", label: "day", ms: DAY, most: MOST_BUCKETS },
  { name: "WEEK", label: "week", ms: 7 * DAY, most: MOST_BUCKETS },
  { name: "MONTH", label: "month", ms: 31 * DAY, most: MOST_BUCKETS },
];

/** @typedef {{from: number, to: number, isCut: boolean, bucket: (typeof BUCKETS)[number]}} Axis */

/**
 * A chart's span and bucket. Over all time it spans the data, and there is none without data.
 * @param {Entity} entity
 * @param {Scope} scope
 * @param {Span} span
 * @param {string} query
 * @param {AbortSignal} signal
 * @returns {Promise<Axis | undefined>}
 */
export async function axisOf(entity, scope, { from, to = Date.now() + 1 }, query, signal) {
  if (from === undefined) {
    const measures = ["MIN", "MAX"].map((op) => ({ op, field: entity.time.field }));
    const [least, most] = (await aggregate(entity, scope, { query, measures }, signal)).nodes[0]?.values ?? [];
    if (!least || !most) return undefined;
    to = Date.parse(most.text) + 1;
    from = Math.min(Date.parse(least.text), to - HOUR);
  }
  const length = to - from;
  const bucket = BUCKETS.find(({ ms, most }) => length <= ms * most) ?? BUCKETS[BUCKETS.length - 1];
  const earliest = to - bucket.ms * bucket.most;
  return { from: Math.max(from, earliest), to, isCut: from < earliest, bucket };
}

/**
 * The arguments of an aggregate that has a group for each bucket of an axis, and for each of `dimensions`.
 * @param {Entity} entity
 * @param {Axis} axis
 * @param {object[]} [dimensions]
 */
export const overTime = ({ time }, axis, dimensions = []) => ({
  where: { [time.member]: timeTest(axis) },
  groupBy: [{ field: time.field, bucket: axis.bucket.name, timeZone: zone(), fillGaps: true }, ...dimensions],
});

/** @param {Group} group */
export const startOf = ({ keys }) => Date.parse(keys[0]?.text ?? "");

/**
 * @param {Axis} axis
 * @param {Group[]} groups
 * @returns {Edges}
 */
export function edgesOf({ bucket, to }, groups) {
  const starts = [...new Set(groups.map(startOf))].sort((a, b) => a - b);
  return starts.length ? [...starts, Math.max(starts[starts.length - 1] + bucket.ms, to)] : [];
}
