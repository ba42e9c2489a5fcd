// Loads a page of ranked groups, and their figures over time.
import { aggregate, aggregateOf, countOf, mostOf } from "../data/aggregates.js";
import { ask } from "../data/api.js";
import { cursorsOf, nowOf } from "../parts/pager.js";
import { axisOf, edgesOf, MOST_LINES, overTime, startOf } from "../query/buckets.js";
import { allOf, equals, split } from "../query/language.js";
import { spanOf } from "../query/range.js";
import { numbersIn, percentileIn, RATE } from "./figures.js";

export const PAGE_SIZE = 25;

/** @typedef {PageProps & {entity: Entity, by?: Subject, figures: import("./figures.js").Figure[]}} Question */
/** @typedef {{key: Value | null, condition: string}} Row */
/** @typedef {Awaited<ReturnType<typeof loadRanking>>} Ranking */
/** @typedef {NonNullable<Awaited<ReturnType<typeof loadTrends>>>} Trends */

/** @param {Question} question */
export const rankOf = ({ view, figures }) => figures.find(({ name }) => name === view.rank) ?? figures[0];

/**
 * @param {Subject | undefined} by
 * @param {Group[]} groups
 * @returns {Row[]}
 */
function rowsOf(by, groups) {
  if (!by) return [{ key: null, condition: "" }];
  return groups.map(({ keys: [key] }) => ({
    key,
    condition: key || by.type !== "KEYWORD_LIST" ? equals(by.name, key) : `${by.name} IS EMPTY`,
  }));
}

/**
 * Measures only some groups, and gives the answer's groups for each of them.
 * @param {Question} question
 * @param {Row[]} rows
 * @param {{where: object, groupBy?: object[]}} part
 * @param {AbortSignal} signal
 */
async function measureRows({ entity, scope, view, by, figures }, rows, { where, groupBy = [] }, signal) {
  /** @param {Row[]} some @param {object[]} more */
  const variablesOf = (some, more) => ({
    where,
    query: allOf(split(view.q).filter, some.map(({ condition }) => condition).join(" OR ")),
    groupBy: [...groupBy, ...more],
    measures: figures.map(({ measure }) => measure),
  });
  // Grouping by a list would also bring every other member that these runs hold.
  const isApart = !by || by.type === "KEYWORD_LIST";
  const requests = isApart ? rows.map((row) => variablesOf([row], [])) : [variablesOf(rows, [by.selector])];
  const answers = await Promise.all(requests.map((variables) => aggregate(entity, scope, variables, signal)));
  const groups = rows.map(({ key }, index) =>
    isApart ? answers[index].nodes : answers[0].nodes.filter(({ keys }) => keys.at(-1)?.text === key?.text),
  );
  return { answers, groups, operation: aggregateOf(entity, scope, requests[0]) };
}

/**
 * @template {Span} T
 * @param {T} span
 * @param {number} now
 */
function periodBefore(span, now) {
  const [from, to] = [span.from ?? now, span.to ?? now];
  return { ...span, from: 2 * from - to, to: from };
}

/**
 * @param {Question} question
 * @param {AbortSignal} signal
 */
export async function loadRanking(question, signal) {
  const { entity, scope, view, by, figures } = question;
  const now = nowOf(view);
  const span = spanOf(view, now);
  const where = entity.within(span);
  const rank = rankOf(question);
  const isByRate = Boolean(by) && rank.name === "rate";
  /** @param {object[]} measures @param {number} place */
  const rankedBy = (measures, place) =>
    aggregateOf(entity, scope, {
      where: isByRate ? { ...where, ...entity.ended } : where,
      query: split(view.q).filter,
      groupBy: by ? [by.selector] : [],
      measures,
      having: by && Number(view.least) > 1 ? [{ measure: 0, int: { gte: Math.floor(Number(view.least)) } }] : [],
      orderBy: [{ measure: place, direction: view.order === "asc" ? "ASC" : "DESC" }, ...(place ? [mostOf(0)] : [])],
      first: PAGE_SIZE,
    });
  const whole = rankedBy(
    figures.map(({ measure }) => measure),
    figures.indexOf(rank),
  );
  // The groups are ranked first and measured afterwards in two cases. The rate leaves out what is still open, and the
  // other figures do not. An attribute may have thousands of values, whose percentiles are not all needed.
  const isRankedFirst = isByRate || (by?.key !== undefined && by.type !== "KEYWORD_LIST");
  const ranking = isRankedFirst ? rankedBy([countOf(), isByRate ? RATE : rank.measure], 1) : whole;
  const operation = isByRate ? ranking : whole;
  /** @type {Connection<Group>} */
  const page = (await ask({ ...ranking, variables: { ...ranking.variables, after: cursorsOf(view).at(-1) } }, signal))
    .groups;
  const rows = rowsOf(by, page.nodes);
  /** @param {object} where */
  const again = (where) => (rows.length ? measureRows(question, rows, { where }, signal) : undefined);
  const [rest, before] = await Promise.all([
    isRankedFirst ? again(where) : undefined,
    view.previous && span.from !== undefined ? again(entity.within(periodBefore(span, now))) : undefined,
  ]);
  return {
    question,
    now,
    span,
    operation,
    page,
    others: [...(rest?.answers ?? []), ...(before?.answers ?? [])],
    rows: rows.map((row, index) => ({
      ...row,
      colour: index < MOST_LINES ? `--series-${index}` : undefined,
      numbers: numbersIn(
        figures,
        rest ? rest.groups[index][0] : page.nodes.find(({ keys }) => keys[0]?.text === row.key?.text),
      ),
      before: before && numbersIn(figures, before.groups[index][0]),
    })),
  };
}

/**
 * @param {Question} asked
 * @param {Row[]} rows
 * @param {AbortSignal} signal
 */
export async function loadTrends(asked, rows, signal) {
  const { entity, scope, view, by } = asked;
  // With a line for each group, only one percentile of duration is drawn.
  const figures = asked.figures.filter(
    ({ name, field }) => !by || field !== "DurationMs" || name === `p${percentileIn(view)}`,
  );
  const question = { ...asked, figures };
  const span = spanOf(view, Date.now());
  const axis = await axisOf(entity, scope, span, split(view.q).filter, signal);
  if (!axis || !rows.length) return null;
  const earlier = periodBefore(axis, axis.to);
  const [current, before] = await Promise.all([
    measureRows(question, rows, overTime(entity, axis), signal),
    view.previous && span.from !== undefined
      ? measureRows(question, rows, overTime(entity, earlier), signal)
      : undefined,
  ]);
  const edges = edgesOf(axis, current.groups.flat());
  /**
   * Each bucket takes the group that starts nearest to it, once that is moved on by `shift`.
   * @param {Group[]} groups
   * @param {number} shift
   */
  const inBuckets = (groups, shift) =>
    edges.slice(1).map((end, index) => {
      const reach = shift ? (end - edges[index]) / 2 : 0;
      return numbersIn(
        figures,
        groups.find((group) => Math.abs(startOf(group) + shift - edges[index]) <= reach),
      );
    });
  return {
    question,
    span,
    axis,
    edges,
    operation: current.operation,
    answers: [...current.answers, ...(before?.answers ?? [])],
    lines: rows.map((row, index) => ({
      ...row,
      colour: `--series-${index}`,
      points: inBuckets(current.groups[index], 0),
      before: before && inBuckets(before.groups[index], axis.from - earlier.from),
    })),
  };
}
