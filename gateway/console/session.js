// Who is signed in, and their token. A pasted or linked token comes before single sign-on.
import { forgetToken, keepToken, storedToken } from "../graphiql/token.js";

/**
 * @typedef {{ signInUrl?: string, signOutUrl?: string, problem?: string, token?: string, subject?: string,
 *   name?: string, defaultNamespace?: string, expiresInSeconds?: number }} Answer
 */

const RETURN_KEY = "runglass:return-to";
const RENEW_MS = 45_000; // before a token's end
const RETRY_MS = 10_000;
const PROBLEMS = new Map([
  ["token", "The token is invalid or has expired. Paste a new one to carry on."],
  ["ended", "Your session has ended. Sign in again to carry on."],
  ["expired", "The sign-in took too long, or began in another browser. Try again."],
  ["refused", "The identity provider did not sign you in. If it happens again, the server's log has the reason."],
  ["no_access", "Your account has no access to any namespace. Ask whoever runs Runglass to grant you one."],
  ["too_large", "Your session is too large for a cookie. Ask whoever runs Runglass to grant namespaces by prefix."],
  ["unavailable", "The identity provider cannot be reached. Try again shortly."],
  ["offline", "The server cannot be reached."],
  ["keys", "The server refused its own token. Every gateway needs the same auth.secret."],
]);

/** @type {Set<() => void>} */
const listeners = new Set();
const otherTabs = new BroadcastChannel(`runglass:${new URL(".", location.href).pathname}`);
/** @type {(Answer & { renewAt: number }) | null} The last answer that had a token. */
let session = null;
/** @type {Promise<void> | null} */
let renewing = null;
let signInUrl = "";
let problem = "";
let announced = "";
let timer = 0;

/** Only the server verifies a token; its claims are hints. */
function claimsOf(token = "") {
  try {
    const bytes = atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    return JSON.parse(new TextDecoder().decode(Uint8Array.from(bytes, (each) => each.charCodeAt(0)))) ?? {};
  } catch {
    return {};
  }
}

export function state() {
  const pasted = storedToken();
  const claims = pasted ? claimsOf(pasted) : { sub: session?.name, default_namespace: session?.defaultNamespace };
  const text = (/** @type {unknown} */ value) => (typeof value === "string" ? value : null);
  const signedIn = Boolean(pasted || session);
  return {
    signedIn,
    canSignIn: Boolean(signInUrl),
    subject: text(claims.sub),
    defaultNamespace: text(claims.default_namespace),
    problem: signedIn ? null : (PROBLEMS.get(problem) ?? null),
    key: pasted || session?.subject || null,
  };
}

/** @param {() => void} listener */
export function onChange(listener) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

function announce() {
  const now = JSON.stringify(state());
  if (now === announced) return;
  announced = now;
  for (const listener of [...listeners]) listener();
}

/**
 * Tabs take turns, because a provider may end the session if a refresh token is used twice.
 * @param {string} path
 * @returns {Promise<Answer>}
 */
async function post(path) {
  async function send() {
    // With keepalive, the new cookie is kept even if the page is left meanwhile.
    const response = await fetch(path, { method: "POST", keepalive: true, signal: AbortSignal.timeout(30_000) });
    return response.ok ? response.json() : { problem: "offline" };
  }
  return await (navigator.locks?.request(otherTabs.name, send) ?? send()).catch(() => ({ problem: "offline" }));
}

function renew() {
  renewing ??= post("auth/token").then((answer) => {
    renewing = null;
    clearTimeout(timer);
    signInUrl = answer.signInUrl ?? signInUrl;
    if (answer.token) {
      session = { ...answer, renewAt: Date.now() + (answer.expiresInSeconds ?? 0) * 1000 - RENEW_MS };
      problem = "";
      timer = setTimeout(renew, Math.max(session.renewAt - Date.now(), RETRY_MS));
    } else if (answer.problem === "unavailable" || answer.problem === "offline") {
      // The session outlasts an outage, and its token works until it expires.
      problem = answer.problem;
      if (session) session.renewAt = Date.now() + RETRY_MS;
      timer = setTimeout(renew, RETRY_MS);
    } else {
      if (session || answer.problem) problem = answer.problem === "no_access" ? "no_access" : "ended";
      else if (problem === "unavailable" || problem === "offline") problem = "";
      session = null;
    }
    announce();
  });
  return renewing;
}

/** Puts back the view that was left for the provider. Gives the problem that the server sent back, if any. */
function comeBack() {
  const sent = new URLSearchParams(location.hash.slice(1)).get("sign_in_problem");
  const left = sessionStorage.getItem(RETURN_KEY);
  sessionStorage.removeItem(RETURN_KEY);
  if (sent) history.replaceState(null, "", location.pathname);
  if (left && !location.hash) {
    if (sent || new URL(left).pathname === location.pathname)
      history.replaceState(null, "", new URL(left).hash || null);
    else location.replace(left);
  }
  return sent;
}

export async function start() {
  const sent = comeBack();
  otherTabs.onmessage = ({ data }) => (data === "signed out" ? forget() : session || storedToken() || renew());
  if (storedToken()) return;
  await renew();
  if (session) otherTabs.postMessage("signed in");
  else problem = sent ?? problem;
}

export async function token() {
  if (storedToken()) return storedToken();
  if (session && Date.now() >= session.renewAt) await renew();
  return session?.token ?? null;
}

/**
 * Gives true if there is another token to try.
 * @param {string | null} used
 */
export async function refused(used) {
  if (used && used === storedToken()) {
    forgetToken();
    problem = "token";
    await renew();
    return Boolean(session);
  }
  if (session && used === session.token) {
    await renew();
    // A token that was refused long before its end will fare no better when it is renewed.
    const wasFresh = claimsOf(session?.token).exp - claimsOf(used).exp < 2;
    if (session && (problem || wasFresh)) {
      [session, problem] = [null, problem || "keys"];
      announce();
    }
  }
  return Boolean(storedToken() || session);
}

export function signIn() {
  sessionStorage.setItem(RETURN_KEY, location.href);
  location.assign(signInUrl);
}

/** @param {string} text */
export function useToken(text) {
  keepToken(text);
  problem = "";
  announce();
}

function forget(reason = "") {
  clearTimeout(timer);
  [session, problem] = [null, reason];
  announce();
}

/** Gives the address that ends the provider's own session, if it has one. */
export async function signOut() {
  forgetToken();
  await renewing;
  const answer = await post("auth/sign-out");
  signInUrl = answer.signInUrl ?? signInUrl;
  otherTabs.postMessage("signed out");
  forget(answer.problem);
  return answer.signOutUrl;
}
