// The registry of search attributes.
import { useAnswer, useRetry } from "./answers.js";
import { ask } from "./api.js";
import { count, time } from "./format.js";
import { Answer, Card, Empty, Explore, Failure, Notice, submitting, Table } from "./parts.js";
import { html, useState } from "./preact.js";
import { Preview } from "./preview.js";

export const TYPES = ["KEYWORD", "TEXT", "INT", "DOUBLE", "BOOL", "DATETIME", "KEYWORD_LIST"];

const REGISTRY = `query ($namespace: String) {
  attributeDefinitions(namespace: $namespace) { key type version actor registeredAt valueCount unparseableCount staleCount }
}`;
const UNREGISTERED = `query ($namespace: String) {
  unregisteredAttributes(namespace: $namespace, first: 1000) { key valueCount suggestedType }
}`;
const REGISTER = `mutation ($namespace: String, $key: String!, $type: AttributeType!) {
  changed: registerAttribute(namespace: $namespace, key: $key, type: $type) { key type version }
}`;
const REPROJECT = `mutation ($namespace: String, $key: String!) {
  changed: reprojectAttribute(namespace: $namespace, key: $key) { key type version }
}`;

/** A choice of type, and a button that commits it. With `settled`, the button shows only for another type. */
function TypeForm({ name, type, verb, settled, busy, onCommit, children }) {
  const [chosen, setChosen] = useState(type);
  return html`<form class="fields" onSubmit=${submitting(() => onCommit(chosen))}>
    ${children}
    <select aria-label="Type of ${name}" value=${chosen} onChange=${(event) => setChosen(event.target.value)}>
      ${TYPES.map((each) => html`<option value=${each}>${each.toLowerCase()}</option>`)}
    </select>
    ${!(settled && chosen === type) && html`<button disabled=${busy}>${verb}</button>`}
  </form>`;
}

const Faults = ({ digits }) =>
  html`<td class="number"><span class=${digits === "0" ? "muted" : "tag warn"}>${count(digits)}</span></td>`;

export function Attributes({ view, onRegistryChange }) {
  const variables = { namespace: view.ns };
  const [changes, setChanges] = useState(0);
  const [outcome, setOutcome] = useState({});
  const [newKey, setNewKey] = useState("");
  const request = { query: REGISTRY, variables };
  const registry = useAnswer(view.ns, async (signal) => (await ask(request, signal)).attributeDefinitions, {
    refresh: changes,
  });
  const unregistered = useAnswer(
    view.ns,
    async (signal) => (await ask({ query: UNREGISTERED, variables }, signal)).unregisteredAttributes,
    { refresh: changes },
  );
  useRetry(
    registry,
    registry.data?.some(({ staleCount }) => staleCount !== "0"),
  );
  const { busy, error, changed } = outcome;

  async function change(query, key, type) {
    setOutcome({ busy: true });
    setOutcome(await ask({ query, variables: { ...variables, key, type } }).catch((error) => ({ error })));
    setChanges((n) => n + 1);
    onRegistryChange();
  }

  return html`
    ${error && html`<${Failure} error=${error} />`}
    ${busy && html`<${Notice}>Reading the stored values…<//>`}
    ${changed && html`<p class="notice done" role="status">${changed.key} is ${changed.type.toLowerCase()}, at version ${changed.version}.</p>`}
    <${Card} title="Registered attributes" tools=${html`<${Explore} request=${request} />`}>
      <${Answer} answer=${registry}>${(definitions) =>
        definitions.length
          ? html`
        <${Table} heads=${["Key", "Type", "#Version", "Actor", "Registered (UTC)", "#Values", "#Unparseable", "#Stale", " "]}>
          ${definitions.map(
            ({ key, type, version, ...row }) => html`<tr key="${version} ${key}">
            <td><b>${key}</b></td>
            <td><${TypeForm} name=${key} type=${type} verb="Retype" settled busy=${busy} onCommit=${(to) => change(REGISTER, key, to)} /></td>
            <td class="number">${version}</td><td>${row.actor}</td><td>${time(row.registeredAt)}</td>
            <td class="number">${count(row.valueCount)}</td><${Faults} digits=${row.unparseableCount} /><${Faults} digits=${row.staleCount} />
            <td class="number"><button disabled=${busy} onClick=${() => change(REPROJECT, key)}>Reproject</button></td>
          </tr>`,
          )}
        <//>`
          : html`<${Empty} title="Nothing is registered">Register a key to compare, sort and group by it.<//>`}
      <//>
      <${TypeForm} name="the new attribute" type="KEYWORD" verb="Register" busy=${busy} onCommit=${(type) => change(REGISTER, newKey, type)}>
        <input aria-label="New key" placeholder="New key" required value=${newKey} onInput=${(event) => setNewKey(event.target.value)} />
      <//>
    <//>
    <div class="halves">
      <${Card} title="Seen but not registered">
        <${Answer} answer=${unregistered}>${(keys) =>
          keys.length
            ? html`<${Table} heads=${["Key", "#Values", "Suggested type"]}>
          ${keys.map(
            ({ key, valueCount, suggestedType }) => html`<tr key=${key}>
            <td><b>${key}</b></td><td class="number">${count(valueCount)}</td>
            <td><${TypeForm} name=${key} type=${suggestedType} verb="Register" busy=${busy} onCommit=${(type) => change(REGISTER, key, type)} /></td>
          </tr>`,
          )}
        <//>`
            : html`<p class="empty">Every key seen is registered.</p>`}<//>
      <//>
      <${Preview} view=${view} keys=${[...(registry.data ?? []), ...(unregistered.data ?? [])]} refresh=${changes} />
    </div>`;
}
