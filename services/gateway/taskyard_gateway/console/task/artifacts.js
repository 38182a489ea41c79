// The files that a task left. They only download: the page never shows or runs one.
import { inProject } from "../lib/api.js";
import { bytes, visible, words } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { html } from "../lib/ui.js";
import { Empty, Pending } from "../parts/bits.js";
import { Icon } from "../parts/icon.js";
import { Virtual } from "../parts/virtual.js";
import { isPipeline, stepName } from "../tasks/facts.js";

// What the task chose to leave comes before what Taskyard keeps for it.
const isOwnFile = ({ kind }) => words(kind) === "File";

const draw = ({ id, name, kind, size, step }) =>
  html`<a class="artifact" href=${inProject(`artifacts/${id}`)} download>
    <${Icon} name="down" /><code>${visible(name)}</code
    ><small>${step ? stepName(step) : words(kind)} · ${bytes(size)}</small>
  </a>`;

export function Artifacts({ task }) {
  const url = inProject(`${isPipeline(task) ? "pipeline" : "tasks"}/${task.id}/artifacts`);
  const { data, error } = useLive(url, {
    all: "artifacts",
    on: (event) => event.task_id === task.id,
    poll: 15_000,
  });
  if (!data) return html`<div class="scroll"><${Pending} error=${error} /></div>`;
  const rows = data.artifacts.map((each) => {
    const artifact = each.artifact ?? each;
    return Object.assign(artifact, { key: artifact.id, step: each.step });
  });
  rows.sort((a, b) => isOwnFile(b) - isOwnFile(a));
  if (rows.length)
    return html`<${Virtual} label="Artifacts" rows=${rows} draw=${draw} estimate=${() => 38} />`;
  return html`<div class="scroll">
    <${Empty} title="No artifacts">
      A task's patch, and the files that it writes to <code>$TASKYARD_ARTIFACTS</code>, are listed here.
    <//>
  </div>`;
}
