// Why a task waits or failed and what to do about that, or how far it has come.
import { inProject } from "../lib/api.js";
import { between, shortId, visible, words } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { taskHref } from "../lib/router.js";
import { html } from "../lib/ui.js";
import { Advice } from "../parts/advice.js";
import { Meter, Tail, When } from "../parts/bits.js";
import { awaitsApproval, isFinished, statusOf } from "../tasks/facts.js";

const HEADLINE_LENGTH = 400;

export function Standing({ task }) {
  const { blocker, failure, progress } = task;
  if (blocker) return html`<${Blocker} task=${task} />`;
  if (failure && isFinished(task)) return html`<${Failure} task=${task} />`;
  if (task.spec.step?.stage === "STAGE_REVIEW" && task.result?.data?.verdict)
    return html`<${Review} ...${task.result.data} />`;
  return (
    progress &&
    html`<p class="progress">
      ${progress.percent !== undefined && html`<${Meter} share=${progress.percent / 100} />${progress.percent}% `}${progress.step}
    </p>`
  );
}

function Blocker({ task }) {
  const { blocker } = task;
  return html`<div class="notice ${awaitsApproval(task) ? "warn" : ""}" tabindex="0">
    <strong><${Advice} quotes text=${visible(blocker.message)} /></strong>
    <p>
      ${blocker.until && between(blocker.until) < -5 ? html`It clears <${When} time=${blocker.until} />. ` : ""}
      ${!awaitsApproval(task) && html`<${Advice} text=${blocker.remedy} />`}
      ${blocker.task_ids.map((id) => html` · <a href=${taskHref(id)}>${shortId(id)}</a>`)}
    </p>
  </div>`;
}

function Failure({ task }) {
  const { failure, result } = task;
  const failed = statusOf(task) === "FAILED";
  const explained = useLive(failed && inProject(`tasks/${task.id}/explain`), {
    on: (event) => event.task_id === task.id,
    poll: 60_000,
  });
  const message = visible(failure.message);
  const line = message.split("\n", 1)[0];
  const isLong = line.length > HEADLINE_LENGTH;
  const headline = isLong ? `${line.slice(0, HEADLINE_LENGTH / 2)}…` : line;
  // An output that was cut has lost its end, which the log still has.
  const printed = result?.evidence?.exit_code && !result.output_artifact_id ? visible(result.output) : "";
  const rest = (isLong ? message : message.slice(line.length)).trim() || printed.trim();
  return html`<div class="notice failure ${failed ? "bad" : ""}" tabindex="0">
    <strong>${failed && `${words(failure.code)}: `}<${Advice} quotes text=${headline} /></strong>
    ${rest && html`<${Tail}><${Advice} quotes text=${rest} /><//>`}
    <p><${Advice} text=${explained.data?.remedy ?? ""} /></p>
  </div>`;
}

/** A reviewer's answer, whole. */
export const Review = ({ verdict, comments }) =>
  html`<div class="notice review ${verdict === "approve" ? "" : "warn"}" tabindex="0">
    <strong>${verdict === "approve" ? "Approved" : "Changes requested"}</strong>
    <div>${visible(String(comments ?? ""))}</div>
  </div>`;
