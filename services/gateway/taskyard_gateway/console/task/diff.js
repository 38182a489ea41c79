// The change that a task made: its whole line of work, or only its own step.
import { Patch } from "../diff/view.js";
import { plural, shortId, visible } from "../lib/format.js";
import { hrefWith } from "../lib/router.js";
import { may } from "../lib/session.js";
import { html, useState } from "../lib/ui.js";
import { Empty } from "../parts/bits.js";
import { failedChecks, isDelivery, isFinished, isPipeline, statusOf } from "../tasks/facts.js";
import { Commits } from "./line.js";

const takesFollowUps = (task) =>
  (statusOf(task) === "COMPLETED" || failedChecks(task)) &&
  !task.spec.step &&
  !isPipeline(task) &&
  may("write");

export const Diff = ({ task, readOnly }) =>
  html`<${Change} key=${task.id} task=${task} mayComment=${!readOnly && takesFollowUps(task)} />`;

function Change({ task, mayComment }) {
  const [lastStep, setLastStep] = useState(false);
  const { result, spec } = task;
  const line = !lastStep && result?.line;
  const patch = (line || result)?.patch_artifact_id;
  const hasHistory = result?.line && result.line.start_sha !== result.base_sha && !isDelivery(task);
  const option = (last, name) =>
    html`<button class="quiet" aria-pressed=${lastStep === last} onClick=${() => setLastStep(last)}>
      ${name}
    </button>`;
  const landed = statusOf(task) === "COMPLETED" && !spec.step?.preview;
  let heading = line && plural(line.commit_count, "commit");
  if (line && isDelivery(task)) heading = `${spec.step.into} ${landed ? "gained" : "would gain"} ${heading}`;
  return html`${hasHistory && html`<div class="strip switch" role="group" aria-label="Extent">${option(false, "All the work")}${option(true, "Last step")}</div>`}
  ${
    line?.commit_count > 0 &&
    html`<details class="history" open tabindex="0">
      <summary>${visible(heading)}</summary>
      <${Commits} line=${line} />
    </details>`
  }
  ${patch ? html`<${Patch} key=${patch} id=${patch} task=${task} mayComment=${mayComment} />` : html`<${Nothing} task=${task} />`}`;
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
  else if (isDelivery(task))
    [title, advice] = ["No file changes", "The branch had all of these changes already."];
  else if (isFinished(task)) [title, advice] = ["No change", "The task left no commit that changes a file."];
  return html`<div class="scroll"><${Empty} title=${title}>${advice}<//></div>`;
}
