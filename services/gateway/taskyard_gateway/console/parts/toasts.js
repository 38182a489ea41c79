import { html, shared } from "../lib/ui.js";
import { Advice } from "./advice.js";
import { IconButton } from "./icon.js";

const SHOWN_MS = 5000;
const toasts = shared([]);

const dismiss = (gone) => toasts.set(toasts.get().filter((each) => each !== gone));

/** A failure stays until it is dismissed. */
export function toast(text, failed = false) {
  const shown = { text, failed };
  toasts.set([
    ...toasts
      .get()
      .filter((each) => each.text !== text)
      .slice(-2),
    shown,
  ]);
  if (!failed) setTimeout(dismiss, SHOWN_MS, shown);
}

export async function attempt(work, done) {
  try {
    await work();
    if (done) toast(done);
  } catch (error) {
    toast(error.message, true);
  }
}

export const Toasts = () =>
  html`<div class="toasts" role="status">
    ${toasts
      .use()
      .map(
        (each) =>
          html`<div class="toast ${each.failed ? "failed" : ""}">
            <span>${each.failed ? html`<${Advice} text=${each.text} />` : each.text}</span
            ><${IconButton} name="close" label="Dismiss" onClick=${() => dismiss(each)} />
          </div>`,
      )}
  </div>`;
