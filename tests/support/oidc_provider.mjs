// A real OpenID Connect provider. Its people are in a JSON file, and it takes any password.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [library, port, callback, people] = process.argv.slice(2);
const { default: Provider } = await import(pathToFileURL(library));
const person = (sub) => JSON.parse(readFileSync(people))[sub];

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    {
      client_id: "taskyard",
      client_secret: "client-secret",
      redirect_uris: [callback],
      grant_types: ["authorization_code", "refresh_token"],
    },
  ],
  issueRefreshToken: (_, client, code) => Boolean(person(code.accountId).refreshes),
  rotateRefreshToken: true,
  claims: { email: ["email", "email_verified"], profile: ["groups"] },
  pkce: { required: () => true },
  findAccount: (_, sub) =>
    person(sub).dropped
      ? undefined
      : { accountId: sub, claims: () => ({ sub, email_verified: true, ...person(sub) }) },
});
provider.listen(port, "127.0.0.1", () => console.log('{"event": "listening"}'));
