// How values are shown. Times are in the address's time zone, or else the browser's.
import { address } from "../data/view.js";

export const NONE = "–";
export const [SECOND, MINUTE, HOUR, DAY] = [1e3, 60e3, 3600e3, 86400e3];
export const OWN_ZONE = new Intl.DateTimeFormat().resolvedOptions().timeZone;

const WHOLE = new Intl.NumberFormat("en");

/** @param {string} [timeZone] */
function clockIn(timeZone) {
  // Swedish dates are written as ISO 8601 has them.
  const times = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium", timeZone });
  const days = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone });
  return { times, days, zone: times.resolvedOptions().timeZone };
}

/** @type {Map<string | undefined, ReturnType<typeof clockIn>>} A formatter takes a millisecond to make. */
const clocks = new Map();

function clock() {
  const timeZone = address.get().tz;
  if (!clocks.has(timeZone)) {
    try {
      clocks.set(timeZone, clockIn(timeZone));
    } catch {
      clocks.set(timeZone, clockIn());
    }
  }
  return /** @type {ReturnType<typeof clockIn>} */ (clocks.get(timeZone));
}

export const zone = () => clock().zone;

/** @param {number} ms */
export const day = (ms) => clock().days.format(ms);
/** @param {string | number | null} [instant] */
export const time = (instant) => (instant == null ? NONE : clock().times.format(new Date(instant)));
/** @param {number} ms */
export const iso = (ms) => new Date(ms).toISOString().replace(".000", "");
/** @param {string | number | null} digits */
export const count = (digits) => WHOLE.format(BigInt(digits ?? 0));
/** @param {number | null} value */
export const decimal = (value) => value?.toLocaleString("en", { maximumSignificantDigits: 6 }) ?? NONE;
/** @param {string} name */
export const words = (name) => name[0].toUpperCase() + name.slice(1).toLowerCase().replaceAll("_", " ");

/**
 * @param {string | number} digits
 * @param {string} noun
 */
export const counted = (digits, noun) => `${count(digits)} ${noun}${Number(digits) === 1 ? "" : "s"}`;

/**
 * Only none is 0%, and only all is 100%.
 * @param {number | null} share
 */
export function percent(share) {
  if (share === null) return NONE;
  if (share < 0.001) return `${(share * 100).toLocaleString("en", { maximumSignificantDigits: 1 })}%`;
  return share > 0.999 && share < 1 ? ">99.9%" : `${+(share * 100).toFixed(1)}%`;
}

/**
 * @param {number | null} part
 * @param {number | null} whole
 */
export const shareOf = (part, whole) => (whole ? (part ?? 0) / whole : null);

/** @type {[string, number][]} */
const UNITS = [
  ["d", DAY],
  ["h", HOUR],
  ["m", MINUTE],
  ["s", SECOND],
];

/**
 * @param {string | number | null} [value] Milliseconds.
 * @returns {string}
 */
export function duration(value) {
  if (value == null) return NONE;
  const ms = Number(value);
  if (ms < 0) return `-${duration(-ms)}`;
  if (ms < SECOND) return `${Math.round(ms)}ms`;
  if (ms < MINUTE) return `${+(ms / SECOND).toFixed(1)}s`;
  const [[unit, size], [nextUnit, nextSize]] = UNITS.slice(UNITS.findIndex(([, size]) => ms >= size));
  const rest = Math.floor((ms % size) / nextSize);
  return `${Math.floor(ms / size)}${unit}${rest ? ` ${rest}${nextUnit}` : ""}`;
}
