import { withQuery } from "../lib/router.js";
import { never, useLive } from "../lib/live.js";
import { signIn } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Field, Form } from "../parts/form.js";
import { LOGO } from "../parts/icon.js";

const toProvider = ({ workspace }) =>
  location.assign(
    withQuery("/api/session/oidc", {
      next: location.pathname + location.search,
      workspace: workspace.trim(),
    }),
  );

export function SignIn({ problem }) {
  const { provider, refusals } = useLive("/api/session/methods", { on: never, poll: 60_000 }).data ?? {};
  const refused = new URLSearchParams(location.hash.slice(1)).get("refused");
  const why = problem || (refusals && Object.hasOwn(refusals, refused) && refusals[refused]);
  return html`<main class="alone">
    <div class="sign-in">
      <img src=${LOGO} alt="" width="40" height="40" />
      <h1>Sign in to Taskyard</h1>
      ${why && html`<p class="notice warn" role="alert">${why}</p>`}
      ${
        provider &&
        html`<${Form} verb="Use single sign-on" submit=${toProvider}>
          <${Field} wide name="workspace" label="Workspace" hint="Only if you have roles in several." />
        <//>`
      }
      <${Form} key="token" verb="Sign in" submit=${signIn}>
        <${Field} wide name="token" type="password" label="Token" placeholder="opr_…" required autofocus />
      <//>
      <p class="about">Or run <code>taskyard console</code> for a sign-in link.</p>
    </div>
  </main>`;
}
