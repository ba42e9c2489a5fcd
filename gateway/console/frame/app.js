// The console's entry: signing in, the namespaces, and which page is shown.
import { borrowToken } from "../../graphiql/token.js";
import { useAnswer } from "../data/answers.js";
import { ask } from "../data/api.js";
import { address, readAddress, replace } from "../data/view.js";
import { zone } from "../parts/format.js";
import { NothingStored } from "../parts/no-matches.js";
import { Answer, Notice } from "../parts/notices.js";
import { html, render, useEffect } from "../preact.js";
import * as session from "../session.js";
import { Header } from "./header.js";
import { InScope, MOST_NAMESPACES, NoNamespace, namespacesIn } from "./namespaces.js";
import { pageOf } from "./pages.js";
import { useScrolling } from "./scrolling.js";
import { SignIn } from "./sign-in.js";

/**
 * The overview starts with every namespace, and the other pages with the token's default.
 * @param {View} view
 * @param {string[]} granted
 */
function defaultNamespace(view, granted) {
  if (pageOf(view).name === "overview" && granted.length > 1) return "*";
  return granted.find((name) => name === session.state().defaultNamespace) ?? granted[0];
}

function Console() {
  const given = address.useValue();
  const listed = useAnswer(
    null,
    async (signal) =>
      (await ask({ query: "{ namespaces { name } }" }, signal)).namespaces.map((/** @type {Json} */ { name }) => name),
    { everyMs: 5000, followsChanges: false, isFigure: false },
  );
  /** @type {string[]} */
  const granted = listed.data ?? [];
  const ns = given.ns ?? defaultNamespace(given, granted);
  /** @type {View} */
  const view = { ...given, ns };
  const matched = ns ? namespacesIn(ns, granted) : [];
  const namespaces = matched.slice(0, MOST_NAMESPACES);
  const { name, title, Page } = pageOf(view);

  useScrolling(JSON.stringify([name, given.workflow, given.id, given.show, given.monitor]));
  useEffect(() => {
    document.title = [given.monitor ?? title ?? given.workflow, ns !== "*" && ns, "Runglass"]
      .filter(Boolean)
      .join(" · ");
    if (ns && !address.get().ns) replace({ ...address.get(), ns }); // whoever gets the link may have another default
  }, [given, ns]);

  return html`
    <${Header} view=${view} granted=${granted} namespaces=${namespaces} />
    <main class="stack">
      ${!["overview", "execution"].includes(name) && !(view.monitor && !view.show) && html`<h1 class="unseen">${title}</h1>`}
      ${matched.length > namespaces.length && html`<${Notice}><b>Incomplete.</b> Only the first ${MOST_NAMESPACES} of these ${matched.length} namespaces are shown.<//>`}
      ${
        namespaces.length
          ? html`<${InScope} key="${namespaces} ${zone()}" view=${view} namespaces=${namespaces}>
            ${(scope) => html`<${Page} view=${view} scope=${scope} />`}
          <//>`
          : html`<${Answer} answer=${listed}>${granted.length ? () => html`<${NoNamespace} view=${view} />` : NothingStored}<//>`
      }
    </main>`;
}

function App() {
  address.useValue(); // a link can bring another token
  const state = session.state();
  return state.signedIn ? html`<${Console} key=${state.key} />` : html`<${SignIn} ...${state} />`;
}

const show = () => render(html`<${App} />`, document.body);
await session.start();
if (!session.state().signedIn) borrowToken(session.useToken);
session.onChange(show);
readAddress();
show();
