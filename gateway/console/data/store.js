// A value outside the components, which those that use it follow.
import { useLayoutEffect, useState } from "../preact.js";

/**
 * @template T
 * @param {T} value
 */
export function createStore(value) {
  /** @type {Set<(value: T) => void>} */
  const listeners = new Set();
  return {
    get: () => value,
    /** @param {T} next */
    set(next) {
      value = next;
      for (const listener of listeners) listener(next);
    },
    useValue() {
      const [, show] = useState(value);
      useLayoutEffect(() => {
        listeners.add(show);
        show(value);
        return () => void listeners.delete(show);
      }, []);
      return value;
    },
  };
}
