import { shortcutsOn } from "../lib/keys.js";
import { html } from "../lib/ui.js";
import { show } from "../parts/dialog.js";
import { Field } from "../parts/form.js";

const ON_TASKS = [
  ["j", "Next task"],
  ["k", "Previous task"],
  ["x", "Select the task"],
  ["/", "Search"],
  ["a", "Approve"],
  ["r", "Retry"],
  ["m", "Add instructions"],
  ["e", "Dismiss from the inbox"],
  ["1–8", "The task's tabs"],
  ["Esc", "Close the task"],
];

export function showShortcuts(views) {
  const keys = [...ON_TASKS, ...views.filter((view) => view.keys).map((view) => [view.keys, view.name])];
  show(
    "Keyboard shortcuts",
    html` <dl class="shortcuts">
        ${keys.map(
          ([chord, name]) =>
            html`<div>
              <dt>${name}</dt>
              <dd>${chord.split(" ").map((key) => html`<kbd>${key}</kbd>`)}</dd>
            </div>`,
        )}
      </dl>
      <${Field}
        type="checkbox"
        label="Use these shortcuts"
        initial=${shortcutsOn()}
        onChange=${(event) => localStorage.setItem("shortcuts", event.target.checked ? "on" : "off")}
      />`,
  );
}
