// What the pages that manage a list of things have in common.
import { change } from "../lib/live.js";
import { go } from "../lib/router.js";
import { html } from "../lib/ui.js";
import { Header, Pending, Table } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { attempt } from "../parts/toasts.js";

/** `add` is a button's text and action, or false. The children come above the table. */
export const Listing = ({ title, add, rows, error, empty, children, ...table }) =>
  html`<${Header} title=${title}
      >${add && html`<button class="primary" onClick=${add[1]}>${add[0]}</button>`}<//
    >
    <div class="scroll" tabindex="0">
      ${children}
      ${!rows ? html`<${Pending} error=${error} />` : rows.length ? html`<${Table} rows=${rows} ...${table} />` : empty}
    </div>`;

/** A button that sends one request at once. */
export const Do = ({ request, done, children }) =>
  html`<button onClick=${() => attempt(() => change(...request), done)}>${children}</button>`;

/** `then` is the address to go to afterwards. */
export function Remove({ verb = "Delete", name, about, url, then }) {
  async function submit() {
    await change("DELETE", url);
    if (then) go(then, { replace: true });
  }
  const confirm = () => ask({ title: `${verb} ${name}?`, about, verb, danger: true, submit });
  return html`<button onClick=${confirm}>${verb}</button>`;
}

/** `required` lets through a field that holds only spaces or commas, which the server would take for "keep". */
export function atLeastOne(items, what) {
  if (!items.length) throw new Error(`Give at least one ${what}.`);
  return items;
}

export const Named = ({ name, note }) =>
  html`<strong>${name}</strong>${note && html`<small class="under">${note}</small>`}`;

export const SLUG = { required: true, hint: "Lower-case letters, digits and dashes." };
export const ACTIVE = { tone: "good", label: "Active" };
export const PAUSED = { tone: "warn", label: "Paused" };
