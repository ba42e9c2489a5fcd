// Saved views, which everyone in a namespace shares. A view is its address.
import { useAction, useAnswer } from "../data/answers.js";
import { ask, askEach } from "../data/api.js";
import { fragmentOf, linkTo, refined } from "../data/view.js";
import { statusesOf } from "../executions/histogram.js";
import { Answer, Failure } from "../parts/notices.js";
import { Confirm, Menu, Select, submitting } from "../parts/parts.js";
import { html, useState } from "../preact.js";
import { entityNamed } from "../query/entities.js";
import { allOf, split } from "../query/language.js";

const SAVE =
  "mutation ($namespace: String, $view: ViewInput!) { saveView(namespace: $namespace, view: $view) { name } }";
const DELETE = "mutation ($namespace: String, $name: String!) { deleteView(namespace: $namespace, name: $name) }";

/**
 * One that the command line saved has only a query.
 * @param {Json} saved
 */
function linkOf({ ns, subject, query, fragment }) {
  const view = fragment
    ? Object.fromEntries(new URLSearchParams(fragment))
    : { ...entityNamed(subject).list, q: query, range: "all" };
  return linkTo({ ns, ...view });
}

/**
 * Its reader keeps their own time zone, and starts from the first page.
 * @param {View} view
 * @param {string} name
 */
function inputOf(view, name) {
  const fragment = fragmentOf(refined(view, { tz: "", paused: "" }));
  const statuses = view.page === "executions" && statusesOf(view).join(", ").toLowerCase();
  const { filter } = split(view.q);
  const query = statuses
    ? `${allOf(filter, `Status IN (${statuses})`)} ${view.q?.slice(filter.length) ?? ""}`.trim()
    : view.q;
  const hasQuery = ["executions", "insights", "steps"].includes(view.page ?? "");
  return {
    name,
    fragment,
    subject: view.page === "steps" ? "STEPS" : "EXECUTIONS",
    query: hasQuery ? query : undefined,
  };
}

/** @param {{view: View, namespaces: string[]}} props */
export function SavedViews({ view, namespaces }) {
  const [isOpen, setOpen] = useState(false);
  const [text, setText] = useState("");
  const [chosen, setChosen] = useState("");
  const answer = useAnswer(
    [namespaces, isOpen],
    async (signal) => {
      const { answers, failures } = await askEach(
        namespaces,
        (namespace) => `views(${namespace}) { name subject query fragment }`,
        signal,
      );
      return {
        failures,
        views: answers.flatMap(([ns, views]) => views.map((/** @type {Json} */ saved) => ({ ...saved, ns }))),
      };
    },
    { wait: !isOpen, isFigure: false },
  );
  const { run, error, isBusy } = useAction([text, isOpen]);
  /** @param {string} query @param {Json} variables */
  const change = (query, variables) => run(() => ask({ query, variables })).finally(answer.reload);
  const [namespace, name] = [namespaces.includes(chosen) ? chosen : namespaces[0], text.trim()];
  const isTaken = answer.data?.views.some((saved) => saved.ns === namespace && saved.name === name);
  const onSubmit = submitting(
    async () => (await change(SAVE, { namespace, view: inputOf(view, name) })) && setText(""),
  );

  /** @param {NonNullable<typeof answer.data>} data */
  const show = ({ views, failures }) => html`<div class="list" role="group" aria-label="Saved views">
    <${Failure} error=${failures[0]} />
    ${views.map(
      (saved) => html`<div class="inline">
        <a href=${linkOf(saved)}>${saved.name}</a>${namespaces.length > 1 && html`<span class="tag">${saved.ns}</span>`}
        <${Confirm} label="Delete" question="Delete the view ${saved.name}, for everyone?" disabled=${isBusy}
          onConfirm=${() => change(DELETE, { namespace: saved.ns, name: saved.name })} />
      </div>`,
    )}
    ${!views.length && html`<p class="muted">None is saved yet.</p>`}
  </div>`;
  return html`<${Menu} label="Views" onToggle=${setOpen}>
    ${isOpen && html`<${Answer} answer=${answer}>${show}<//>`}
    <form class="fields" onSubmit=${onSubmit}>
      <input aria-label="Name of this view" placeholder="Name this view" required value=${text} onInput=${({ target }) => setText(target.value)} />
      ${namespaces.length > 1 && html`<${Select} label="Save in" value=${namespace} options=${namespaces.map((each) => [each])} onChoose=${setChosen} />`}
      <button disabled=${isBusy}>${isTaken ? "Replace" : "Save"}</button>
      <${Failure} error=${error} />
    </form>
  <//>`;
}
