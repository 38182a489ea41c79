import { inProject } from "../lib/api.js";
import { change, never, useLive } from "../lib/live.js";
import { may } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Empty } from "../parts/bits.js";
import { ask, show } from "../parts/dialog.js";
import { Listing, Named, Remove, SLUG } from "./listing.js";

const text = (label, initial) => ({ name: "instructions", type: "textarea", rows: 12, label, initial });

function editInstructions(instructions) {
  ask({
    title: "Instructions",
    about: "Every agent of the project reads these before its task. Leave the text empty to remove them.",
    fields: [text("Markdown", instructions)],
    verb: "Save",
    submit: (values) => change("PUT", inProject("guidance/instructions"), values),
  });
}

function editSkill(skill, taken = []) {
  ask({
    title: skill ? `Edit ${skill.name}` : "New skill",
    fields: [
      ...(skill ? [] : [{ name: "name", label: "Name", ...SLUG }]),
      {
        name: "description",
        label: "Description",
        required: true,
        initial: skill?.description,
        hint: "What it does and when to use it. Agents choose a skill by this.",
      },
      { ...text("Markdown", skill?.instructions), required: true },
    ],
    verb: "Save",
    submit(values) {
      if (taken.some(({ name }) => name === values.name)) throw new Error("That skill exists: edit it.");
      return change("POST", inProject("guidance/skills"), { ...skill, ...values });
    },
  });
}

const Text = ({ children }) => html`<p class="text">${children}</p>`;

function controls(skill) {
  const { name, instructions } = skill;
  if (!may("admin")) {
    return html`<button onClick=${() => show(name, html`<${Text}>${instructions}<//>`)}>Read</button>`;
  }
  return html`<button onClick=${() => editSkill(skill)}>Edit</button>
    <${Remove} name=${name} url=${inProject(`guidance/skills/${name}`)} about="Running tasks keep it." />`;
}

const COLUMNS = [
  ["Skill", ({ name, description }) => html`<${Named} name=${name} note=${description} />`],
  ["Files", ({ files = [] }) => ["SKILL.md", ...files.map((file) => file.path)].join(", ")],
  ["", controls],
];

export function Guidance() {
  const { data, error } = useLive(inProject("guidance", { exact: true }), { on: never });
  const skills = data && (data.skills ?? []);
  const empty = html`<${Empty} icon="guidance" title="No skills" command="taskyard skill add FOLDER">
    A skill is know-how that any agent of the project reads when a task calls for it.
  <//>`;
  return html`<${Listing}
    title="Skills"
    add=${may("admin") && ["New skill", () => editSkill(null, skills)]}
    rows=${skills}
    rowKey="name"
    error=${error}
    empty=${empty}
    columns=${COLUMNS}
  >
    ${data &&
    html`<section class="instructions">
      <h2>Instructions for every agent</h2>
      ${data.instructions ? html`<${Text}>${data.instructions}<//>` : html`<p>None.</p>`}
      ${may("admin") &&
      html`<button onClick=${() => editInstructions(data.instructions)}>Edit instructions</button>`}
    </section>`}
  <//>`;
}
