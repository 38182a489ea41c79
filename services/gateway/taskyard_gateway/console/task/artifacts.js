// The files that a task left. Images show, and the rest only download: the page never runs one.
import { inProject } from "../lib/api.js";
import { bytes, visible, words } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { withKey } from "../lib/page-key.js";
import { html, useState } from "../lib/ui.js";
import { Empty, Pending } from "../parts/bits.js";
import { show } from "../parts/dialog.js";
import { Icon } from "../parts/icon.js";
import { Virtual } from "../parts/virtual.js";
import { isPipeline, stepName } from "../tasks/facts.js";

// What the task chose to leave comes before what Taskyard keeps for it.
const isOwnFile = ({ kind }) => words(kind) === "File";

// Not SVG, which is markup.
const IMAGE = /\.(png|jpe?g|gif|webp|avif)$/i;
const MOST_IMAGE_BYTES = 20_000_000;
const isImage = ({ name, size }) => IMAGE.test(name) && size <= MOST_IMAGE_BYTES;
const estimate = (artifact) => (isImage(artifact) ? 298 : 38);

function Picture({ url, name }) {
  const [isBroken, setBroken] = useState(false);
  const enlarge = () => show(name, html`<img class="whole-picture" src=${url} alt=${name} />`);
  return (
    !isBroken &&
    html`<div class="picture">
      <button title="Enlarge" onClick=${enlarge}>
        <img src=${url} alt=${name} onError=${() => setBroken(true)} />
      </button>
    </div>`
  );
}

function draw(artifact) {
  const { id, name, kind, size, step } = artifact;
  const url = withKey(inProject(`artifacts/${id}`));
  return html`<a class="artifact" href=${url} download>
      <${Icon} name="down" /><code>${visible(name)}</code
      ><small>${step ? stepName(step) : words(kind)} · ${bytes(size)}</small>
    </a>
    ${isImage(artifact) && html`<${Picture} url=${url} name=${visible(name)} />`}`;
}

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
    return html`<${Virtual} label="Artifacts" rows=${rows} draw=${draw} estimate=${estimate} />`;
  return html`<div class="scroll">
    <${Empty} title="No artifacts">
      A task's patch, and the files that it writes to <code>$TASKYARD_ARTIFACTS</code>, are listed here.
    <//>
  </div>`;
}
