// Volume, failures, retries, queue wait and duration of steps, or the steps themselves.
import { Analysis } from "../analysis/analysis.js";
import { linkTo, refined } from "../data/view.js";
import { html } from "../preact.js";
import { STEPS } from "../query/entities.js";
import { StepList } from "./list.js";

/** @param {PageProps} props */
export function Steps({ view, scope }) {
  const isList = view.show === "list";
  const tabs = html`<nav class="tabs" aria-label="Steps">
    <a href=${linkTo(refined(view, { show: "" }))} aria-current=${!isList}>Summary</a>
    <a href=${linkTo(refined(view, { show: "list" }))} aria-current=${isList}>List</a>
  </nav>`;
  if (isList) return html`<${StepList} view=${view} scope=${scope}>${tabs}<//>`;
  return html`<${Analysis} view=${{ by: "Name", ...view }} scope=${scope} entity=${STEPS}>${tabs}<//>`;
}
