// The token stays out of GraphiQL's header editor, whose history goes to localStorage.
const TOKEN_KEY = "runglass:token";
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
let linkedQuery;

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
    if (response.status === 401 && token === sessionStorage.getItem(TOKEN_KEY)) {
      showStatus(`The token is invalid or has expired. ${HOW_TO_GET_A_TOKEN}`, true);
    }
    return response.json().catch(() => ({ errors: [{ message: `The server answered ${response.status}.` }] }));
  };
}

function render() {
  const token = sessionStorage.getItem(TOKEN_KEY);
  showStatus(token ? "Using a token, kept for this tab only." : `No token yet. ${HOW_TO_GET_A_TOKEN}`, !token);
  forgetButton.hidden = !token;
  root.render(
    React.createElement(GraphiQL, {
      fetcher: fetcherFor(token), // a new fetcher makes GraphiQL introspect again
      defaultQuery: DEFAULT_QUERY,
      query: linkedQuery,
    }),
  );
}

// A fragment never reaches the server or its logs.
function openLink() {
  const link = new URLSearchParams(location.hash.slice(1));
  if (link.get("token")) sessionStorage.setItem(TOKEN_KEY, link.get("token"));
  linkedQuery = link.get("query") ?? undefined;
  history.replaceState(null, "", location.pathname + location.search);
  render();
}

document.getElementById("token-form").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(TOKEN_KEY, tokenInput.value.trim().replace(/^Bearer\s+/i, ""));
  tokenInput.value = "";
  render();
});

forgetButton.addEventListener("click", () => {
  sessionStorage.removeItem(TOKEN_KEY);
  render();
});

addEventListener("hashchange", openLink);
openLink();
