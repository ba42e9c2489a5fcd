// A new page starts at its top, and Back returns to where the last one was left.
import { useLayoutEffect } from "../preact.js";

const LOADING_MS = 3000;

history.scrollRestoration = "manual"; // the browser would restore the place before the page has loaded
addEventListener("click", () => history.replaceState({ scrollY }, ""), { capture: true });

/** @param {string} page What tells one page from another. */
export function useScrolling(page) {
  useLayoutEffect(() => {
    const wanted = history.state?.scrollY ?? 0;
    scrollTo(0, wanted);
    if (!wanted) return;
    const observer = new ResizeObserver(() => {
      scrollTo(0, wanted);
      if (scrollY >= wanted - 1) observer.disconnect();
    });
    observer.observe(document.body);
    setTimeout(() => observer.disconnect(), LOADING_MS);
    return () => observer.disconnect();
  }, [page]);
}
