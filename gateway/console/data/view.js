// The whole of a view is in the URL's fragment, so that a link shares it and Back undoes a step.
import { readFragment } from "../../graphiql/token.js";
import { createStore } from "./store.js";

/** An address with no page is the list of executions if it has one of these, and otherwise the overview. */
const OF_THE_LIST = ["q", "status", "columns", "range", "from"];

/** @returns {View} */
function read() {
  const view = Object.fromEntries(readFragment());
  return { page: OF_THE_LIST.some((name) => name in view) ? "executions" : "overview", ...view };
}

export const address = createStore(read());
export const readAddress = () => address.set(read());
addEventListener("hashchange", readAddress);

/** @param {View} view */
export const fragmentOf = (view) =>
  String(new URLSearchParams(Object.entries(view).flatMap(([name, value]) => (value ? [[name, value]] : []))));

/**
 * Every link keeps the chosen time zone.
 * @param {View} view
 */
export const linkTo = (view) => `#${fragmentOf("tz" in view ? view : { ...view, tz: address.get().tz })}`;

/** @param {View} view */
export function go(view) {
  location.hash = linkTo(view);
}

/**
 * Changes the address without adding to the history.
 * @param {View} view
 */
export function replace(view) {
  history.replaceState(history.state, "", linkTo(view));
  readAddress();
}

/**
 * A changed view starts from its first page, since a cursor belongs to its filter and order.
 * @param {View} view
 * @param {View} changes
 * @returns {View}
 */
export const refined = (view, changes) => ({ ...view, after: undefined, at: undefined, ...changes });

/**
 * Without an execution's id, the link is to the workflow's latest run.
 * @param {RunKey} run
 */
export const runLink = ({ namespace, workflowId, executionId }) =>
  linkTo({ page: "execution", ns: namespace, workflow: workflowId, id: executionId ?? undefined });
