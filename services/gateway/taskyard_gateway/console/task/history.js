// A task's line of work: what it goes on from, and its follow-ups, candidates, pull request and landing.
import { inProject } from "../lib/api.js";
import { shortId, visible } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { hrefWith } from "../lib/router.js";
import { html } from "../lib/ui.js";
import { Badge, Facts, Pending, When } from "../parts/bits.js";
import { isDelivery, isPipeline, stateOf, statusOf, titleOf, verdictOf } from "../tasks/facts.js";
import { pullRequestFacts } from "./pull-request.js";

const ROLES = {
  RELATION_FOLLOW_UP: "Follow-up",
  RELATION_CANDIDATE: "Candidate",
  RELATION_REBASE: "Rebase",
  RELATION_DELIVERY: "Delivery",
  RELATION_STEP: "Step",
};

export const useLine = (task) => useLive(inProject(`tasks/${task.id}/line`), { gap: 2000, poll: 30_000 });

const hasLanded = (task) => isDelivery(task) && !task.spec.step.preview && statusOf(task) === "COMPLETED";

/** Rows for Facts. */
export function lineFacts(task, entries = []) {
  const to = (id, text = shortId(id)) => html`<a href=${hrefWith({ task: id, tab: "" })}>${text}</a>`;
  const own = entries.find((each) => each.task.id === task.id);
  const children = entries.filter((each) => each.parent_id === task.id).map((each) => each.task);
  const landing = children.findLast(hasLanded);
  const next = children.findLast((each) => each.spec.follows === task.id && statusOf(each) !== "CANCELLED");
  return [
    ["Follows", own?.relation === "RELATION_FOLLOW_UP" && to(own.parent_id)],
    ["Followed by", next && to(next.id)],
    ["Merged into", landing && to(landing.id, visible(landing.spec.step.into))],
  ];
}

function Entry({ entry: { task, relation, parent_id }, current, previous, winners }) {
  const verdict = !isDelivery(task) && verdictOf(task);
  const role = ROLES[relation] ?? (isPipeline(task) ? "Pipeline" : "Task");
  const isAside = ["RELATION_CANDIDATE", "RELATION_STEP"].includes(relation);
  return html`<li class=${isAside ? "aside-entry" : ""}>
    <a href=${hrefWith({ task: task.id, tab: "line" })} aria-current=${current ? "true" : null}>
      <${Badge} ...${hasLanded(task) ? { ...stateOf(task), label: "Merged" } : stateOf(task)} />
      <span class="title">${titleOf(task)}</span>
      <small>
        ${role}${parent_id && !isAside && parent_id !== previous && ` of ${shortId(parent_id)}`}${" · "}
        <code>${shortId(task.id)}</code> · ${task.created_by} · <${When} time=${task.created_at} />
        ${verdict && html`${" · "}<b class=${verdict.tone}>${verdict.label}</b>`}
        ${winners.includes(task.id) && html`${" · "}<b class="good">Winner</b>`}
      </small>
    </a>
  </li>`;
}

export function History({ task, line: { data, error } }) {
  if (!data) return html`<div class="scroll"><${Pending} error=${error} /></div>`;
  const { entries } = data;
  const winners = entries.map((each) => each.task.candidates?.winner_id);
  // A pull request stands after the newest task that it has.
  const ends = new Map(entries.map(({ task }) => [task.pull_request?.task_id, task]));
  const pullAfter = (each) =>
    each.pull_request &&
    ends.get(each.pull_request.task_id) === each &&
    html`<li class="pull"><${Facts} of=${pullRequestFacts(each)} /></li>`;
  return html`<div class="scroll" tabindex="0">
    <ol class="lineage" aria-label="Line of work">
      ${entries.map((entry, index) => [
        html`<${Entry}
          entry=${entry}
          current=${entry.task.id === task.id}
          previous=${entries[index - 1]?.task.id}
          winners=${winners}
        />`,
        pullAfter(entry.task),
      ])}
    </ol>
    ${data.truncated && html`<p class="notice">The line has more tasks. These are the nearest.</p>`}
  </div>`;
}
