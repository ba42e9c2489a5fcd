// The query's input, with completion, and the server's objection underlined in place.
import { complete } from "./completion.js";
import { tokensOf } from "./language.js";
import { submitting } from "./parts.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "./preact.js";

function underlined(text, position) {
  const start = [...text].slice(0, position).join("").length; // the server counts code points
  const end = tokensOf(text).find((token) => token.end > start)?.end ?? start;
  return html`${text.slice(0, start)}<mark>${text.slice(start, end) || "  "}</mark>${text.slice(end)}`;
}

export function QueryBar({ query = "", subjects, error, onRun }) {
  const [text, setText] = useState(query);
  const [caret, setCaret] = useState(null); // null while the options are closed
  const [active, setActive] = useState(-1);
  const [input, mirror, list] = [useRef(), useRef(), useRef()];
  const { start, options } = caret === null ? { options: [] } : complete(text.slice(0, caret), subjects);
  const mistake = text === query && error?.position != null ? error : null;

  useLayoutEffect(() => setText(query), [query]);
  useLayoutEffect(() => void list.current?.children[active]?.scrollIntoView({ block: "nearest" }), [active]);
  useEffect(() => {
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

  function accept(option) {
    input.current.setRangeText(option.text + (option.text.endsWith("(") ? "" : " "), start, caret, "end");
    suggest();
  }

  function onKeyDown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const chosen = options[event.key === "Tab" && !event.shiftKey && start < caret ? Math.max(active, 0) : active];
    if (step && caret === null) suggest();
    else if (step) setActive((Math.max(active, -step) + step + options.length) % options.length);
    else if (chosen && ["Enter", "Tab"].includes(event.key) && !event.shiftKey) accept(chosen);
    else return ["Escape", "ArrowLeft", "ArrowRight", "Home", "End"].includes(event.key) && setCaret(null);
    event.preventDefault();
  }

  const onSubmit = submitting(() => {
    setCaret(null);
    setText(text.trim());
    onRun(text.trim());
  });

  return html`<form class="query" role="search" onSubmit=${onSubmit}>
    <div class="query-box">
      <input ref=${input} value=${text} role="combobox" aria-label="Query" autocomplete="off" autocapitalize="off"
        spellcheck=${false} placeholder="Filter, such as  Status = failed AND Duration > 5m"
        aria-expanded=${options.length > 0} aria-controls="options" aria-invalid=${Boolean(mistake)}
        aria-activedescendant=${options[active] && `option-${active}`}
        onInput=${suggest} onClick=${suggest} onBlur=${() => setCaret(null)} onKeyDown=${onKeyDown}
        onScroll=${() => (mirror.current.scrollLeft = input.current.scrollLeft)} />
      <div class="mirror" ref=${mirror} aria-hidden="true">${mistake && underlined(text, mistake.position)}</div>
      ${
        options.length > 0 &&
        html`<ul id="options" class="popover" role="listbox" tabindex="-1" ref=${list}
        onMouseDown=${(event) => event.preventDefault()}>
        ${options.map(
          (option, index) => html`<li id="option-${index}" role="option" aria-selected=${index === active}
          onClick=${() => accept(option)}><code>${option.text}</code><span class="muted">${option.hint}</span></li>`,
        )}
      </ul>`
      }
    </div>
    <button class="primary">Search</button>
  </form>`;
}
