// The one way in which pages load data, keep it current and change it.
import { useEffect, useLayoutEffect, useRef, useState } from "../preact.js";
import { createStore } from "./store.js";
import { address } from "./view.js";

const AFTER_CHANGE_MS = 1500;
const AFTER_FAILURE_MS = 2000;
const UNCHANGED_MS = 15000; // ranges and ages move with the clock
const SLOW_MS = 2000;
const REST_FACTOR = 4; // so that refreshing leaves the server idle for most of the time
const LASTING_FAILURES = ["INVALID_QUERY", "FORBIDDEN", "RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED"];

const changes = createStore(0);
const reloads = createStore(0);
const isVisible = createStore(!document.hidden);
document.addEventListener("visibilitychange", () => isVisible.set(!document.hidden));

/** Has each answer on the page refreshed when it is next due. */
export const noteChange = () => changes.set(changes.get() + 1);
/** Has each answer on the page loaded again at once, even while paused. */
export const reloadAll = () => reloads.set(reloads.get() + 1);

/** When each answer on the page was asked for, and whether its last refresh failed. */
export const shownAnswers = createStore(/** @type {{at?: number, hasFailed: boolean}[]} */ ([]));

/**
 * Runs `load` when `subject` changes, and again after a change, a failure or some time. The last data stays meanwhile.
 * @template Data
 * @param {unknown} subject
 * @param {(signal: AbortSignal) => Promise<Data>} load
 * @param {{wait?: boolean, everyMs?: number, followsChanges?: boolean, isFigure?: boolean}} [options]
 *   Only a figure's time shows in the header.
 * @returns {Answer<Data>}
 */
export function useAnswer(subject, load, options = {}) {
  const { wait = false, everyMs = UNCHANGED_MS, followsChanges = true, isFigure = true } = options;
  /** @typedef {{key: string, turn: string, change: number, endedAt: number, tookMs: number}} Attempt */
  const [state, setState] = useState(/** @type {{last?: Attempt, data?: Data, at?: number, error?: Failure}} */ ({}));
  const [tries, setTries] = useState(0);
  const [slowTurn, setSlowTurn] = useState("");
  const { last, data, at, error } = state;
  const key = JSON.stringify(subject);
  const turn = `${key} ${tries} ${reloads.useValue()}`;
  const isLoading = last?.turn !== turn;
  const isOutdated = last?.key !== key;
  const reload = () => setTries((count) => count + 1);

  // The request leaves before the page is drawn, so that the server and the browser work at the same time.
  useLayoutEffect(() => {
    if (wait || !isLoading) return;
    const controller = new AbortController();
    const [began, askedAt, change] = [performance.now(), Date.now(), changes.get()];
    const timer = setTimeout(() => setSlowTurn(turn), SLOW_MS);
    /** @param {{data?: Data, at?: number, error?: Failure}} outcome */
    const settle = (outcome) => {
      if (controller.signal.aborted) return;
      const endedAt = performance.now();
      setState({ ...outcome, last: { key, turn, change, endedAt, tookMs: endedAt - began } });
    };
    load(controller.signal)
      .then(
        (data) => settle({ data, at: askedAt }),
        (error) => settle(isOutdated ? { error } : { error, data, at }),
      )
      .finally(() => clearTimeout(timer));
    return () => controller.abort();
  }, [turn, wait]);

  const isPaused = Boolean(address.useValue().paused);
  const hasChanged = changes.useValue() !== last?.change && followsChanges;
  const refreshes = isVisible.useValue() && !isPaused && !isLoading && !wait;
  useEffect(() => {
    if (!refreshes || !last) return;
    const usualMs = hasChanged ? Math.min(AFTER_CHANGE_MS, everyMs) : everyMs;
    const leastMs = !error ? usualMs : LASTING_FAILURES.includes(error.code ?? "") ? everyMs : AFTER_FAILURE_MS;
    const restMs = Math.max(leastMs, Math.min(REST_FACTOR * last.tookMs, Math.max(everyMs, last.tookMs)));
    const timer = setTimeout(reload, last.endedAt + restMs - performance.now());
    return () => clearTimeout(timer);
  }, [refreshes, hasChanged, last]);

  useEffect(() => {
    if (wait || isOutdated) return;
    const entry = { at: isFigure ? at : undefined, hasFailed: Boolean(error && data) };
    shownAnswers.set([...shownAnswers.get(), entry]);
    return () => shownAnswers.set(shownAnswers.get().filter((each) => each !== entry));
  }, [state, wait, isOutdated]);

  const isSlow = isLoading && slowTurn === turn;
  return { data, at, error: isOutdated ? undefined : error, isOutdated, isSlow, reload };
}

/**
 * Work that a button starts. Its outcome is forgotten when `subject` changes, or on `reset`.
 * @template Result
 * @param {unknown} [subject]
 */
export function useAction(subject) {
  const [state, setState] = useState(/** @type {{isBusy?: boolean, error?: Failure, result?: Result}} */ ({}));
  const latest = useRef(0);
  const reset = () => {
    latest.current++;
    setState({});
  };
  // An ordinary effect runs a frame later, and would forget work that had been started meanwhile.
  useLayoutEffect(() => reset, [JSON.stringify(subject)]);
  /**
   * Resolves with whether it succeeded.
   * @param {() => Promise<Result>} work
   */
  async function run(work) {
    const mine = ++latest.current;
    setState({ isBusy: true });
    const outcome = await work().then(
      (result) => ({ result }),
      (error) => ({ error }),
    );
    if (mine === latest.current) setState(outcome);
    return "result" in outcome;
  }
  return { ...state, run, reset };
}
