// A real OpenID Connect provider. Its people are in a JSON file, and it takes any password.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [library, port, callback, people] = process.argv.slice(2);
const { default: Provider } = await import(pathToFileURL(library));

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "taskyard", client_secret: "client-secret", redirect_uris: [callback] }],
  claims: { email: ["email", "email_verified"], profile: ["groups"] },
  pkce: { required: () => true },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email_verified: true, ...JSON.parse(readFileSync(people))[sub] }),
  }),
});
provider.listen(port, "127.0.0.1", () => console.log('{"event": "listening"}'));
