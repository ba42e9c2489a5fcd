// What uPlot needs to draw a chart: its data, scales and axes.
import { DAY, day, HOUR, MINUTE, SECOND, time, zone } from "./format.js";

/**
 * @typedef {object} Drawing
 * @property {Edges} edges
 * @property {Series[]} series
 * @property {(value: number | null) => string} format
 * @property {boolean} [bars]
 * @property {boolean} [isDuration]
 * @property {Span[]} [bands] Spans of time to shade.
 * @property {string} [shade] Their colour.
 */

const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6, 7, 8].flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));
const DURATION_STEPS = [1, 10, 100, 250, ...[1, 5, 15, 30].flatMap((n) => [n * SECOND, n * MINUTE])]
  .concat([1, 2, 6, 12].map((n) => n * HOUR))
  .concat([1, 7, 70, 700].map((n) => n * DAY))
  .sort((a, b) => a - b);
const LOG_TICKS = [1, 10, 100, SECOND, 10 * SECOND, MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 10 * DAY, 100 * DAY];
const FLATTENING_RATIO = 20;

/** @param {string} name */
const colourOf = (name) => () => getComputedStyle(document.body).getPropertyValue(name);

/** @param {number} ms */
function tick(ms) {
  const clock = time(ms).slice(11, 16);
  return clock === "00:00" ? day(ms) : clock;
}

/**
 * Durations get a logarithmic scale where the highest point would flatten a line.
 * @param {Pick<Drawing, "series" | "isDuration">} drawing
 */
export function isLogarithmic({ series, isDuration }) {
  const lines = series.map(({ values }) => values.flatMap((value) => value || []).sort((a, b) => a - b));
  const medians = lines.flatMap((values) => values[values.length >> 1] ?? []);
  return Boolean(isDuration) && Math.max(...lines.flat()) > FLATTENING_RATIO * Math.min(...medians);
}

/**
 * Stacked bars are drawn tallest first, and dashed lines over them.
 * @template T
 * @param {Drawing} drawing
 * @param {T[]} items One for each series.
 */
const inDrawingOrder = ({ series, bars }, items) =>
  bars
    ? [...items.filter((_, n) => !series[n].isDashed).reverse(), ...items.filter((_, n) => series[n].isDashed)]
    : items;

/**
 * A point stands at the middle of its bucket. Stacked bars are running totals.
 * @param {Drawing} drawing
 * @returns {import("uplot").AlignedData}
 */
export function dataOf(drawing) {
  const { edges, series, bars } = drawing;
  const middles = edges.slice(1).map((end, index) => (edges[index] + end) / 2);
  const totals = middles.map(() => 0);
  const least = isLogarithmic(drawing) ? 1 : -Infinity;
  const columns = series.map(({ values, isDashed }) =>
    values.map((value, index) => {
      if (!bars || isDashed) return value === null ? null : Math.max(value, least);
      totals[index] += value ?? 0;
      return totals[index];
    }),
  );
  return [middles, ...inDrawingOrder(drawing, columns)];
}

/**
 * @param {Series} series
 * @param {boolean} [bars]
 * @returns {import("uplot").Series}
 */
function lookOf({ colour: name, isDashed }, bars) {
  const colour = colourOf(name);
  if (isDashed) return { stroke: colour, width: 1.25, dash: [4, 4], spanGaps: true, points: { show: false } };
  if (bars) return { fill: colour, width: 0, paths: uPlot.paths.bars?.({ size: [0.84, 64] }), points: { show: false } };
  return { stroke: colour, width: 1.5, spanGaps: true, points: { show: true, size: 3.5, fill: colour } };
}

/**
 * @param {import("uplot")} plot
 * @param {Drawing} drawing
 */
function drawBands(plot, { bands = [], shade = "--band", edges }) {
  const [first, last] = [edges[0], edges[edges.length - 1]];
  /** @param {number} ms */
  const place = (ms) => plot.valToPos(Math.min(Math.max(ms, first), last), "x", true);
  plot.ctx.fillStyle = colourOf(shade)();
  for (const { from = first, to = last } of bands)
    plot.ctx.fillRect(place(from), plot.bbox.top, place(to) - place(from), plot.bbox.height);
}

/**
 * @param {{current: Drawing}} latest
 * @param {(index: number | null) => void} onCursor
 * @returns {Omit<import("uplot").Options, "width" | "height">}
 */
export function optionsOf(latest, onCursor) {
  const { series, bars, format, isDuration } = latest.current;
  const axis = { stroke: colourOf("--muted"), font: "11px system-ui, sans-serif", ticks: { show: false } };
  const isLog = isLogarithmic(latest.current);
  /** @type {import("uplot").Scale} */
  const y = isLog
    ? { distr: 3, range: (_, least, most) => [LOG_TICKS.findLast((ms) => ms <= least) ?? 1, most * 1.2] }
    : { range: (_, least, most) => [Math.min(least, 0), most || 1] };
  /** @type {import("uplot").Axis} */
  const yTicks = isLog
    ? { splits: (_, __, least, most) => LOG_TICKS.filter((ms) => ms >= least && ms <= most), filter: (_, all) => all }
    : { incrs: bars ? WHOLE_STEPS : isDuration ? DURATION_STEPS : undefined };
  return {
    ms: 1,
    tzDate: (ms) => uPlot.tzDate(new Date(ms), zone()),
    padding: [10, 18, 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: !bars }, drag: { x: false, y: false, setScale: false } },
    scales: { x: { range: () => [latest.current.edges[0], Math.max(...latest.current.edges)] }, y },
    axes: [
      { ...axis, size: 26, space: 70, grid: { show: false }, values: (_, ticks) => ticks.map(tick) },
      {
        ...axis,
        ...yTicks,
        size: 58,
        space: 26,
        grid: { stroke: colourOf("--line"), width: 1 },
        values: (_, ticks) => ticks.map(format),
      },
    ],
    series: [{}, ...inDrawingOrder(latest.current, series).map((each) => lookOf(each, bars))],
    hooks: {
      setCursor: [(plot) => onCursor(plot.cursor.idx ?? null)],
      drawClear: [(plot) => drawBands(plot, latest.current)],
    },
  };
}
