// How the explorer and the console reach /graphql. Every failure comes back as a GraphQL error with a code.
import * as session from "../console/session.js";

/** @typedef {{data?: Json, errors?: {message: string,  extensions?: Json}[]}} Result */
/** @typedef {{signal?: AbortSignal, headers?: Record<string, string>}} Options */

/**
 * @param {string} message
 * @returns {Result}
 */
const unavailable = (message) => ({ errors: [{ message, extensions: { code: "UNAVAILABLE" } }] });

/**
 * @param {Operation} operation
 * @param {string} accept
 * @param {Options} options
 */
async function post(operation, accept, { signal, headers: more }) {
  /** @param {string | null} token */
  function postWith(token) {
    const headers = new Headers(more);
    headers.set("Accept", accept);
    headers.set("Content-Type", "application/json");
    headers.set("Authorization", `Bearer ${encodeURI(token ?? "")}`); // a header cannot hold all that can be pasted
    return fetch("graphql", { method: "POST", headers, body: JSON.stringify(operation), signal });
  }
  const token = await session.token();
  const response = await postWith(token);
  return response.status === 401 && (await session.refused(token)) ? postWith(await session.token()) : response;
}

/**
 * A proxy's own answer may be anything.
 * @param {Response} response
 * @returns {Promise<Result>}
 */
async function resultOf(response) {
  const body = await response.json().catch(() => null);
  return body?.data || body?.errors?.length ? body : unavailable(`The server answered ${response.status}.`);
}

/**
 * @param {Operation} operation
 * @param {Options} [options]
 */
export const send = (operation, options = {}) =>
  post(operation, "application/json", options).then(resultOf, () => unavailable("The server cannot be reached."));

/**
 * Yields a subscription's messages, until it ends or the signal aborts it.
 * @param {Operation} operation
 * @param {Options} options
 * @returns {AsyncGenerator<Result>}
 */
export async function* subscribe(operation, options) {
  try {
    const response = await post(operation, "text/event-stream", options);
    if (!response.ok || !response.body) return yield await resultOf(response);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let part = await reader.read(); !part.done; part = await reader.read()) {
      const lines = (unfinished + part.value).split("\n");
      unfinished = lines.pop() ?? "";
      for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
    }
  } catch {
    if (!options.signal?.aborted) yield unavailable("The server cannot be reached.");
  }
}
