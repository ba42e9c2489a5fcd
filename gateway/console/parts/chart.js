// A chart over time buckets. Click a bucket or drag across several, or do the same with the arrow keys and Enter.
import { html, useLayoutEffect, useRef, useState } from "../preact.js";
import { time } from "./format.js";
import { Dot } from "./parts.js";
import { dataOf, isLogarithmic, optionsOf } from "./plot.js";

/** @typedef {{from: number, to: number, series?: Series, least?: number}} Choice */
/**
 * `onClick` gets the series under the pointer. `onDrag` gets the least value, if a drag over durations had height.
 * @typedef {import("./plot.js").Drawing & {
 *   label: string, height?: number, onClick?: (choice: Choice) => void, onDrag?: (choice: Choice) => void
 * }} ChartProps
 */

const DARK = matchMedia("(prefers-color-scheme: dark)");
const NEAR_PIXELS = 12;
const NOTHING = { left: 0, top: 0, width: 0, height: 0 };

/**
 * The part of a bar that is at a height, or the line that is near it.
 * @param {import("uplot")} plot
 * @param {ChartProps} props
 * @param {number} index
 * @param {number} top
 */
function seriesAt(plot, { series, bars }, index, top) {
  const drawn = series.filter(({ values, isDashed }) => !isDashed && values[index] !== null);
  /** @param {Series[]} some */
  const heightOf = (some) =>
    plot.valToPos(
      some.reduce((sum, { values }) => sum + Number(values[index]), 0),
      "y",
    );
  if (bars) return drawn.find((_, place) => heightOf(drawn.slice(0, place + 1)) < top);
  /** @param {Series} line */
  const distance = (line) => Math.abs(heightOf([line]) - top);
  return drawn.filter((line) => distance(line) <= NEAR_PIXELS).sort((a, b) => distance(a) - distance(b))[0];
}

/**
 * @param {ChartProps} props
 * @param {number} one
 * @param {number} other
 */
const spanOf = ({ edges }, one, other) => ({ from: edges[Math.min(one, other)], to: edges[Math.max(one, other) + 1] });

/**
 * @param {import("uplot")} plot
 * @param {{from: number, to: number}} span
 * @param {number} [bottom]
 */
function highlight(plot, { from, to }, bottom = plot.over.clientHeight) {
  const left = plot.valToPos(from, "x");
  plot.setSelect({ left, width: plot.valToPos(to, "x") - left, top: 0, height: bottom }, false);
}

/**
 * Pointer events serve a mouse and a finger alike.
 * @param {import("uplot")} plot
 * @param {{current: ChartProps}} latest
 * @param {PointerEvent} down
 */
function followPointer(plot, latest, down) {
  if (down.button !== 0 || !latest.current.onClick) return;
  const box = plot.over.getBoundingClientRect();
  /** @param {PointerEvent} event */
  function readTo(event) {
    const [first, last] = [down, event].map(({ clientX }) => plot.posToIdx(clientX - box.left));
    const lowest = Math.min(Math.max(down.clientY, event.clientY) - box.top, box.height);
    const hasHeight = latest.current.isDuration && Math.abs(event.clientY - down.clientY) > 2 * NEAR_PIXELS;
    return { span: spanOf(latest.current, first, last), last, lowest, hasHeight, isDrag: hasHeight || first !== last };
  }
  const controller = new AbortController();
  const end = () => {
    controller.abort();
    plot.setSelect(NOTHING, false);
  };
  /** @param {PointerEvent} event */
  function onMove(event) {
    const { span, lowest, hasHeight } = readTo(event);
    highlight(plot, span, hasHeight ? lowest : undefined);
  }
  /** @param {PointerEvent} event */
  function onUp(event) {
    const { span, last, lowest, hasHeight, isDrag } = readTo(event);
    end();
    if (isDrag) latest.current.onDrag?.({ ...span, least: hasHeight ? plot.posToVal(lowest, "y") : undefined });
    else latest.current.onClick?.({ ...span, series: seriesAt(plot, latest.current, last, lowest) });
  }
  addEventListener("pointermove", onMove, controller);
  addEventListener("pointerup", onUp, controller);
  addEventListener("pointercancel", end, controller);
}

/** @param {ChartProps} props */
export function Chart(props) {
  const { label, edges, series, bars, bands, format, height = 170, onClick, onDrag } = props;
  const box = useRef(/** @type {Json} */ (null));
  const plot = useRef(/** @type {import("uplot")} */ (/** @type {unknown} */ (null)));
  const latest = useRef(props);
  const anchor = useRef(0); // where a selection by keyboard began
  const [index, setIndex] = useState(/** @type {number | null} */ (null));
  const buckets = edges.length - 1;
  latest.current = props;

  useLayoutEffect(() => {
    const size = () => ({ width: box.current.clientWidth, height });
    const chart = new uPlot({ ...size(), ...optionsOf(latest, setIndex) }, dataOf(props), box.current);
    const observer = new ResizeObserver(() => chart.width !== size().width && chart.setSize(size()));
    const redraw = () => chart.redraw();
    plot.current = chart;
    chart.over.addEventListener("pointerdown", (down) => followPointer(chart, latest, down));
    observer.observe(box.current);
    DARK.addEventListener("change", redraw);
    return () => {
      observer.disconnect();
      DARK.removeEventListener("change", redraw);
      chart.destroy();
    };
  }, [series.map(({ colour, isDashed }) => `${colour} ${isDashed}`).join(), isLogarithmic(props), format]);
  useLayoutEffect(
    () => plot.current.setData(dataOf(props)),
    [JSON.stringify([edges, bands, series.map(({ values }) => values)])],
  );

  /** @param {KeyboardEvent} event */
  function onKeyDown({ key, shiftKey }) {
    if (key === "Enter" && index !== null) {
      const span = spanOf(props, shiftKey || plot.current.select.width ? anchor.current : index, index);
      const act = plot.current.select.width ? onDrag : onClick;
      plot.current.setSelect(NOTHING, false);
      act?.(span);
    }
    const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!move) return;
    const next = Math.min(Math.max((index ?? buckets) + move, 0), buckets - 1);
    if (!shiftKey) plot.current.setSelect(NOTHING, false);
    else if (!plot.current.select.width) anchor.current = index ?? next;
    plot.current.setCursor({ left: plot.current.valToPos((edges[next] + edges[next + 1]) / 2, "x"), top: 0 });
    if (shiftKey && onDrag) highlight(plot.current, spanOf(props, anchor.current, next));
  }

  const help = onClick ? "Arrow keys choose a time, Shift extends it, and Enter acts on it." : "Arrow keys read it.";
  return html`<div class="chart" tabindex="0" role="group" aria-label="${label}. ${help}" onKeyDown=${onKeyDown}>
    <div ref=${box} />
    ${
      index !== null &&
      index < buckets &&
      html`<div class="popover readout ${index > buckets / 2 ? "left" : ""}" role="status">
        <b>${time(edges[index]).slice(0, 16)}</b>
        ${series
          .filter(({ values }) => (bars ? values[index] : values[index] !== null))
          .map(
            ({ label, colour, values }) =>
              html`<div><span><${Dot} colour=${colour} />${label}</span>${format(values[index])}</div>`,
          )}
      </div>`
    }
  </div>`;
}
