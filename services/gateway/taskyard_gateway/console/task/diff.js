// The change that a task made: its whole line of work, or only its own step.
import { inProject, request } from "../lib/api.js";
import { bytes, exact, plural, shortId, visible } from "../lib/format.js";
import { never, useLive } from "../lib/live.js";
import { hrefWith } from "../lib/router.js";
import { html, useRedraw, useState } from "../lib/ui.js";
import { Empty, Pending } from "../parts/bits.js";
import { Icon } from "../parts/icon.js";
import { Virtual } from "../parts/virtual.js";
import { isDelivery, isFinished, statusOf } from "../tasks/facts.js";
import { Commits } from "./line.js";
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

export const Diff = ({ task }) => html`<${Change} key=${task.id} task=${task} />`;

function Change({ task }) {
  const [lastStep, setLastStep] = useState(false);
  const { result, spec } = task;
  const line = !lastStep && result?.line;
  const patch = (line || result)?.patch_artifact_id;
  const hasHistory = result?.line && result.line.start_sha !== result.base_sha && !isDelivery(task);
  const option = (last, name) =>
    html`<button class="quiet" aria-pressed=${lastStep === last} onClick=${() => setLastStep(last)}>${name}</button>`;
  const landed = statusOf(task) === "COMPLETED" && !spec.step?.preview;
  let heading = line && plural(line.commit_count, "commit");
  if (line && isDelivery(task))
    heading = `${spec.step.into} ${landed ? "gained" : "would gain"} ${heading}`;
  return html`${hasHistory && html`<div class="strip switch" role="group" aria-label="Extent">${option(false, "All the work")}${option(true, "Last step")}</div>`}
  ${
    line?.commit_count > 0 &&
    html`<details class="history" open tabindex="0">
      <summary>${visible(heading)}</summary>
      <${Commits} line=${line} />
    </details>`
  }
  ${patch ? html`<${Patch} key=${patch} id=${patch} commit=${result.commit_sha} />` : html`<${Nothing} task=${task} />`}`;
}

function Nothing({ task }) {
  const { spec } = task;
  let [title, advice] = ["No diff yet", "It appears when the task has made its commit."];
  if (!spec.repo) [title, advice] = ["No repository", "Give a task a repository to see its change here."];
  else if (isDelivery(task) && !task.result?.line)
    [title, advice] = [
      isFinished(task) ? "The branch gained nothing" : "No preview yet",
      html`The work is that of <a href=${hrefWith({ task: spec.after[0] })}>${shortId(spec.after[0])}</a>.`,
    ];
  else if (isDelivery(task)) [title, advice] = ["No file changes", "The branch had all of these changes already."];
  else if (isFinished(task)) [title, advice] = ["No change", "The task left no commit that changes a file."];
  return html`<div class="scroll"><${Empty} title=${title}>${advice}<//></div>`;
}

function Patch({ id, commit }) {
  const url = inProject(`artifacts/${id}`);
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

  const total = (kind) => files.reduce((sum, file) => sum + file[kind], 0);
  const anyOpen = files?.some((file) => file.open);
  return html` <div class="strip">
      <span class="grow totals">
        ${files && html`<span>${plural(files.length, "file")}</span>`}
        ${files && html`<span><${Counts} added=${total("added")} removed=${total("removed")} /></span>`}
        <code title="The commit">${shortId(commit)}</code>
      </span>
      ${files && html`<button class="quiet" onClick=${() => setOpen(files, !anyOpen)}>${anyOpen ? "Fold all" : "Unfold all"}</button>`}
      <a class="button quiet" href=${url} download>Download</a>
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
