// How values are shown. Times are in UTC, as in the query language.
export const NONE = "–";

export const count = (digits) => BigInt(digits).toLocaleString("en");
export const time = (instant) => (instant ? instant.slice(0, 19).replace("T", " ") : NONE);
export const iso = (ms) => new Date(ms).toISOString();
export const percent = (share) => (share == null ? NONE : `${+(share * 100).toFixed(1)}%`);
export const words = (name) => name[0] + name.slice(1).toLowerCase().replaceAll("_", " ");

const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

export function duration(value) {
  if (value == null) return NONE;
  const ms = Number(value);
  if (ms < 0) return `-${duration(-ms)}`;
  if (ms < 1000) return `${Math.round(ms)}ms`;
  if (ms < 60000) return `${+(ms / 1000).toFixed(1)}s`;
  const index = UNITS.findIndex(([, seconds]) => ms >= seconds * 1000);
  const [[unit, seconds], [nextUnit, nextSeconds]] = UNITS.slice(index);
  const rest = Math.floor(((ms / 1000) % seconds) / nextSeconds);
  return `${Math.floor(ms / 1000 / seconds)}${unit}${rest ? ` ${rest}${nextUnit}` : ""}`;
}
