// The frame: signing in, the namespace, and which page is shown.
import { forgetToken, keepToken, storedToken } from "../graphiql/token.js";
import { useAnswer, useRetry } from "./answers.js";
import { ask, session } from "./api.js";
import { Attributes } from "./attributes.js";
import { Execution } from "./execution.js";
import { Executions } from "./executions.js";
import { Insights } from "./insights.js";
import { subjectsOf } from "./language.js";
import { Answer, Empty, submitting } from "./parts.js";
import { html, render, useEffect, useLayoutEffect, useState } from "./preact.js";
import { go, linkTo, useView } from "./view.js";

const PAGES = [
  { title: "Executions", Page: Executions },
  { name: "insights", title: "Insights", Page: Insights },
  { name: "attributes", title: "Search attributes", Page: Attributes },
  { name: "execution", Page: Execution },
];
const DEFINITIONS = `query ($namespace: String) { attributeDefinitions(namespace: $namespace) { key type } }`;

const Brand = () => html`<span class="brand">
  <svg viewBox="0 0 20 20" aria-hidden="true"><path d="M4 2h12v3l-4.5 5L16 15v3H4v-3l4.5-5L4 5z" /></svg>Runglass
</span>`;

function SignIn({ refused, onToken }) {
  const onSubmit = submitting((form) => onToken(form.elements.secret.value));
  return html`<main><form class="card sign-in" onSubmit=${onSubmit}>
    <${Brand} />
    ${refused && html`<p class="notice failure" role="alert">The token is invalid or has expired. Paste a new one to carry on.</p>`}
    <p>Paste a token. It is kept for this tab only. To make one, run <code>runglass token --namespace NAME</code></p>
    <input id="secret" type="password" aria-label="Token" placeholder="Token" autocomplete="off" required autofocus />
    <button class="primary">Sign in</button>
  </form></main>`;
}

function Namespace({ view, Page }) {
  const request = { query: DEFINITIONS, variables: { namespace: view.ns } };
  const registry = useAnswer(view.ns, async (signal) => (await ask(request, signal)).attributeDefinitions);
  useRetry(registry);
  return html`<${Answer} answer=${registry}>${(definitions) => html`<div class="stack">
    <${Page} view=${view} subjects=${subjectsOf(definitions)} onRegistryChange=${registry.reload} />
  </div>`}<//>`;
}

/** The token's default namespace. Only the server verifies a token; this is a hint. */
function preferredNamespace() {
  try {
    return JSON.parse(atob(storedToken().split(".")[1].replaceAll("-", "+").replaceAll("_", "/"))).default_namespace;
  } catch {
    return undefined;
  }
}

function Console({ view, onSignOut }) {
  const namespaces = useAnswer(null, async (signal) =>
    (await ask({ query: "{ namespaces { name } }" }, signal)).namespaces.map(({ name }) => name),
  );
  useRetry(namespaces, namespaces.data?.length === 0);
  const names = namespaces.data ?? [];
  const ns = view.ns ?? names.find((name) => name === preferredNamespace()) ?? names[0];
  const page = PAGES.find(({ name }) => name === view.page) ?? PAGES[0];
  const { q, range, from, to } = view;
  useEffect(() => {
    document.title = [page.title ?? view.workflow, ns, "Runglass"].filter(Boolean).join(" · ");
    if (ns && !view.ns) history.replaceState(null, "", linkTo({ ...view, ns })); // whoever gets the link may have another default
  }, [view, ns]);
  useEffect(() => void scrollTo(0, 0), [page, view.id]);
  const onNamespace = (event) => go({ page: page.title && page.name, ns: event.target.value, range });
  return html`
    <header class="top">
      <${Brand} />
      ${
        ns &&
        html`<select aria-label="Namespace" value=${ns} onChange=${onNamespace}>
        ${[...new Set([...names, ns])].map((name) => html`<option value=${name}>${name}</option>`)}
      </select>`
      }
      <nav>
        ${PAGES.filter(({ title }) => title).map(
          ({ name, title }) => html`
          <a href=${linkTo({ page: name, ns, q, range, from, to })}
            aria-current=${name === page.name ? "page" : null}>${title}</a>`,
        )}
        <a href="graphiql">Explorer</a>
      </nav>
      <button onClick=${onSignOut}>Sign out</button>
    </header>
    <main>
      ${
        ns
          ? html`<${Namespace} key=${ns} view=${{ ...view, ns }} Page=${page.Page} />`
          : html`<${Answer} answer=${namespaces}>
        ${() => html`<${Empty} title="Nothing is stored yet">Send events with "runglass ingest", or use a token for another namespace.<//>`}
      <//>`
      }
    </main>`;
}

function App() {
  const view = useView();
  const [{ refused }, setSession] = useState({});
  function signOut(refused) {
    forgetToken();
    setSession({ refused });
  }
  function signIn(text) {
    keepToken(text);
    setSession({});
  }
  useLayoutEffect(() => session.addEventListener("refused", () => signOut(true)), []);
  const token = storedToken();
  if (!token) return html`<${SignIn} refused=${refused} onToken=${signIn} />`;
  return html`<${Console} key=${token} view=${view} onSignOut=${() => signOut(false)} />`;
}

render(html`<${App} />`, document.body);
