import { html } from "../preact.js";
import { Widen } from "../query/range.js";
import { Empty } from "./parts.js";

export const NothingStored = () =>
  html`<${Empty} title="Nothing is stored yet">Follow an engine, or send events with "runglass ingest".<//>`;

/** @param {PageProps & {noun: string}} props */
export function NoMatches({ view, scope, noun }) {
  if (scope.isEmpty) return html`<${NothingStored} />`;
  return html`<${Empty} title="No ${noun}s match">
    ${view.q || view.status ? "Loosen the filter." : "There are none in this time range."}<${Widen} view=${view} />
  <//>`;
}
