// Types for the checker. Browsers never load this file.

declare const preactHooks: typeof import("preact/hooks");
declare const htm: { bind(h: unknown): (strings: TemplateStringsArray, ...holes: Hole[]) => Markup };
declare const React: Json;
declare const ReactDOM: Json;
declare const GraphiQL: Json;

// biome-ignore lint/suspicious/noExplicitAny: the server's schema checks these
type Json = any;
type Markup = import("preact").ComponentChildren;
type Hole = Markup | ((...values: Json[]) => unknown);

/** What the address says. */
type View = Record<string, string | undefined>;
/** The namespaces of a view, and the attributes on which they agree. */
type Scope = { namespaces: string[]; definitions: { key: string; type: string }[]; isEmpty: boolean };
type PageProps = { view: View; scope: Scope };

type Operation = { query: string; variables?: Record<string, Json>; operationName?: string };
type Failure = Error & { code?: string; position?: number; missingShards?: string[] };
type Answer<Data> = {
  data?: Data;
  error?: Failure;
  /** When the data was asked for. */
  at?: number;
  /** The data is that of an earlier subject. */
  isOutdated: boolean;
  isSlow: boolean;
  reload(): void;
};

type Value = { type: string; text: string };
type Group = { keys: (Value | null)[]; values: ({ number: number | null; text: string } | null)[] };
type Shard = { backend: string; epoch: number | null; problem: string | null };
type Source = { name: string; phase: string; lagMs: string; isFollowed: boolean; isFailing: boolean };
type Freshness = { complete: boolean; shards: Shard[]; sources?: Source[] | null };
type Completeness = {
  freshness: Freshness;
  degraded?: { key: string; staleCount: string; unparseableCount: string }[] | null;
};
type Connection<Item> = Completeness & { nodes: Item[]; pageInfo: { hasNextPage: boolean; endCursor: string | null } };

type RunKey = { namespace: string; workflowId: string; executionId?: string | null };
type Run = RunKey & { executionId: string; status: string; [member: string]: Json };
type Step = {
  stepId: string;
  name: string;
  kind: string | null;
  status: string;
  attempt: number | null;
  errorType: string | null;
  execution?: Run | null;
} & Record<"scheduledAt" | "startedAt" | "closedAt" | "waitMs" | "durationMs" | "ageMs", string | null>;

/** A field or an attribute: its `name` in a query, and its `selector` in an aggregate. */
type Subject = { name: string; label: string; type: string; selector: object; member?: string; key?: string };
/** Times are epoch milliseconds. A span with no `to` is open to the future. */
type Span = { from?: number; to?: number };
/** What differs between runs and steps. */
type Entity = {
  name: "EXECUTIONS" | "STEPS";
  noun: string;
  root: string;
  typePrefix: string;
  statuses: string[];
  flags: string[];
  example: string;
  /** The time that ranges and charts go by. */
  time: { name: string; member: string; field: string; verb: string };
  ended: object;
  subjects(scope: Scope): Subject[];
  within(span: Span): object;
  /** The view that lists them. */
  list: View;
};

type Series = { label: Markup; colour: string; values: (number | null)[]; isDashed?: boolean; condition?: string };
/** The start of each bucket, and then the end of the last. */
type Edges = number[];
