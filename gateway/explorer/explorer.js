// The token stays out of GraphiQL's header editor, whose history goes to localStorage.
import { forgetToken, keepToken, readFragment, storedToken } from "./token.js";

const HOW_TO_GET_A_TOKEN = "Paste one from `runglass token --namespace NAME`.";
const DEFAULT_QUERY = `{
  namespaces {
    name
  }
  executions(first: 10) {
    nodes {
      workflowId
      workflowType
      status
      startedAt
    }
  }
}
`;

const root = ReactDOM.createRoot(document.getElementById("explorer"));
const tokenInput = document.getElementById("token");
const forgetButton = document.getElementById("forget-token");
let link;

function showStatus(text, needsToken) {
  const status = document.getElementById("token-status");
  status.textContent = text;
  status.classList.toggle("needs-token", needsToken);
}

function fetcherFor(token) {
  return async (operation, options) => {
    if (!token) return { errors: [{ message: `Queries need a token. ${HOW_TO_GET_A_TOKEN}` }] };
    const headers = new Headers(options?.headers);
    headers.set("Accept", "application/graphql-response+json, application/json");
    headers.set("Content-Type", "application/json");
    headers.set("Authorization", `Bearer ${token}`);
    const response = await fetch("graphql", { method: "POST", headers, body: JSON.stringify(operation) });
    if (response.status === 401 && token === storedToken()) {
      showStatus(`The token is invalid or has expired. ${HOW_TO_GET_A_TOKEN}`, true);
    }
    return response.json().catch(() => ({ errors: [{ message: `The server answered ${response.status}.` }] }));
  };
}

function render() {
  const token = storedToken();
  showStatus(token ? "Using a token, kept for this tab only." : `No token yet. ${HOW_TO_GET_A_TOKEN}`, !token);
  forgetButton.hidden = !token;
  root.render(
    React.createElement(GraphiQL, {
      fetcher: fetcherFor(token), // a new fetcher makes GraphiQL introspect again
      defaultQuery: DEFAULT_QUERY,
      query: link.get("query") ?? undefined,
      variables: link.get("variables") ?? undefined,
    }),
  );
}

function openLink() {
  link = readFragment();
  history.replaceState(null, "", location.pathname + location.search);
  render();
}

document.getElementById("token-form").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(tokenInput.value);
  tokenInput.value = "";
  render();
});

forgetButton.addEventListener("click", () => {
  forgetToken();
  render();
});

addEventListener("hashchange", openLink);
openLink();
