// The tab's token, which the explorer and the console share. It is never written to disk.
const KEY = "runglass:token";
const BORROWING_MS = 5000;

// Gateways behind one origin differ in their paths.
const tabs = new BroadcastChannel(new URL("graphiql/", location.href).pathname);

export const storedToken = () => sessionStorage.getItem(KEY);
/** @param {string} text */
export const keepToken = (text) => sessionStorage.setItem(KEY, text.trim().replace(/^Bearer\s+/i, ""));

/** Tabs with the same token forget it too, or this one would borrow it back. */
export function forgetToken() {
  tabs.postMessage({ forgotten: storedToken() });
  sessionStorage.removeItem(KEY);
}

tabs.addEventListener("message", ({ data }) => {
  const token = storedToken();
  if (token && data.wanted) tabs.postMessage({ offered: token });
  if (token && data.forgotten === token) {
    sessionStorage.removeItem(KEY);
    location.reload();
  }
});

/**
 * Asks the open tabs for their token, so that a new tab is signed in too.
 * @param {(token: string) => void} onOffer
 */
export function borrowToken(onOffer) {
  const controller = new AbortController();
  /** @param {MessageEvent} message */
  function take({ data }) {
    if (!data.offered) return;
    controller.abort();
    if (!storedToken()) onOffer(data.offered);
  }
  tabs.addEventListener("message", take, { signal: controller.signal });
  tabs.postMessage({ wanted: true });
  setTimeout(() => controller.abort(), BORROWING_MS);
}

/** Moves a token out of the fragment, which never reaches the server or its logs, and returns the rest. */
export function readFragment() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const token = fragment.get("token");
  if (token) keepToken(token);
  if (token !== null) {
    fragment.delete("token");
    history.replaceState(null, "", location.pathname + location.search + (fragment.size ? `#${fragment}` : ""));
  }
  return fragment;
}
