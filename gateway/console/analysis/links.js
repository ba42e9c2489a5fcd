// Where a figure leads.
import { refined } from "../data/view.js";
import { forMonitor } from "../query/clauses.js";
import { HAS_FAILED, RUNS } from "../query/entities.js";
import { allOf, split } from "../query/language.js";
import { rangeOf } from "../query/range.js";

/**
 * The list of the runs or steps behind a group's figure. For a duration, the longest come first.
 * @param {import("./groups.js").Question} question
 * @param {string | undefined} condition
 * @param {import("./figures.js").Figure} [figure]
 * @returns {View}
 */
export function listBehind({ entity, view }, condition, figure) {
  const filter = allOf(split(view.q).filter, condition, figure?.only);
  const q = figure?.field ? `${filter} ORDER BY ${figure.field} DESC`.trim() : filter;
  return { ...entity.list, ns: view.ns, q, ...rangeOf(view) };
}

/**
 * Compares a group's failures with the rest of that group, or its own traits would pass for causes. If all of it has
 * failed, there are only the other groups to compare it with.
 * @param {View} view
 * @param {string} condition
 * @param {import("./figures.js").Numbers} numbers
 * @returns {View}
 */
export function causeOf(view, condition, { count, failures }) {
  if (failures === count || !condition) return { ...view, select: allOf(condition, HAS_FAILED) };
  return refined(view, { ...rangeOf(view), q: allOf(split(view.q).filter, condition), select: HAS_FAILED });
}

/**
 * A new monitor of a chart's figure.
 * @param {PageProps & {entity: Entity, by?: Subject}} question
 * @param {string} measure
 * @returns {View}
 */
export function monitorOf({ entity, view, by }, measure) {
  const window = `${entity === RUNS && measure === "count" ? "StartedAt" : "ClosedAt"} > now - 1h`;
  const q = forMonitor(split(view.q).filter, measure, window);
  return { page: "monitors", show: "form", ns: view.ns, subject: entity.name, q, by: by?.name, measure };
}
