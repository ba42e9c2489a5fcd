import { Attributes } from "../attributes/page.js";
import { Executions } from "../executions/page.js";
import { Insights } from "../insights/page.js";
import { Monitors } from "../monitors/page.js";
import { Overview } from "../overview/page.js";
import { Run } from "../run/page.js";
import { Steps } from "../steps/page.js";

/**
 * Those with a title are in the header. A query carries over between pages that query the same thing.
 * @type {{name: string, title?: string, queries?: string, Page: (props: PageProps) => Markup}[]}
 */
export const PAGES = [
  { name: "overview", title: "Overview", Page: Overview },
  { name: "executions", title: "Executions", queries: "runs", Page: Executions },
  { name: "insights", title: "Insights", queries: "runs", Page: Insights },
  { name: "steps", title: "Steps", queries: "steps", Page: Steps },
  { name: "monitors", title: "Monitors", Page: Monitors },
  { name: "attributes", title: "Attributes", Page: Attributes },
  { name: "execution", Page: Run },
];

/** @param {View} view */
export const pageOf = (view) => PAGES.find(({ name }) => name === view.page) ?? PAGES[0];
