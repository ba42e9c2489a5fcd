// The bar at the top of every page.
import { reloadAll, shownAnswers } from "../data/answers.js";
import { go, linkTo, replace } from "../data/view.js";
import { OWN_ZONE, time, zone } from "../parts/format.js";
import { Select } from "../parts/parts.js";
import { html, useState } from "../preact.js";
import * as session from "../session.js";
import { NamespacePicker } from "./namespaces.js";
import { PAGES, pageOf } from "./pages.js";
import { SavedViews } from "./saved-views.js";

export const Brand = () => html`<span class="brand">
  <svg viewBox="0 0 20 20" aria-hidden="true"><path d="M4 2h12v3l-4.5 5L16 15v3H4v-3l4.5-5L4 5z" /></svg><span>Runglass</span>
</span>`;

/**
 * Says whether the page is kept current, and the time of its oldest figure.
 * @param {{view: View}} props
 */
function Live({ view }) {
  const answers = shownAnswers.useValue();
  const oldest = Math.min(...answers.flatMap(({ at }) => at ?? []));
  const state = view.paused ? "Paused" : answers.some(({ hasFailed }) => hasFailed) ? "Reconnecting" : "Live";
  const today = time(Date.now()).slice(0, 11);
  function toggle() {
    replace({ ...view, paused: view.paused ? "" : "1" });
    if (view.paused) reloadAll();
  }
  return html`<button class="live ${state.toLowerCase()}" title=${view.paused ? "Resume" : "Pause"} onClick=${toggle}>
    ${state} ${Number.isFinite(oldest) && html`<time class="muted">${time(oldest).replace(today, "")}</time>`}
  </button>`;
}

/** @param {{view: View}} props */
function ZonePicker({ view }) {
  const [isWanted, setWanted] = useState(false); // hundreds of options would slow every render
  const zones = new Set([OWN_ZONE, "UTC", zone(), ...(isWanted ? Intl.supportedValuesOf("timeZone") : [])]);
  const options = [...zones].map((name) => [name, name.replace(/.*\//, "").replaceAll("_", " ")]);
  return html`<span class="zone" onFocusIn=${() => setWanted(true)} onPointerEnter=${() => setWanted(true)}>
    <${Select} label="Time zone" value=${zone()} options=${options}
      onChoose=${(tz) => go({ ...view, tz: tz === OWN_ZONE ? "" : tz })} />
  </span>`;
}

async function signOut() {
  const atProvider = await session.signOut();
  replace({ tz: "" });
  if (atProvider) location.assign(atProvider);
}

/** @param {{view: View, granted: string[], namespaces: string[]}} props */
export function Header({ view, granted, namespaces }) {
  const { ns, q, range, from, to, paused } = view;
  const current = pageOf(view);
  return html`<header class="top">
    <${Brand} />
    ${namespaces.length > 0 && html`<${NamespacePicker} view=${view} granted=${granted} chosen=${namespaces} />`}
    <nav aria-label="Pages">
      ${PAGES.filter(({ title }) => title).map(({ name, title, queries }) => {
        const href = linkTo({
          page: name,
          ns,
          q: queries && queries === current.queries ? q : "",
          range,
          from,
          to,
          paused,
        });
        return html`<a href=${href} aria-current=${name === current.name ? "page" : null}>${title}</a>`;
      })}
      <a href="graphiql">Explorer</a>
    </nav>
    <div class="tools">
      <${Live} view=${view} />
      ${namespaces.length > 0 && html`<${SavedViews} view=${view} namespaces=${namespaces} />`}
      <${ZonePicker} view=${view} />
    </div>
    <button class="quiet" title=${session.state().subject} onClick=${signOut}>Sign out</button>
  </header>`;
}
