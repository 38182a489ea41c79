// The change that a task made.
import { inProject, request } from "../lib/api.js";
import { bytes, exact, plural, shortId } from "../lib/format.js";
import { never, useLive } from "../lib/live.js";
import { html, useRedraw } from "../lib/ui.js";
import { Empty, Pending } from "../parts/bits.js";
import { Icon } from "../parts/icon.js";
import { Virtual } from "../parts/virtual.js";
import { isFinished } from "../tasks/facts.js";
import { parsePatch } from "./patch.js";

const MOST_BYTES = 16_000_000;
const estimate = (row) => (row.lines ? 18 * row.lines.length : 34);

const Counts = ({ added, removed }) =>
  html`<span class="good">+${exact(added)}</span> <span class="bad">−${exact(removed)}</span>`;

async function readPatch(url) {
  const response = await request(url);
  const size = Number(response.headers.get("content-length"));
  if (size <= MOST_BYTES) return parsePatch(await response.text());
  response.body.cancel();
  throw new Error(
    `This patch is ${bytes(size)}, and the console shows up to ${bytes(MOST_BYTES)}. Download it.`,
  );
}

export function Diff({ task }) {
  if (task.result?.patch_artifact_id)
    return html`<${Patch} key=${task.result.patch_artifact_id} task=${task} />`;
  let [title, advice] = ["No diff yet", "It appears when the task has made its commit."];
  if (!task.spec.repo)
    [title, advice] = ["No repository", "Give a task a repository to see its change here."];
  else if (isFinished(task)) [title, advice] = ["No change", "The task left no commit that changes a file."];
  return html`<div class="scroll"><${Empty} title=${title}>${advice}<//></div>`;
}

function Patch({ task: { id, result } }) {
  const url = inProject(`artifacts/${result.patch_artifact_id}`);
  const { data: files, error } = useLive(url, { load: async () => files ?? readPatch(url), on: never });
  const redraw = useRedraw();

  function setOpen(some, open) {
    for (const file of some) file.open = open;
    redraw();
  }

  function draw(row) {
    if (row.lines) {
      return row.lines.map(
        (line) =>
          html`<div class="line ${line.kind}">
            <i>${line.before}</i><i>${line.after}</i><span>${line.text}</span>
          </div>`,
      );
    }
    return html`<button
      class="fold file"
      aria-expanded=${row.open}
      onClick=${() => setOpen([row], !row.open)}
    >
      <${Icon} name="chevron" /><code>${row.name}</code><small><${Counts} ...${row} /></small>
    </button>`;
  }

  const anyOpen = files?.some((file) => file.open);
  return html` <div class="strip">
      <span class="grow totals">
        ${files && html`<span>${plural(files.length, "file")}</span>`}
        <span><${Counts} added=${result.insertions} removed=${result.deletions} /></span>
        <code title="The commit">${shortId(result.commit_sha)}</code>
      </span>
      ${files && html`<button class="quiet" onClick=${() => setOpen(files, !anyOpen)}>${anyOpen ? "Fold all" : "Unfold all"}</button>`}
      <a class="button quiet" href=${inProject(`tasks/${id}/diff`)} download>Download</a>
    </div>
    ${
      files
        ? html`<${Virtual}
            label="Diff"
            rows=${files.flatMap((file) => (file.open ? [file, ...file.pieces] : file))}
            draw=${draw}
            estimate=${estimate}
          />`
        : html`<div class="scroll"><${Pending} error=${error} /></div>`
    }`;
}
