// Requests to /graphql. Each is a {query, variables} object, which the explorer can open too.
import { send } from "../../graphiql/transport.js";

export const SHARDS = "complete shards { backend epoch problem }";
export const FRESHNESS = `freshness { ${SHARDS} sources { name phase lagMs isFollowed isFailing } }`;
export const PAGE = `pageInfo { hasNextPage endCursor }
    degraded { key staleCount unparseableCount }
    ${FRESHNESS}`;

/**
 * Gives the fields that could be answered, and the failures of the others.
 * @param {Operation} operation
 * @param {AbortSignal} [signal]
 * @returns {Promise<{data: Json, failures: Failure[]}>}
 */
export async function askInPart(operation, signal) {
  const { data, errors = [] } = await send(operation, { signal });
  const failures = errors.map(({ message, extensions }) => Object.assign(new Error(message), extensions));
  if (!data) throw failures[0];
  return { data, failures };
}

/**
 * @param {Operation} operation
 * @param {AbortSignal} [signal]
 */
export async function ask(operation, signal) {
  const { data, failures } = await askInPart(operation, signal);
  if (failures.length) throw failures[0];
  return data;
}

/**
 * Asks a root field that takes one namespace, of several. It fails only if none answers.
 * @param {string[]} namespaces
 * @param {(argument: string) => string} fieldOf
 * @param {AbortSignal} [signal]
 * @returns {Promise<{answers: [string, Json][], failures: Failure[]}>}
 */
export async function askEach(namespaces, fieldOf, signal) {
  const fields = namespaces.map((name, index) => `n${index}: ${fieldOf(`namespace: ${JSON.stringify(name)}`)}`);
  const { data, failures } = await askInPart({ query: `{ ${fields.join("\n")} }` }, signal);
  /** @type {[string, Json][]} */
  const answers = namespaces.flatMap((name, index) => (data[`n${index}`] ? [[name, data[`n${index}`]]] : []));
  if (failures.length && !answers.length) throw failures[0];
  return { answers, failures };
}

/**
 * Follows the cursors of the root field `name` for up to `most` nodes. Gives the last page, with them all.
 * @param {Operation} operation
 * @param {string} name
 * @param {number} most
 * @returns {Promise<Connection<Json>>}
 */
export async function askPages(operation, name, most) {
  const nodes = [];
  for (let after = null; ; ) {
    /** @type {Connection<Json>} */
    const page = (await ask({ ...operation, variables: { ...operation.variables, after } }))[name];
    nodes.push(...page.nodes);
    after = page.pageInfo.hasNextPage && page.pageInfo.endCursor;
    if (!after || nodes.length >= most) return { ...page, nodes };
  }
}

/** @param {Operation} operation */
export const explorerLink = ({ query, variables = {} }) =>
  `graphiql#${new URLSearchParams({ query, variables: JSON.stringify(variables, null, 2) })}`;
