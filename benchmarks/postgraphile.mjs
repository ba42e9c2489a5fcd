// PostGraphile on Runglass's own tables, with its development aids off.
import { createServer } from "node:http";
import { postgraphile } from "postgraphile";
import { makePgService } from "postgraphile/adaptors/pg";
import { grafserv } from "postgraphile/grafserv/node";
import { PostGraphileAmberPreset } from "postgraphile/presets/amber";
import { jsonPgSmartTags } from "postgraphile/utils";

// These let it sort exactly as our indexes do, and find a run's events.
const ofRun = "(namespace_id, execution_key, workflow_hash)";
const tags = jsonPgSmartTags({
  version: 1,
  config: {
    attribute: { "public.executions.execution_key": { tags: { behavior: "+orderBy +attribute:orderBy" } } },
    class: { "public.events": { tags: { foreignKey: `${ofRun} references executions ${ofRun}|@foreignFieldName events` } } },
  },
});

const server = createServer();
const instance = postgraphile({
  extends: [PostGraphileAmberPreset],
  plugins: [tags],
  // It offers only the first column of each index for filters and orders, and ours is the namespace.
  disablePlugins: ["PgIndexBehaviorsPlugin"],
  pgServices: [makePgService({ connectionString: process.env.DATABASE_URL, schemas: ["public"], pubsub: false })],
  grafserv: { graphiql: false, watch: false, websockets: false },
  grafast: { explain: false },
});
await instance.getSchema();
await instance.createServ(grafserv).addTo(server);
server.listen(Number(process.env.PORT), "127.0.0.1");
