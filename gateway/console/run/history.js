// A run's attributes with their writes, and its events.
import { linkTo } from "../data/view.js";
import { count, counted, NONE, time } from "../parts/format.js";
import { Card, Table, Text } from "../parts/parts.js";
import { html } from "../preact.js";

/** @typedef {{key: string, raw: string | null, sequence: string, at: string | null}} Write */

/** @param {{writes: Write[], isCut?: boolean}} props */
const Writes = ({ writes, isCut }) =>
  writes.length
    ? html`<details class="writes">
      <summary>${isCut && "First "}${counted(writes.length, "write")}</summary>
      ${writes.map(
        ({ raw, sequence, at }) => html`<p>
          ${raw === null ? html`<em class="absent">unset</em>` : html`<${Text} text=${raw} />`}<br />
          <small class="muted">event ${sequence}, ${time(at)}</small>
        </p>`,
      )}
    </details>`
    : html`<span class="muted">From a snapshot</span>`;

/**
 * A key that was unset is known only from the events that wrote it.
 * @param {{run: Run, events: Json[]}} props
 */
export function Attributes({ run, events }) {
  /** @type {Json[]} */
  const held = run.attributes;
  /** @type {Write[]} */
  const writes = events.flatMap(({ attributeWrites }) => attributeWrites);
  const unset = [...new Set(writes.map(({ key }) => key))].filter((key) => !held.some((each) => each.key === key));
  const registry = linkTo({ page: "attributes", ns: run.namespace });
  return html`<${Card} title="Attributes">
    ${
      held.length + unset.length
        ? html`<${Table} heads=${["Key", "Value", "History"]}>
          ${held.map(
            ({ key, raw, state, value, history }) => html`<tr key=${key}>
              <td title=${key}><${Text} text=${key} /></td>
              <td class="wrap">
                ${value?.instant ? html`<span title=${raw}>${time(value.instant)}</span>` : html`<${Text} text=${raw} />`}${" "}
                ${state !== "VALID" && html`<a class="tag ${state === "UNREGISTERED" ? "" : "warn"}" href=${registry}>${state.toLowerCase()}</a>`}
              </td>
              <td class="wrap"><${Writes} writes=${history.nodes} isCut=${history.pageInfo.hasNextPage} /></td>
            </tr>`,
          )}
          ${unset.map(
            (key) => html`<tr key=${key}>
              <td title=${key}><${Text} text=${key} /></td><td><em class="absent">unset</em></td>
              <td class="wrap"><${Writes} writes=${writes.filter((write) => write.key === key)} /></td>
            </tr>`,
          )}
        <//>`
        : html`<p class="empty">It has no attributes.</p>`
    }
  <//>`;
}

/** @param {{view: View, run: Run, events: Json[]}} props */
export function Events({ view, run, events }) {
  const [shown, other] = view.newest ? ["last", "first"] : ["first", "last"];
  const isCut = run.events.pageInfo.hasNextPage;
  return html`<${Card} title="Events" hint=${isCut && `The ${shown} ${count(events.length)} of ${count(run.eventCount)}`}
    tools=${isCut && html`<a href=${linkTo({ ...view, newest: view.newest ? "" : "1" })}>Show the ${other}</a>`}>
    <div class="tall">
      <${Table} heads=${["#Sequence", "Type", "Step", "Time"]}>
        ${events.map(
          ({ sequence, type, nodeName, at }) => html`<tr>
            <td class="number muted">${sequence}</td><td>${type}</td><td>${nodeName ?? NONE}</td><td title=${at}>${time(at)}</td>
          </tr>`,
        )}
      <//>
    </div>
  <//>`;
}
