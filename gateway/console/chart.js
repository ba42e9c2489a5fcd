// A chart over time buckets. Drag across it, click a bucket, or walk it with the arrow keys and press Enter.
import { iso, time } from "./format.js";
import { Dot } from "./parts.js";
import { html, useLayoutEffect, useRef, useState } from "./preact.js";

const DARK = matchMedia("(prefers-color-scheme: dark)");
const DRAG_PIXELS = 4;
const NEAR_PIXELS = 12;
const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6, 7, 8].flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));

const colourOf = (name) => () => getComputedStyle(document.body).getPropertyValue(name);
const DAYS = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });
const tick = (ms) => (ms % 86400e3 ? iso(ms).slice(11, 16) : DAYS.format(ms));

/** A point stands at the middle of its bucket. Stacked bars are running totals, drawn tallest first. */
function dataOf({ slots, step, series, bars }) {
  const totals = slots.map(() => 0);
  const stacked = () => series.map(({ values }) => values.map((value, index) => (totals[index] += value))).reverse();
  return [slots.map((slot) => slot + step / 2), ...(bars ? stacked() : series.map(({ values }) => values))];
}

function optionsOf(latest, onCursor) {
  const { series, bars, format, steps = bars ? WHOLE_STEPS : undefined } = latest.current;
  const axis = { stroke: colourOf("--muted"), font: "11px system-ui, sans-serif", ticks: { show: false } };
  const look = (colour) =>
    bars
      ? { fill: colour, width: 0, paths: uPlot.paths.bars({ size: [0.84, 64] }), points: { show: false } }
      : { stroke: colour, width: 1.5, points: { show: true, size: 3.5, fill: colour } };
  return {
    ms: 1,
    tzDate: (ms) => uPlot.tzDate(new Date(ms), "Etc/UTC"),
    padding: [10, 16, 0, 0],
    legend: { show: false },
    focus: { alpha: bars ? 1 : 0.3 },
    cursor: {
      y: false,
      points: { show: !bars },
      focus: { prox: bars ? -1 : NEAR_PIXELS },
      drag: { setScale: false, dist: DRAG_PIXELS },
    },
    scales: {
      x: { range: () => [latest.current.slots[0], latest.current.slots.at(-1) + latest.current.step] },
      y: { range: (_, __, most) => [0, most || 1] },
    },
    axes: [
      { ...axis, size: 26, space: 70, grid: { show: false }, values: (_, ticks) => ticks.map(tick) },
      {
        ...axis,
        size: 58,
        space: 26,
        incrs: steps,
        grid: { stroke: colourOf("--line"), width: 1 },
        values: (_, ticks) => ticks.map(format),
      },
    ],
    series: [{}, ...(bars ? series.toReversed() : series).map(({ colour }) => look(colourOf(colour)))],
    hooks: { setCursor: [(plot) => onCursor(plot.cursor.idx)] },
  };
}

/** The part of a bar that is under the pointer, or the line that is near it. */
function seriesAt(chart, { series, bars }, index) {
  const { top } = chart.cursor;
  let total = 0;
  if (bars) return series.find(({ values }) => (total += values[index]) > chart.posToVal(top, "y"));
  const distance = ({ values }) => Math.abs(chart.valToPos(values[index], "y") - top);
  const near = series.filter((line) => line.values[index] !== null && distance(line) <= NEAR_PIXELS);
  return near.sort((a, b) => distance(a) - distance(b))[0];
}

/** `series` are {label, colour, values}. `onPick` gets a span, and the series under the pointer if there is one. */
export function Chart(props) {
  const { label, slots, step, series, bars, format, height } = props;
  const [box, plot, latest] = [useRef(), useRef(), useRef()];
  const [index, setIndex] = useState(null);
  latest.current = props;

  function pick(first, last, chosen) {
    const { slots, step, onPick } = latest.current;
    setIndex(null);
    onPick(slots[first], slots[last] + step, chosen);
  }

  useLayoutEffect(() => {
    const size = () => ({ width: box.current.clientWidth, height });
    const chart = (plot.current = new uPlot({ ...size(), ...optionsOf(latest, setIndex) }, dataOf(props), box.current));
    chart.over.addEventListener("mousedown", (down) => {
      if (down.button !== 0) return;
      const at = ({ clientX }) => chart.posToIdx(clientX - chart.over.getBoundingClientRect().left);
      const release = (up) => {
        const [from, to] = [at(down), at(up)];
        chart.setSelect({ width: 0, height: 0 }, false);
        pick(Math.min(from, to), Math.max(from, to), from === to ? seriesAt(chart, latest.current, to) : null);
      };
      addEventListener("mouseup", release, { once: true });
    });
    const observer = new ResizeObserver(() => chart.width !== size().width && chart.setSize(size()));
    const redraw = () => chart.redraw();
    observer.observe(box.current);
    DARK.addEventListener("change", redraw);
    return () => {
      observer.disconnect();
      DARK.removeEventListener("change", redraw);
      chart.destroy();
    };
  }, [series.map(({ colour }) => colour).join(), bars]);
  useLayoutEffect(() => plot.current.setData(dataOf(props)), [JSON.stringify([slots, series])]);

  function onKeyDown({ key }) {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (key === "Enter" && index !== null) pick(index, index);
    if (!move) return;
    const next = Math.min(Math.max((index ?? slots.length) + move, 0), slots.length - 1);
    plot.current.setCursor({ left: plot.current.valToPos(slots[next] + step / 2, "x"), top: 0 });
  }

  return html`<div class="chart" tabindex="0" role="group" onKeyDown=${onKeyDown}
    aria-label="${label}. Arrow keys choose a time, and Enter shows its runs.">
    <div ref=${box} />
    ${
      slots[index] !== undefined &&
      html`<div class="popover readout ${index > slots.length / 2 ? "left" : ""}" role="status">
      <b>${time(iso(slots[index])).slice(0, 16)} UTC</b>
      ${series
        .filter(({ values }) => (bars ? values[index] : values[index] != null))
        .map(
          ({ label, colour, values }) =>
            html`<div><span><${Dot} colour=${colour} />${label}</span>${format(values[index])}</div>`,
        )}
    </div>`
    }
  </div>`;
}
