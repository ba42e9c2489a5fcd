// The registry of search attributes.
import { reloadAll, useAction, useAnswer } from "../data/answers.js";
import { ask } from "../data/api.js";
import { OneNamespace } from "../frame/namespaces.js";
import { count, time } from "../parts/format.js";
import { Answer, Failure } from "../parts/notices.js";
import { Card, Confirm, Empty, Explore, Select, submitting, Table, Text } from "../parts/parts.js";
import { html, useState } from "../preact.js";
import { Preview } from "./preview.js";

export const TYPES = ["KEYWORD", "TEXT", "INT", "DOUBLE", "BOOL", "DATETIME", "KEYWORD_LIST"];

const REGISTRY = `query ($namespace: String) {
  attributeDefinitions(namespace: $namespace) { key type version actor registeredAt valueCount unparseableCount staleCount }
}`;
const UNREGISTERED = `query ($namespace: String) {
  unregisteredAttributes(namespace: $namespace, first: 1000) { key valueCount suggestedType }
}`;
const REGISTER = `mutation ($namespace: String, $key: String!, $type: AttributeType!) {
  registerAttribute(namespace: $namespace, key: $key, type: $type) { version }
}`;
const REPROJECT =
  "mutation ($namespace: String, $key: String!) { reprojectAttribute(namespace: $namespace, key: $key) { version } }";
const UNREGISTER =
  "mutation ($namespace: String, $key: String!) { unregisterAttribute(namespace: $namespace, key: $key) }";
const TYPE_OF = "query ($namespace: String) { attributeDefinitions(namespace: $namespace) { key type } }";

/** @param {{name: string, type: string, onChoose: (type: string) => void}} props */
const TypePicker = ({ name, type, onChoose }) =>
  html`<${Select} label="Type of ${name}" value=${type} options=${TYPES.map((each) => [each, each.toLowerCase()])} onChoose=${onChoose} />`;

/** @param {{digits: string}} props */
const Faults = ({ digits }) =>
  html`<td class="number"><span class=${digits === "0" ? "muted" : "tag warn"}>${count(digits)}</span></td>`;

/**
 * It asks first, since registering a key again would retype it for everyone.
 * @param {string} namespace
 * @param {string} key
 * @param {string} type
 */
async function registerNew(namespace, key, type) {
  if (!key) throw new Error("Give a key.");
  const { attributeDefinitions } = await ask({ query: TYPE_OF, variables: { namespace } });
  const known = attributeDefinitions.find((/** @type {Json} */ each) => each.key === key);
  if (known)
    throw new Error(`${key} is already registered, as ${known.type.toLowerCase()}. To retype it, use its row.`);
  await ask({ query: REGISTER, variables: { namespace, key, type } });
}

/**
 * With no `given` key, it has an input for one.
 * @param {{namespace: string, given?: string, suggested?: string}} props
 */
function Register({ namespace, given, suggested = "KEYWORD" }) {
  const [text, setText] = useState("");
  const [type, setType] = useState(suggested);
  const { run, error, isBusy } = useAction(text);
  const onSubmit = submitting(async () => {
    if (await run(() => registerNew(namespace, given ?? text.trim(), type).finally(reloadAll))) setText("");
  });
  return html`<form class="fields" onSubmit=${onSubmit}>
    ${given === undefined && html`<input aria-label="New key" placeholder="New key" required value=${text} onInput=${({ target }) => setText(target.value)} />`}
    <${TypePicker} name=${given ?? "the new attribute"} type=${type} onChoose=${setType} />
    <button disabled=${isBusy}>${isBusy ? "Registering…" : "Register"}</button>
    <${Failure} error=${error} />
  </form>`;
}

/** @param {{namespace: string, definition: Json}} props */
function Registered({ namespace, definition: { key, type, version, ...row } }) {
  const [chosen, setChosen] = useState(type);
  const { run, reset, error, isBusy } = useAction();
  /** @param {string} query */
  async function change(query) {
    if (!(await run(() => ask({ query, variables: { namespace, key, type: chosen } })))) setChosen(type);
    reloadAll();
  }
  /** @param {string} type */
  function onChoose(type) {
    setChosen(type);
    reset();
  }
  return html`<tr>
      <td><b><${Text} text=${key} /></b></td>
      <td><div class="fields">
        <${TypePicker} name=${key} type=${chosen} onChoose=${onChoose} />
        ${chosen !== type && html`<button disabled=${isBusy} onClick=${() => change(REGISTER)}>Retype</button>`}
      </div></td>
      <td class="number">${version}</td><td>${row.actor}</td><td>${time(row.registeredAt)}</td>
      <td class="number">${count(row.valueCount)}</td><${Faults} digits=${row.unparseableCount} /><${Faults} digits=${row.staleCount} />
      <td class="actions"><div class="fields">
        <button disabled=${isBusy} onClick=${() => change(REPROJECT)}>Reproject</button>
        <${Confirm} label="Unregister" disabled=${isBusy} onConfirm=${() => change(UNREGISTER)}
          question="Unregister ${key}? Its values stay, but queries can no longer compare, sort or group by it." />
      </div></td>
    </tr>
    ${error && html`<tr><td colspan="9" class="wrap"><${Failure} error=${error} /></td></tr>`}`;
}

/** @param {PageProps} props */
function Registry({ view, scope }) {
  const [namespace] = scope.namespaces;
  const operation = { query: REGISTRY, variables: { namespace } };
  /** @type {Answer<Json[]>} */
  const registry = useAnswer(namespace, async (signal) => (await ask(operation, signal)).attributeDefinitions, {
    everyMs: 5000,
  });
  /** @type {Answer<Json[]>} */
  const seen = useAnswer(
    namespace,
    async (signal) => (await ask({ ...operation, query: UNREGISTERED }, signal)).unregisteredAttributes,
  );

  /** @param {Json[]} definitions */
  const showRegistered = (definitions) =>
    definitions.length
      ? html`<${Table} heads=${["Key", "Type", "#Version", "Actor", "Registered", "#Values", "#Unparseable", "#Stale", "#Actions"]}>
        ${definitions.map((each) => html`<${Registered} key="${each.version} ${each.key}" namespace=${namespace} definition=${each} />`)}
      <//>`
      : html`<${Empty} title="Nothing is registered">Register a key to compare, sort and group by it.<//>`;
  /** @param {Json[]} keys */
  const showSeen = (keys) =>
    keys.length
      ? html`<${Table} heads=${["Key", "#Values", "Suggested type"]}>
        ${keys.map(
          ({ key, valueCount, suggestedType }) => html`<tr key=${key}>
            <td><b><${Text} text=${key} /></b></td><td class="number">${count(valueCount)}</td>
            <td><${Register} namespace=${namespace} given=${key} suggested=${suggestedType} /></td>
          </tr>`,
        )}
      <//>`
      : html`<p class="empty">Every key seen is registered.</p>`;

  return html`
    <${Card} title="Registered attributes" tools=${html`<${Explore} operation=${operation} />`}>
      <${Answer} answer=${registry}>${showRegistered}<//>
      <${Register} namespace=${namespace} />
    <//>
    <div class="halves">
      <${Card} title="Seen but not registered"><${Answer} answer=${seen}>${showSeen}<//><//>
      <${Preview} view=${view} namespace=${namespace} keys=${[...(registry.data ?? []), ...(seen.data ?? [])]} />
    </div>`;
}

/** @param {PageProps} props */
export const Attributes = (props) =>
  html`<${OneNamespace} ...${props} what="The registry"><${Registry} ...${props} /><//>`;
