// Runs and steps, as the pages that serve both see them.
import { FIELDS, FLAGS, HIDEABLE, STEP_FIELDS } from "../fields.js";
import { iso, words } from "../parts/format.js";
import { nameOf } from "./language.js";

export const FAILURES = ["FAILED", "TIMED_OUT"];
export const FAILED = { status: { in: FAILURES } };
export const HAS_FAILED = "Status IN (failed, timed_out)";

/** @param {Span} span */
export const timeTest = ({ from, to }) => ({
  gte: from === undefined ? undefined : iso(from),
  lt: to === undefined ? undefined : iso(to),
});

/**
 * @param {[string, string]} field
 * @returns {Subject & {member: string, selector: {field: string}}}
 */
function fieldOf([name, type]) {
  const member = name === "Id" ? "executionId" : name[0].toLowerCase() + name.slice(1);
  const field = member.replace(/[A-Z]/g, "_$&").toUpperCase();
  return { name, type, label: words(field.replace(/_(MS|AT)$/, "")), member, selector: { field } };
}

/**
 * A registered attribute can hide a field's name, and then the field goes by its GraphQL spelling.
 * @param {Scope} scope
 */
const runFields = ({ definitions }) =>
  Object.entries(FIELDS)
    .map(fieldOf)
    .map((field) => {
      const isHidden = HIDEABLE.includes(field.name) && definitions.some(({ key }) => key === field.name);
      return isHidden ? { ...field, name: field.member } : field;
    });

/** @param {Scope} scope */
const attributes = ({ definitions }) =>
  definitions.map(({ key, type }) => ({
    name: nameOf(key),
    type,
    label: nameOf(key),
    key,
    selector: { attribute: key },
  }));

/** @type {Entity} */
export const RUNS = {
  name: "EXECUTIONS",
  noun: "run",
  root: "aggregate",
  typePrefix: "",
  statuses: [...FAILURES, "TERMINATED", "CANCELLED", "PENDING", "RUNNING", "WAITING", "CONTINUED", "COMPLETED"],
  flags: FLAGS,
  example: "A workflow id, or a filter such as  Status = failed AND Duration > 5m",
  time: { name: "StartedAt", member: "startedAt", field: "STARTED_AT", verb: "started" },
  ended: { isTerminal: true },
  subjects: (scope) => [...runFields(scope), ...attributes(scope)],
  within: (span) => (span.from === undefined ? {} : { startedAt: timeTest(span) }),
  list: { page: "executions" },
};

/** @type {Entity} */
export const STEPS = {
  name: "STEPS",
  noun: "step",
  root: "aggregateSteps",
  typePrefix: "Step",
  statuses: [...FAILURES, "CANCELLED", "ABANDONED", "SKIPPED", "SCHEDULED", "RUNNING", "COMPLETED"],
  flags: ["IsOpen"],
  example: "A filter of steps, such as  Attempt > 1 AND Execution.TaskQueue = orders",
  time: { name: "ClosedAt", member: "closedAt", field: "CLOSED_AT", verb: "ended" },
  ended: { isOpen: false },
  subjects: (scope) => [
    ...Object.entries(STEP_FIELDS).map(fieldOf),
    ...[
      ...runFields(scope).map((field) => ({ ...field, selector: { executionField: field.selector.field } })),
      ...attributes(scope),
    ].map(({ name, type, selector }) => ({ name: `Execution.${name}`, label: `Execution.${name}`, type, selector })),
  ],
  // An open step belongs to any span that reaches the present.
  within(span) {
    if (span.from === undefined) return {};
    return span.to === undefined
      ? { or: [{ closedAt: timeTest(span) }, { isOpen: true }] }
      : { closedAt: timeTest(span) };
  },
  list: { page: "steps", show: "list" },
};

/** @param {string} [name] */
export const entityNamed = (name) => (name === "STEPS" ? STEPS : RUNS);
