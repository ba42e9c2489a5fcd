// GraphiQL. The token stays out of its header editor, whose history goes to localStorage.
import * as session from "../console/session.js";
import { borrowToken, readFragment } from "./token.js";
import { send, subscribe } from "./transport.js";

const HOW_TO_GET_A_TOKEN = "Paste one from `runglass token --namespace NAME`.";
const DEFAULT_QUERY = `{
  namespaces {
    name
  }
  executions(namespaces: ["*"], first: 10) {
    nodes {
      namespace
      workflowId
      workflowType
      status
      startedAt
    }
  }
}
`;

/** @param {string} id @returns {Json} */
const element = (id) => document.getElementById(id);
const root = ReactDOM.createRoot(element("explorer"));
let shownLink = "";

/**
 * @param {Operation} operation
 * @param {{headers?: Record<string, string>, documentAST?: {definitions: Json[]}}} [options]
 */
function run(operation, { headers, documentAST } = {}) {
  if (!session.state().signedIn)
    return Promise.resolve({ errors: [{ message: `Queries need a token. ${HOW_TO_GET_A_TOKEN}` }] });
  const chosen = documentAST?.definitions.find(
    (each) => each.operation && (!operation.operationName || each.name?.value === operation.operationName),
  );
  if (chosen?.operation !== "subscription") return send(operation, { headers });
  // A generator that waits for a message cannot be told to return, so Stop aborts its request.
  const controller = new AbortController();
  const messages = subscribe(operation, { headers, signal: controller.signal });
  const iterator = { next: () => messages.next(), return: () => controller.abort() };
  return { [Symbol.asyncIterator]: () => iterator };
}

/**
 * The address follows the editors, so that a reload or a link brings back both.
 * @param {string} name
 * @returns {(text: string) => void}
 */
const keeping = (name) => (text) => {
  const link = readFragment();
  if (String(link) !== shownLink) return; // another link is about to be shown
  if (text && text !== DEFAULT_QUERY) link.set(name, text);
  else link.delete(name);
  shownLink = String(link);
  history.replaceState(null, "", link.size ? `#${link}` : location.pathname);
};

function render() {
  const link = readFragment();
  shownLink = String(link);
  const { signedIn, canSignIn, subject, problem } = session.state();
  element("token-status").textContent = signedIn
    ? `Signed in${subject ? ` as ${subject}` : ""}.`
    : (problem ?? `No token yet. ${HOW_TO_GET_A_TOKEN}`);
  element("token-status").classList.toggle("needs-token", !signedIn);
  element("token-form").hidden = signedIn;
  element("sign-in").hidden = signedIn || !canSignIn;
  element("sign-out").hidden = !signedIn;
  root.render(
    React.createElement(GraphiQL, {
      fetcher: run.bind(null), // a new fetcher makes GraphiQL introspect again
      defaultQuery: DEFAULT_QUERY,
      // Left to itself, GraphiQL can open blank after a reload that came before its editors had loaded.
      query: link.get("query") ?? (localStorage.getItem("graphiql:query") || DEFAULT_QUERY),
      variables: link.get("variables") ?? undefined,
      onEditQuery: keeping("query"),
      onEditVariables: keeping("variables"),
    }),
  );
}

element("token-form").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  session.useToken(element("token").value);
  element("token").value = "";
});
element("sign-in").addEventListener("click", () => session.signIn());
element("sign-out").addEventListener("click", async () => {
  const atProvider = await session.signOut();
  if (atProvider) location.assign(atProvider);
});
addEventListener("hashchange", render);

readFragment();
await session.start();
if (!session.state().signedIn) borrowToken(session.useToken);
session.onChange(render);
render();
