// A certified OIDC provider on loopback. Prints its issuer, then serves until stdin closes.
// Argument: the console URL. Any email signs in without a password; its domain selects the `email_verified` claim.

import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

import Provider from "oidc-provider";

const VERIFIED = { "unverified.test": false, "string.test": "true", "false.test": "false", "silent.test": undefined };
const site = process.argv[2];
const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;

const urls = { redirect_uris: [`${site}callback`], post_logout_redirect_uris: [site] };
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const provider = new Provider(issuer, {
  clients: [
    { client_id: "public", token_endpoint_auth_method: "none", ...urls },
    { client_id: "confidential", client_secret: "the-client-secret", ...urls },
  ],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["testing"] },
  claims: { email: ["email", "email_verified"] },
  pkce: { required: () => true },
  features: {
    devInteractions: { enabled: false },
    rpInitiatedLogout: {
      logoutSource(context, form) {
        context.body = `<!doctype html>${form}<button form="op.logoutForm" name="logout" value="yes">Leave</button>`;
      },
    },
  },
  renderError: (context, error) => (context.body = error),
  findAccount(_, email) {
    const domain = email.split("@")[1];
    const email_verified = domain in VERIFIED ? VERIFIED[domain] : true;
    return { accountId: email, claims: () => ({ sub: email, email, email_verified }) };
  },
});

async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    return response.end('<form method="post"><input name="email"><button>Continue</button></form>');
  }
  const accountId = new URLSearchParams(await text(request)).get("email");
  if (!accountId) return provider.interactionFinished(request, response, { error: "access_denied" });
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const protocol = provider.callback();
server.on("request", (request, response) =>
  (request.url.startsWith("/interaction/") ? interact : protocol)(request, response),
);
console.log(`issuer ${issuer}`);
process.stdin.on("end", () => process.exit()).resume();
