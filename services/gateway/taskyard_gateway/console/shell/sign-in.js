import { signIn } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Field, Form } from "../parts/form.js";
import { LOGO } from "../parts/icon.js";

export const SignIn = ({ problem }) =>
  html`<main class="alone">
    <div class="sign-in">
      <img src=${LOGO} alt="" width="40" height="40" />
      <h1>Sign in to Taskyard</h1>
      ${problem && html`<p class="notice warn" role="alert">${problem}</p>`}
      <${Form} verb="Sign in" submit=${signIn}>
        <${Field} wide name="token" type="password" label="Token" placeholder="opr_…" required autofocus />
      <//>
      <p class="about">Or run <code>taskyard console</code> for a sign-in link.</p>
    </div>
  </main>`;
