// The charts of a ranking's first groups. A click leads to the runs, and a drag asks what is different about them.
import { go, linkTo } from "../data/view.js";
import { Chart } from "../parts/chart.js";
import { count, percent } from "../parts/format.js";
import { Incomplete, Notice } from "../parts/notices.js";
import { Card, Key, Legend } from "../parts/parts.js";
import { isLogarithmic } from "../parts/plot.js";
import { html } from "../preact.js";
import { MOST_LINES } from "../query/buckets.js";
import { STEPS } from "../query/entities.js";
import { allOf } from "../query/language.js";
import { during, narrowed } from "../query/range.js";
import { percentileIn } from "./figures.js";
import { listBehind, monitorOf } from "./links.js";

/** @typedef {import("./groups.js").Trends} Trends */
/** @typedef {import("./figures.js").Figure} Figure */

const MOST_OPEN = 0.05;

/**
 * There is a line for each group, or with no groups for each figure. Bars have one line for the period before.
 * @param {Trends} trends
 * @param {Figure[]} figures
 * @param {boolean} bars
 * @returns {Series[]}
 */
function seriesOf({ question: { by }, lines }, figures, bars) {
  const drawn = lines.flatMap((line) =>
    figures.map(({ name, label }, index) => ({
      label: by ? html`<${Key} value=${line.key} />` : label.replace("Duration ", ""),
      colour: by ? line.colour : `--series-${index % 5}`,
      condition: line.condition,
      values: line.points.map((numbers) => numbers[name]),
      before: line.before?.map((numbers) => numbers[name]),
    })),
  );
  const totals = drawn[0].before?.map((_, index) =>
    drawn.reduce((sum, { before }) => sum + Number(before?.[index]), 0),
  );
  if (!totals) return drawn;
  if (bars) return [...drawn, { label: "Period before", colour: "--muted", values: totals, isDashed: true }];
  const dashed = drawn.map(({ label, colour, before = [] }) => ({
    label: [label, ", before"],
    colour,
    values: before,
    isDashed: true,
  }));
  return [...drawn, ...dashed];
}

/**
 * The buckets whose outcomes are still to come. Runs that end quickly would otherwise speak for all of them.
 * @param {Trends} trends
 * @returns {Span[]}
 */
function unfinishedIn({ edges, lines }) {
  const isUnfinished = (/** @type {import("./figures.js").Numbers} */ { open, count }) =>
    Number(open) > MOST_OPEN * Number(count);
  return edges
    .slice(1)
    .flatMap((to, index) =>
      lines.some(({ points }) => isUnfinished(points[index])) ? { from: edges[index], to } : [],
    );
}

/**
 * @param {{view: View, trends: Trends, title: string, hints?: string[], figures: Figure[], main: Figure,
 *   hasLegend?: boolean}} props
 */
function Trend({ view, trends, title, hints = [], figures, main, hasLegend }) {
  const { question, span, edges } = trends;
  const bars = main.format === count;
  const bands = bars ? [] : unfinishedIn(trends);
  const drawing = { series: seriesOf(trends, figures, bars), isDuration: Boolean(main.field), bands, shade: "--line" };
  const notes = [
    isLogarithmic(drawing) && "Log scale",
    bands.length > 0 && `Shaded: incomplete, as over ${percent(MOST_OPEN)} are still open`,
  ];
  /** @param {import("../parts/chart.js").Choice} choice */
  const onClick = (choice) =>
    go({ ...listBehind(question, choice.series?.condition, main), ...narrowed(span, choice) });
  /** @param {import("../parts/chart.js").Choice} choice */
  function onDrag({ from, to, least = 0 }) {
    const slow = least >= 1 && `${main.field} >= ${Math.round(least)}ms`;
    go({ ...view, select: allOf(main.only, slow, during(question.entity.time.name, { from, to })) });
  }
  const legend = drawing.series.filter(({ isDashed }) => hasLegend && !isDashed);
  return html`<${Card} title=${title} hint=${[...hints, ...notes].filter(Boolean).join(". ")}
    tools=${html`${legend.map((each) => html`<${Legend} ...${each} />`)}
      <a class="button" href=${linkTo(monitorOf(question, main.monitored))}>Monitor this</a>`}>
    <${Chart} label=${title} edges=${edges} bars=${bars} format=${main.format} ...${drawing} onClick=${onClick} onDrag=${onDrag} />
  <//>`;
}

/** @param {{view: View, trends: Trends | null}} props */
export function TrendCards({ view, trends }) {
  if (!trends?.edges.length) return html`<p class="card empty">None of these has a time in this range to chart.</p>`;
  const { entity, by, figures } = trends.question;
  const named = Object.fromEntries(figures.map((figure) => [figure.name, figure]));
  const chosen = named[`p${percentileIn(trends.question.view)}`];
  const durations = by ? [chosen] : figures.filter(({ field }) => field === "DurationMs");
  /** @param {string} title @param {Figure} main @param {object} [more] */
  const trend = (title, main, more) =>
    html`<${Trend} view=${view} trends=${trends} title=${title} main=${main} figures=${[main]} ...${more} />`;
  const volume = trend(`${named.count.label} ${entity.time.verb} per ${trends.axis.bucket.label}`, named.count, {
    hasLegend: Boolean(by),
    hints: [
      trends.lines.length === MOST_LINES && `The first ${MOST_LINES} groups`,
      trends.lines[0].before && "Dashed: the period before",
    ],
  });
  return html`<div class="stack">
    <${Incomplete} of=${trends.answers} />
    ${trends.axis.isCut && html`<${Notice}>The charts show only the newest years. Choose a time range.<//>`}
    ${volume}
    <div class="halves">
      ${trend("Failure rate", named.rate, { hints: ["Failed or timed out, of those that ended"] })}
      ${trend(by ? chosen.label : "Duration", chosen, { figures: durations, hasLegend: !by })}
      ${entity === STEPS && [trend("Retried steps", named.retried), trend(named.wait.label, named.wait)]}
    </div>
  </div>`;
}
