// What the console knows of the query language. The server is the judge of a query.
import { ALIASES, FIELDS, FLAGS } from "../fields.js";

const TOKEN =
  /'(?:[^'\\]|\\.|'')*'?|"(?:[^"\\]|\\.|"")*"?|(?:Execution\.)?`(?:[^`]|``)*`?|[<>=!]+|[\p{L}\p{N}_.:+-]+|\S/gsu;
const SYNTAX =
  /(^|[\s(])((and|or|not|is|between|contains|matches|\w+_with)[\s(]|in\s*\(|has\s+(step|event)|order\s+by)|[<>`]|=[^=]/i;

/** @param {string} text */
export const tokensOf = (text) =>
  [...text.matchAll(TOKEN)].map(({ 0: word, index }) => ({ word, start: index, end: index + word.length }));

/**
 * An attribute's name in a query.
 * @param {string} key
 */
export function nameOf(key) {
  const isBare = /^[A-Za-z_]\w*(\.\w+)*$/.test(key) && !/^((and|or|not)$|Execution\.)/i.test(key);
  const isTaken = Object.hasOwn(FIELDS, key) || FLAGS.includes(key);
  return isBare && !isTaken ? key : `\`${key.replaceAll("`", "``")}\``;
}

/**
 * The field or attribute that a name means, by any of its spellings.
 * @param {Subject[]} subjects
 * @param {string} [name]
 */
export const subjectNamed = (subjects, name = "") =>
  subjects.find((each) => each.name === name) ??
  subjects.find(({ key }) => key !== undefined && `\`${key}\`` === name) ??
  subjects.find((each) => each.name === `${name}Ms` && each.member) ??
  subjects.find(({ member }) => member && member === ALIASES[name.replaceAll("`", "")]);

/** @param {{type?: string, text: string}} value */
export function literal({ type = "", text }) {
  const isPlain = /^[A-Za-z][\w.-]*$/.test(text) && !/^(and|or|not|now|null)\b/i.test(text);
  return isPlain || ["INT", "DOUBLE", "BOOL"].includes(type) ? text : JSON.stringify(text);
}

/**
 * The condition that `name` has a value, or has none. On Temporal's Text, a single `=` would match any one word.
 * @param {string} name
 * @param {{type?: string, text: string} | null} value
 */
export const equals = (name, value) =>
  value ? `${name} ${value.type === "TEXT" ? "==" : "="} ${literal(value)}` : `${name} IS NULL`;

/** @param {...(string | undefined | false)} conditions */
export function allOf(...conditions) {
  const given = conditions.flatMap((each) => (each ? each.trim() || [] : []));
  /** @param {string} text */
  function hasLooseOr(text) {
    let depth = 0;
    return tokensOf(text).some(({ word }) => {
      depth += Number(word === "(") - Number(word === ")");
      return depth === 0 && /^or$/i.test(word);
    });
  }
  return given.map((text) => (given.length > 1 && hasLooseOr(text) ? `(${text})` : text)).join(" AND ");
}

/** A query's filter, and the first step of its ORDER BY. */
export function split(text = "") {
  const tokens = tokensOf(text);
  const at = tokens.findIndex(({ word }, index) => /^order by$/i.test(`${word} ${tokens[index + 1]?.word}`));
  if (at < 0) return { filter: text };
  const [sortedBy, direction] = tokens.slice(at + 2).map(({ word }) => word);
  return { filter: text.slice(0, tokens[at].start), sortedBy, isDescending: /^desc$/i.test(direction) };
}

/**
 * The names that a filter tests. The conditions inside HAS are another entity's, so HAS stands for them.
 * @param {string} filter
 */
export function namesIn(filter) {
  let [expectsName, isInBetween, depthInHas] = [true, false, 0];
  return tokensOf(filter).filter(({ word }, index, tokens) => {
    if (depthInHas || (word === "(" && /^has$/i.test(tokens[index - 2]?.word))) {
      depthInHas += Number(word === "(") - Number(word === ")");
    } else if (expectsName) {
      expectsName = /^(not|\()$/i.test(word);
      return !expectsName;
    } else if (/^(and|or|between)$/i.test(word)) {
      expectsName = !isInBetween && !/^between$/i.test(word);
      isInBetween = /^between$/i.test(word);
    }
    return false;
  });
}

/**
 * A filter of runs, as a filter of their steps.
 * @param {string} filter
 */
export const forSteps = (filter) =>
  namesIn(filter).reduceRight(
    (text, { word, start }) => (/^has$/i.test(word) ? text : `${text.slice(0, start)}Execution.${text.slice(start)}`),
    filter,
  );

/**
 * Whether a text cannot be a query, and so is taken for an id.
 * @param {string} text
 * @param {Entity} entity
 * @param {Subject[]} subjects
 */
export function isId(text, entity, subjects) {
  const first = tokensOf(text).find(({ word }) => word !== "(")?.word ?? "";
  const isName =
    subjectNamed(subjects, first) || entity.flags.some((flag) => flag.toLowerCase() === first.toLowerCase());
  return Boolean(text) && !isName && !SYNTAX.test(text);
}

/**
 * The filter that finds a workflow's or a run's id.
 * @param {string} text
 * @param {Entity} entity
 */
export function withId(text, entity) {
  const id = { text: text.replace(/^(["'])(.*)\1$/, "$2") };
  const filter = `${equals("WorkflowId", id)} OR ${equals("Id", id)}`;
  return entity.name === "STEPS" ? forSteps(filter) : filter;
}

/**
 * How a query is sorted by a name, and the query that a click on that column's heading makes.
 * @param {string} name
 * @param {string | undefined} text
 * @param {Subject[]} subjects
 * @param {string} [byDefault] The name that sorts a query with no order, descending.
 */
export function sortingBy(name, text, subjects, byDefault) {
  const { filter, sortedBy = byDefault, isDescending = true } = split(text);
  const isSorted = subjectNamed(subjects, sortedBy)?.name === name;
  const q = `${filter.trim()} ORDER BY ${name} ${isSorted && isDescending ? "ASC" : "DESC"}`.trim();
  return { q, order: isSorted ? (isDescending ? "descending" : "ascending") : null };
}
