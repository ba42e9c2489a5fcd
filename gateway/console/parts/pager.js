// Pages of a list. The address holds the cursors that led to this one, and the time of the first.
import { go } from "../data/view.js";
import { html, useRef } from "../preact.js";
import { count, iso } from "./format.js";

/** @param {View} view */
export const cursorsOf = (view) => view.after?.split(" ") ?? [];

/**
 * A cursor belongs to its filter, so a later page counts its time range back from the first page's time.
 * @param {View} view
 */
export const nowOf = (view) => (view.after && Date.parse(view.at ?? "")) || Date.now();

/** @param {{view: View, page: Connection<unknown>, now: number, size: number, isBusy: boolean, children: Markup}} props */
export function Pager({ view, page: { nodes, pageInfo }, now, size, isBusy, children }) {
  const cursors = cursorsOf(view);
  const offset = cursors.length * size;
  const next = pageInfo.hasNextPage && pageInfo.endCursor;
  const footer = useRef(/** @type {Json} */ (null));
  /** @param {string[]} cursors */
  function turnTo(cursors) {
    if (isBusy) return;
    go({ ...view, after: cursors.join(" "), at: cursors.length ? iso(now) : "" });
    const card = footer.current.closest(".card");
    if (card.getBoundingClientRect().top < 0) card.scrollIntoView();
  }
  if (!pageInfo.hasNextPage && !cursors.length && !children) return null;
  return html`<footer ref=${footer}>
    <span class="muted">
      ${nodes.length > 0 && `${count(offset + 1)} to ${count(offset + nodes.length)}${children ? ". " : ""}`}
      ${children}
    </span>
    ${
      (cursors.length > 0 || pageInfo.hasNextPage) &&
      html`<button disabled=${!cursors.length} onClick=${() => turnTo(cursors.slice(0, -1))}>Previous</button>
        <button disabled=${!next} onClick=${() => next && turnTo([...cursors, next])}>Next</button>`
    }
  </footer>`;
}
