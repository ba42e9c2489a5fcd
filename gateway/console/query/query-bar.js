// The query's input, with completion, and the server's objection underlined in place.
import { reloadAll, useAnswer } from "../data/answers.js";
import { go, refined } from "../data/view.js";
import { submitting } from "../parts/parts.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "../preact.js";
import { complete, matching, storedValues } from "./completion.js";
import { isId, tokensOf, withId } from "./language.js";
import { rangeOf, spanOf } from "./range.js";

/**
 * @param {string} text
 * @param {number} position The server counts code points.
 */
function underlined(text, position) {
  const start = [...text].slice(0, position).join("").length;
  const end = tokensOf(text).find((token) => token.end > start)?.end ?? start;
  return html`${text.slice(0, start)}<mark>${text.slice(start, end) || "  "}</mark>${text.slice(end)}`;
}

/**
 * @param {string} text
 * @param {number | null} caret
 * @param {PageProps & {entity: Entity}} props
 */
function useCompletion(text, caret, { view, scope, entity }) {
  const { start, end, typed, choices, source } = complete(text, caret ?? 0, entity, scope);
  const name = source?.subject.name;
  const stored = useAnswer(
    [name, typed, rangeOf(view)],
    async (signal) => ({
      name,
      values: source ? await storedValues(source, scope, spanOf(view, Date.now()), typed, signal) : [],
    }),
    { wait: caret === null || !source, isFigure: false },
  );
  const offered = source && stored.data && stored.data.name === name ? stored.data.values : choices;
  return { start, end, typed, options: caret === null ? [] : matching(offered, typed) };
}

/** @param {PageProps & {entity: Entity, error?: Failure}} props */
export function QueryBar(props) {
  const { view, scope, entity, error } = props;
  const query = view.q ?? "";
  const [text, setText] = useState(query);
  const [caret, setCaret] = useState(/** @type {number | null} */ (null)); // null while the options are closed
  const [active, setActive] = useState(-1);
  const [input, mirror, list] = [
    useRef(/** @type {Json} */ (null)),
    useRef(/** @type {Json} */ (null)),
    useRef(/** @type {Json} */ (null)),
  ];
  const { start, end, typed, options } = useCompletion(text, caret, props);
  const isUnsent = text.trim() !== query.trim();
  const position = text === query ? error?.position : undefined;

  useLayoutEffect(() => setText(query), [query]);
  useLayoutEffect(() => void list.current?.children[active]?.scrollIntoView({ block: "nearest" }), [active]);
  useEffect(() => {
    /** @param {Json} event */
    const focus = (event) => {
      if (event.key !== "/" || event.target.matches("input, select")) return;
      event.preventDefault();
      input.current.focus();
    };
    addEventListener("keydown", focus);
    return () => removeEventListener("keydown", focus);
  }, []);

  function suggest() {
    setText(input.current.value);
    setCaret(input.current.selectionStart);
    setActive(-1);
  }

  /** @param {string} chosen */
  function accept(chosen) {
    const gap = chosen.endsWith("(") ? "" : " ";
    input.current.setRangeText(chosen + gap, start, gap && text[end] === " " ? end + 1 : end, "end");
    suggest();
  }

  /** @param {KeyboardEvent} event */
  function onKeyDown(event) {
    const { key, shiftKey } = event;
    const step = { ArrowDown: 1, ArrowUp: -1 }[key];
    const chosen = options[key === "Tab" && typed ? Math.max(active, 0) : active];
    if (step && !options.length) suggest();
    else if (step) setActive((Math.max(active, -step) + step + options.length) % options.length);
    else if (chosen && ["Enter", "Tab"].includes(key) && !shiftKey) accept(chosen.text);
    else if (key === "Escape" && !options.length) setText(query);
    else return void (["Escape", "ArrowLeft", "ArrowRight", "Home", "End"].includes(key) && setCaret(null));
    event.preventDefault();
  }

  function findId() {
    const q = withId(text.trim(), entity);
    setText(q);
    go(refined(view, { q, range: "all", from: "", to: "", status: "" }));
  }

  const onSubmit = submitting(() => {
    const q = text.trim();
    setCaret(null);
    setText(q);
    if (isId(q, entity, entity.subjects(scope))) findId();
    else if (q === query && !view.after) reloadAll();
    else go(refined(view, { q }));
  });

  return html`<form class="query" role="search" onSubmit=${onSubmit}>
    <div class="query-box">
      <input ref=${input} value=${text} role="combobox" aria-label="Query" autocomplete="off" autocapitalize="off"
        spellcheck=${false} placeholder=${entity.example} class=${isUnsent ? "unsent" : ""}
        aria-expanded=${options.length > 0} aria-controls="options" aria-invalid=${position != null}
        aria-activedescendant=${options[active] && `option-${active}`}
        onInput=${suggest} onClick=${suggest} onBlur=${() => setCaret(null)} onKeyDown=${onKeyDown}
        onScroll=${() => mirror.current.scrollTo(input.current.scrollLeft, 0)} />
      <div class="mirror" ref=${mirror} aria-hidden="true">${position != null && underlined(text, position)}</div>
      ${isUnsent && html`<span class="tag warn unsent-note" role="status">Not applied yet</span>`}
      ${
        options.length > 0 &&
        html`<ul id="options" class="popover" role="listbox" aria-label="Completions" tabindex="-1" ref=${list}
          onMouseDown=${(event) => event.preventDefault()}>
          ${options.map(
            ({ text, hint }, index) => html`<li id="option-${index}" role="option" aria-selected=${index === active}
              onClick=${() => accept(text)}><code>${text}</code><span class="muted">${hint}</span></li>`,
          )}
        </ul>`
      }
    </div>
    <button class="primary">Search</button>
    ${position != null && html`<button type="button" onClick=${findId}>Find as an id</button>`}
  </form>`;
}
