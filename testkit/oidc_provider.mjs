// Serves oidc-provider on loopback, and a proxy for gateways. A test sets it up through the routes under /test.
import { generateKeyPairSync } from "node:crypto";
import { createServer, request as forward } from "node:http";
import { json, text } from "node:stream/consumers";
import Provider from "oidc-provider";

const PREFIX = "/tools/runglass";
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
// The package's own pages load fonts from the internet.
const page = (body) => `<!doctype html><link rel="icon" href="data:,"><title>Provider</title>${body}`;
const state = { accounts: {}, failing: [], grants: [], upstreams: [] };
let provider;

function configure({ clients, refreshTokens, claimsInIdToken, accessTokenClaims, api, revocation, renewedIdToken }) {
  const isRenewal = (context) => context.oidc?.params?.grant_type === "refresh_token";
  const isBare = (context) => renewedIdToken === "bare" && isRenewal(context);
  provider = new Provider(issuer, {
    clients,
    jwks: { keys: [key] },
    cookies: { keys: ["for the tests"] },
    claims: { profile: ["name", "groups", "roles"], email: ["email", "email_verified"] },
    conformIdTokenClaims: !claimsInIdToken,
    pkce: { required: () => true },
    issueRefreshToken: () => refreshTokens,
    rotateRefreshToken: true,
    extraTokenClaims: () => accessTokenClaims,
    findAccount: (context, sub) =>
      state.accounts[sub] && { accountId: sub, claims: () => ({ sub, ...(isBare(context) || state.accounts[sub]) }) },
    renderError: (context, { error }) => (context.body = page(error)),
    ttl: { AccessToken: 600, ClientCredentials: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
    features: {
      clientCredentials: { enabled: true },
      devInteractions: { enabled: false },
      revocation: { enabled: revocation ?? true },
      userinfo: { enabled: !renewedIdToken },
      resourceIndicators: {
        defaultResource: () => api ?? undefined,
        useGrantedResource: () => true,
        getResourceServerInfo: () => ({ audience: "runglass", scope: "", accessTokenFormat: "jwt" }),
      },
      rpInitiatedLogout: {
        logoutSource: (context, form) =>
          (context.body = page(`${form}<button form="op.logoutForm" name="logout" value="yes">Sign out</button>`)),
      },
    },
  });
  provider.use(async (context, next) => {
    await next();
    if (renewedIdToken === "none" && isRenewal(context)) delete context.body.id_token;
  });
  provider.on("grant.success", (context) => state.grants.push(context.oidc.params.grant_type));
  provider.on("grant.revoked", () => state.grants.push("revoked"));
}

async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    return response.end(page(`<form method="post"><input name="user" aria-label="User"><button>Continue</button></form>`));
  }
  const accountId = new URLSearchParams(await text(request)).get("user");
  if (!state.accounts[accountId]) return provider.interactionFinished(request, response, { error: "access_denied" });
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const server = createServer(async (request, response) => {
  if (request.url === "/test/configure") configure(await json(request));
  else if (request.url === "/test/state") Object.assign(state, await json(request));
  else if (state.failing.includes(request.url)) return response.writeHead(503).end();
  else if (request.url.startsWith("/interaction/")) return interact(request, response);
  else return provider.callback()(request, response);
  response.end(JSON.stringify(state));
});
const proxy = createServer((request, response) => {
  if (!request.url.startsWith(`${PREFIX}/`)) return response.writeHead(404).end();
  state.upstreams.push(state.upstreams.shift());
  const { method, headers, url } = request;
  const onward = forward(state.upstreams[0] + url.slice(PREFIX.length), { method, headers }, (answer) =>
    answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
  );
  response.on("close", () => onward.destroy());
  request.pipe(onward.on("error", () => response.destroy()));
});
for (const each of [server, proxy]) await new Promise((resolve) => each.listen(0, "127.0.0.1", resolve));
// To a browser, localhost is another site than the gateways' 127.0.0.1.
const issuer = `http://localhost:${server.address().port}`;
console.log(issuer, `http://127.0.0.1:${proxy.address().port}${PREFIX}`);
process.stdin.on("end", () => process.exit()).resume();
