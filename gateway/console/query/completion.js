// What can be typed at the caret in a query.
import { aggregate, countOf, mostOf } from "../data/aggregates.js";
import { count } from "../parts/format.js";
import { RUNS, STEPS } from "./entities.js";
import { literal, subjectNamed, tokensOf } from "./language.js";

/** @typedef {{text: string, hint?: string}} Choice */
/** @typedef {{entity: Entity, subject: Subject}} Source Whose stored values can be offered. */

const MOST_VALUES = 20;
const EQUALITY = ["=", "!=", "IN (", "IS NULL", "IS NOT NULL"];
const ORDERED = [">", "<", ">=", "<=", "BETWEEN", ...EQUALITY];
const TEXTUAL = [...EQUALITY, "STARTS_WITH", "CONTAINS", "ENDS_WITH"];
/** @type {Record<string, string[]>} */
const OPERATORS = {
  KEYWORD_LIST: [...EQUALITY, "IS EMPTY", "IS NOT EMPTY"],
  INT: ORDERED,
  DOUBLE: ORDERED,
  DATETIME: ORDERED,
  KEYWORD: TEXTUAL,
  TEXT: ["MATCHES", ...TEXTUAL],
};
/** @type {Record<string, string[]>} */
const VALUES = { BOOL: ["true", "false"], DATETIME: ["now - 15m", "now - 1h", "now - 1d"] };
const JOINS = ["AND", "OR", "ORDER BY"];
/** Nearly every run has a value of its own for these, so there are no common ones to offer. */
const UNIQUE = /(Workflow|Execution|\b)Id$|BusinessKey$/;

/** @param {string[]} texts */
const plain = (texts) => ({ choices: texts.map((text) => ({ text })) });

/**
 * @param {string[]} words
 * @param {Entity} entity
 * @param {Scope} scope
 * @returns {{choices: Choice[], source?: Source}}
 */
function candidates(words, entity, scope) {
  const inHas = words.findLastIndex((_, index) => /^has step \($/i.test(words.slice(index, index + 3).join(" ")));
  const inner = words.slice(inHas + 3);
  const isInHas =
    inHas >= 0 && inner.filter((word) => word === ")").length <= inner.filter((word) => word === "(").length;
  if (isInHas) return candidates(inner, STEPS, scope);

  const subjects = entity.subjects(scope);
  const last = words.at(-1)?.toUpperCase() ?? "AND";
  const names = subjects.map(({ name, type }) => ({ text: name, hint: type.toLowerCase().replace("_", " ") }));
  if (words.some((word, index) => /^order by$/i.test(`${word} ${words[index + 1]}`))) {
    if (last === "BY" || last === ",") return { choices: names };
    return plain(last === "ASC" || last === "DESC" ? [] : ["DESC", "ASC"]);
  }
  const clause = words.slice(words.findLastIndex((word) => /^(and|or)$/i.test(word)) + 1);
  while (/^(not|\()$/i.test(clause[0])) clause.shift();
  if (!clause.length) {
    const others = plain([...entity.flags, ...(entity === RUNS ? ["HAS STEP ("] : []), "NOT"]);
    return { choices: [...names, ...others.choices] };
  }
  const subject = subjectNamed(subjects, clause[0]);
  if (!subject) return plain(entity.flags.includes(clause[0]) || clause.length > 2 ? JOINS : []);
  const statuses = { Status: entity.statuses, "Execution.Status": RUNS.statuses }[subject.name];
  if (clause.length === 1) return plain(statuses ? EQUALITY.slice(0, 3) : (OPERATORS[subject.type] ?? EQUALITY));
  if (!/^([<>=!]+|[(,]|BETWEEN|CONTAINS|MATCHES|\w+_WITH)$/.test(last))
    return plain(/^(IS|NOT|IN)$/.test(last) ? [] : JOINS);
  if (statuses) return plain(statuses.map((status) => status.toLowerCase()));
  if (subject.name.endsWith("Ms") && !subject.key) return plain(["1s", "1m", "1h"]);
  const isOffered = subject.type.startsWith("KEYWORD") && !UNIQUE.test(subject.name) && /^([=!]+|[(,])$/.test(last);
  return isOffered ? { choices: [], source: { entity, subject } } : plain(VALUES[subject.type] ?? []);
}

/** @param {string} text */
const unquoted = (text) => text.replace(/^["']|["']$/g, "");

/**
 * The choices for the word at the caret, and the part of the text that one would replace.
 * @param {string} text
 * @param {number} caret
 * @param {Entity} entity
 * @param {Scope} scope
 */
export function complete(text, caret, entity, scope) {
  const tokens = tokensOf(text);
  const current = tokens.find(({ word, start, end }) => start < caret && caret <= end && !"(),".includes(word));
  const { start, end } = current ?? { start: caret, end: caret };
  const before = tokens.filter((token) => token.end <= start).map(({ word }) => word);
  return { start, end, typed: unquoted(text.slice(start, caret)), ...candidates(before, entity, scope) };
}

/**
 * @param {Choice[]} choices
 * @param {string} typed
 */
export const matching = (choices, typed) =>
  choices.filter(({ text }) => text !== typed && unquoted(text).toLowerCase().startsWith(typed.toLowerCase()));

/**
 * The commonest stored values that start with what was typed.
 * @param {Source} source
 * @param {Scope} scope
 * @param {Span} span
 * @param {string} typed
 * @param {AbortSignal} signal
 * @returns {Promise<Choice[]>}
 */
export async function storedValues({ entity, subject }, scope, span, typed, signal) {
  const canNarrow = typed && subject.type === "KEYWORD";
  const variables = {
    where: entity.within(span),
    query: canNarrow ? `${subject.name} STARTS_WITH ${JSON.stringify(typed)}` : "",
    groupBy: [subject.selector],
    measures: [countOf()],
    orderBy: [mostOf(0)],
    first: typed && !canNarrow ? 1000 : MOST_VALUES,
  };
  const { nodes } = await aggregate(entity, scope, variables, signal);
  return nodes.flatMap(({ keys: [key], values }) =>
    key ? { text: literal(key), hint: count(values[0]?.text ?? 0) } : [],
  );
}
