// The table of groups. The server ranks them by any column, and each figure leads to what it counts.
import { go, linkTo, refined } from "../data/view.js";
import { NONE } from "../parts/format.js";
import { Incomplete, lacksShard } from "../parts/notices.js";
import { Pager } from "../parts/pager.js";
import { Card, Dot, Explore, Key, NEXT, Select, SortingHead, Table } from "../parts/parts.js";
import { html } from "../preact.js";
import { MOST_LINES } from "../query/buckets.js";
import { percentileIn } from "./figures.js";
import { PAGE_SIZE, rankOf } from "./groups.js";
import { causeOf, listBehind } from "./links.js";

/** @param {{view: View, ranking: import("./groups.js").Ranking, isBusy: boolean}} props */
export function RankingCard({ view, ranking: { question, rows, page, others, now, operation }, isBusy }) {
  const { entity, by, figures } = question;
  const rank = rankOf(question);
  const order = question.view.order === "asc" ? "ascending" : "descending";

  const heads = figures.map(({ name, label }) => {
    const isChosen = name === rank.name;
    const onSort = () => go(refined(view, { rank: name, order: isChosen && order === "descending" ? "asc" : "" }));
    return by
      ? html`<${SortingHead} label=${label} order=${isChosen ? order : null} isNumber onSort=${onSort} />`
      : `#${label}`;
  });
  const sizes = [...new Set(["5", "20", "100", view.least || "5"])].map((n) => [n, `At least ${n} ${entity.noun}s`]);
  const tools = html`
    <label class="inline">Percentile
      <input type="number" min="0.1" max="100" step="any" value=${percentileIn(view)}
        onChange=${({ target }) => target.reportValidity() && go(refined(view, { p: target.value }))} />
    </label>
    ${
      by &&
      html`<${Select} label="Smallest group" value=${view.least ?? ""} options=${[["", "Any size"], ...sizes]}
        onChoose=${(least) => go(refined(view, { least }))} />`
    }
    <${Explore} operation=${operation} />`;

  return html`<${Card} title=${by ? `By ${by.name}` : "Totals"} tools=${tools}>
    ${!lacksShard(page.freshness) && html`<${Incomplete} of=${others} />`}
    <${Table} heads=${[by?.label ?? "Group", ...heads, NEXT]}>
      ${rows.map(
        ({ key, condition, colour, numbers, before }) => html`<tr>
          <td>
            ${by && colour && html`<${Dot} colour=${colour} />`}
            <a href=${linkTo(listBehind(question, condition))}>${by ? html`<${Key} value=${key} />` : `All ${entity.noun}s`}</a>
          </td>
          ${figures.map((figure) => {
            const value = numbers[figure.name];
            return html`<td class="number">
              ${value === null ? NONE : html`<a class="figure" href=${linkTo(listBehind(question, condition, figure))}>${figure.format(value)}</a>`}
              ${before && html`<small class="before">was ${figure.format(before[figure.name])}</small>`}
            </td>`;
          })}
          <td class="next">
            ${Boolean(numbers.failures) && html`<a href=${linkTo(causeOf(view, condition, numbers))}>Why?</a>`}
          </td>
        </tr>`,
      )}
    <//>
    ${
      by &&
      html`<${Pager} view=${view} page=${page} now=${now} size=${PAGE_SIZE} isBusy=${isBusy}>
        ${rows.length > MOST_LINES && `The charts show the first ${MOST_LINES} of these.`}
      <//>`
    }
  <//>`;
}
