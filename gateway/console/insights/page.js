// Throughput, failures and durations of runs.
import { Analysis } from "../analysis/analysis.js";
import { html } from "../preact.js";
import { RUNS } from "../query/entities.js";
import { allOf, forSteps, split } from "../query/language.js";
import { rangeOf } from "../query/range.js";

/** @param {PageProps} props */
export function Insights({ view, scope }) {
  const q = forSteps(split(view.q).filter).trim();
  const steps = { page: "steps", ns: view.ns, q, ...rangeOf(view), previous: view.previous };
  const breakdowns = {
    step: steps,
    "step's error type": { ...steps, by: "ErrorType", rank: "failures", q: allOf(q, "ErrorType IS NOT NULL") },
  };
  return html`<${Analysis} view=${view} scope=${scope} entity=${RUNS} breakdowns=${breakdowns} />`;
}
