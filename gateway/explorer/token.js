// The tab's token, which the explorer and the console share.
const KEY = "runglass:token";

export const storedToken = () => sessionStorage.getItem(KEY);
export const keepToken = (text) => sessionStorage.setItem(KEY, text.trim().replace(/^Bearer\s+/i, ""));
export const forgetToken = () => sessionStorage.removeItem(KEY);

/** Moves a token out of the fragment, which never reaches the server or its logs, and returns the rest. */
export function readFragment() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  if (fragment.has("token")) {
    if (fragment.get("token")) keepToken(fragment.get("token"));
    fragment.delete("token");
    history.replaceState(null, "", location.pathname + location.search + (fragment.size ? `#${fragment}` : ""));
  }
  return fragment;
}
