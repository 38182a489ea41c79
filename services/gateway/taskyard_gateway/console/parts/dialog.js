import { html, shared, useLayoutEffect, useRef } from "../lib/ui.js";
import { Copy } from "./bits.js";
import { Field, Form } from "./form.js";
import { IconButton } from "./icon.js";

const current = shared(null);
let opened = 0;

export function show(title, body) {
  current.set({ title, body, key: ++opened });
}

function close() {
  document.querySelector("dialog")?.close(); // Gives the focus back, which removing it would not.
  current.set(null);
}

/** Asks before acting. `fields` are the properties of Fields, and `more` comes after them.
 * `about` is a sentence, and `shown` anything longer. */
export function ask({ title, about, shown, fields = [], more, submit, ...form }) {
  async function submitAndClose(...values) {
    const asking = current.get();
    await submit(...values);
    if (current.get() === asking) close();
  }
  show(
    title,
    html`<${Form} submit=${submitAndClose} cancel=${close} ...${form}>
      ${about && html`<p class="wide about">${about}</p>`} ${shown}
      ${fields.map((field) => html`<${Field} wide ...${field} />`)} ${more}
    <//>`,
  );
}

export function showSecret(title, secret) {
  show(
    title,
    html`<p class="about">Copy it now. It is not shown again.</p>
      <div class="secret"><code>${secret}</code><${Copy} text=${secret} what="the secret" /></div>
      <div class="buttons"><button class="primary" onClick=${close}>Done</button></div>`,
  );
}

function Modal({ title, body }) {
  const dialog = useRef();
  useLayoutEffect(() => dialog.current.showModal(), []);
  const onClose = () => current.get()?.body === body && current.set(null);
  const onClick = (event) => event.target.closest("a[href^='/panel/']") && close();
  return html`<dialog ref=${dialog} onClick=${onClick} aria-labelledby="dialog-title" onClose=${onClose}>
    <h2 id="dialog-title">${title}</h2>
    ${body}
    <${IconButton} name="close" label="Close" onClick=${close} />
  </dialog>`;
}

export function Dialogs() {
  const shown = current.use();
  useLayoutEffect(() => close, []);
  return shown && html`<${Modal} ...${shown} />`;
}
