// What sets the selected runs apart from the rest. One click filters by it.
import { useAnswer } from "../data/answers.js";
import { ask, FRESHNESS } from "../data/api.js";
import { go, linkTo, refined } from "../data/view.js";
import { count, counted, percent, shareOf } from "../parts/format.js";
import { Answer, Incomplete } from "../parts/notices.js";
import { Card, Empty, Explore, NEXT, Table } from "../parts/parts.js";
import { html, useEffect, useRef } from "../preact.js";
import { againstTheRest } from "../query/clauses.js";
import { RUNS, STEPS } from "../query/entities.js";
import { allOf, forSteps, split } from "../query/language.js";
import { during, rangeOf, spanOf } from "../query/range.js";

const COMPARE = `query ($namespaces: [String!], $where: Filter, $query: String, $selection: String!) {
  compare(namespaces: $namespaces, where: $where, query: $query, selection: $selection, first: 10) {
    selectedCount baselineCount skipped
    differences { query selectedCount baselineCount isOutcome }
    ${FRESHNESS}
  }
}`;

/**
 * Steps are compared through their runs: those with a selected step, against the others that have a matching one.
 * @param {PageProps & {entity: Entity}} props
 */
function variablesOf({ view, scope: { namespaces }, entity }) {
  const span = spanOf(view, Date.now());
  const { filter } = split(view.q);
  if (entity === RUNS) return { namespaces, where: RUNS.within(span), query: filter, selection: view.select };
  // One and the same step must be in the range and match the filter.
  const ended = during("ClosedAt", span);
  const matching = allOf(filter, ended && span.to === undefined ? `${ended} OR IsOpen` : ended);
  return {
    namespaces,
    where: matching ? {} : { hasStep: {} },
    query: matching && `HAS STEP (${matching})`,
    selection: `HAS STEP (${allOf(matching, view.select)})`,
  };
}

/** @param {{part: string, whole: string, colour: string}} props */
function Share({ part, whole, colour }) {
  const share = shareOf(Number(part), Number(whole));
  return html`<span class="share">
    <span class="meter"><i style=${{ width: `${100 * (share ?? 0)}%`, background: `var(${colour})` }} /></span>
    ${percent(share)} <span class="muted">(${count(part)})</span>
  </span>`;
}

/** @param {PageProps & {entity: Entity}} props */
export function Differences(props) {
  const { view, entity } = props;
  const answer = useAnswer([view.q, view.select, rangeOf(view)], async (signal) => {
    const operation = { query: COMPARE, variables: variablesOf(props) };
    return { operation, ...(await ask(operation, signal)).compare };
  });
  const { filter } = split(view.q);
  const wider = againstTheRest(filter, view.select);
  const box = useRef(/** @type {Json} */ (null));
  useEffect(() => void box.current.scrollIntoView({ block: "nearest" }), [view.select]);

  /** @param {string} [condition] */
  const narrowedTo = (condition) => allOf(filter, entity === STEPS ? forSteps(condition ?? "") : condition);
  /** @param {string} [condition] */
  const selected = (condition) =>
    linkTo({ ...entity.list, ns: view.ns, ...rangeOf(view), q: allOf(narrowedTo(condition), view.select) });
  const tools = html`<${Explore} operation=${answer.data?.operation} />
    <button onClick=${() => go({ ...view, select: "" })}>Close</button>`;

  return html`<div ref=${box} class="differences">
    <${Card} title="What is different" hint=${html`<code>${view.select}</code>`} tools=${tools}>
      <${Answer} answer=${answer}>${({ selectedCount, baselineCount, differences, skipped, freshness }) => html`
        <${Incomplete} of=${[{ freshness }]} />
        ${
          differences.length
            ? html`<${Table} heads=${["Runs with", "Selected", "The rest", NEXT]}>
              ${differences.map(
                (/** @type {Json} */ each) => html`<tr>
                  <td class="wrap">
                    <a title="Filter by this" href=${linkTo(refined(view, { ...rangeOf(view), q: narrowedTo(each.query) }))}><code>${each.query}</code></a>
                    ${each.isOutcome && html` <span class="tag" title="It may be a symptom, and not the cause">outcome</span>`}
                  </td>
                  <td><${Share} part=${each.selectedCount} whole=${selectedCount} colour="--series-1" /></td>
                  <td><${Share} part=${each.baselineCount} whole=${baselineCount} colour="--series-0" /></td>
                  <td class="next"><a href=${selected(each.query)}>List</a></td>
                </tr>`,
              )}
            <//>`
            : html`<${Empty} title=${view.q ? "Nothing else stands out" : "Nothing stands out"}>
              ${
                Number(selectedCount) && Number(baselineCount)
                  ? "No field or registered attribute differs by more than chance would explain."
                  : "A comparison needs some runs in the selection, and some outside it."
              }
              ${
                baselineCount === "0" &&
                wider.q !== filter.trim() &&
                html`<a href=${linkTo(refined(view, { ...rangeOf(view), ...wider }))}>Compare them with all others</a>`
              }
            <//>`
        }
        <footer><span class="muted">
          <a href=${selected()}>${counted(selectedCount, "selected run")}</a>, against ${counted(baselineCount, "other")}.
          ${skipped.length > 0 && ` Left out, for having too many values: ${skipped.join(", ")}.`}
        </span></footer>`}
      <//>
    <//>
  </div>`;
}
