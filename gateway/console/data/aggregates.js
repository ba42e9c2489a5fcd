// Aggregates of runs or steps.
import { ask, PAGE } from "./api.js";

/**
 * @param {Entity} entity
 * @param {Scope} scope
 * @param {Record<string, Json>} variables
 * @returns {Operation}
 */
export const aggregateOf = ({ root, typePrefix }, { namespaces }, variables) => ({
  query: `query (
  $namespaces: [String!], $where: ${typePrefix}Filter, $query: String, $groupBy: [${typePrefix}Dimension!]
  $measures: [${typePrefix}Measure!]!, $having: [Having!], $orderBy: [GroupOrder!], $first: Int, $after: String
) {
  groups: ${root}(
    namespaces: $namespaces, where: $where, query: $query, groupBy: $groupBy, measures: $measures
    having: $having, orderBy: $orderBy, first: $first, after: $after
  ) {
    nodes { keys { type text } values { number text } }
    ${PAGE}
  }
}`,
  variables: { namespaces, first: 1000, ...variables },
});

/**
 * @param {Entity} entity
 * @param {Scope} scope
 * @param {Record<string, Json>} variables
 * @param {AbortSignal} [signal]
 * @returns {Promise<Connection<Group>>}
 */
export const aggregate = async (entity, scope, variables, signal) =>
  (await ask(aggregateOf(entity, scope, variables), signal)).groups;

/**
 * As `aggregate`, with the namespace as each group's first key. One namespace needs no such dimension, which for steps
 * would join every one to its run.
 * @type {typeof aggregate}
 */
export async function aggregateByNamespace(entity, scope, { groupBy, ...variables }, signal) {
  const dimension = { [entity.name === "STEPS" ? "executionField" : "field"]: "NAMESPACE" };
  if (scope.namespaces.length > 1)
    return aggregate(entity, scope, { ...variables, groupBy: [dimension, ...groupBy] }, signal);
  const page = await aggregate(entity, scope, { ...variables, groupBy }, signal);
  const key = { type: "KEYWORD", text: scope.namespaces[0] };
  return { ...page, nodes: page.nodes.map((group) => ({ ...group, keys: [key, ...group.keys] })) };
}

/** @param {Group} group */
export const numbersOf = (group) => group.values.map((value) => value?.number ?? null);

/** @param {object} [where] */
export const countOf = (where) => ({ op: "COUNT", where });

/**
 * @param {number} percentile
 * @param {string} field
 * @param {object} [where]
 */
export const percentileOf = (percentile, field, where) => ({ op: "PERCENTILE", percentile, field, where });

/** @param {number} measure */
export const mostOf = (measure) => ({ measure, direction: "DESC" });
