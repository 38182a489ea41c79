// A task's pull request: how it stands, and asking for one.
import { inProject } from "../lib/api.js";
import { visible } from "../lib/format.js";
import { change } from "../lib/live.js";
import { html } from "../lib/ui.js";
import { Advice } from "../parts/advice.js";
import { Badge } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { attempt } from "../parts/toasts.js";
import { pullRequestOf } from "../tasks/facts.js";

const CI = {
  CI_STATE_PENDING: { tone: "busy", label: "Running" },
  CI_STATE_PASSING: { tone: "good", label: "Passing" },
  CI_STATE_FAILING: { tone: "bad", label: "Failing" },
  CI_STATE_FAILING_ON_BASE: { tone: "warn", label: "Fails on the base too" },
};
const REVIEW = {
  REVIEW_STATE_COMMENTED: { tone: "idle", label: "Commented" },
  REVIEW_STATE_CHANGES_REQUESTED: { tone: "warn", label: "Changes requested" },
  REVIEW_STATE_APPROVED: { tone: "good", label: "Approved" },
};

/** Rows for Facts. */
export function pullRequestFacts(task) {
  const pull = task.pull_request;
  if (!pull) return [];
  const state = pullRequestOf(task);
  const link = html`<a href=${pull.url} target="_blank" rel="noreferrer"
    ><${Badge} tone=${state.tone} label="#${pull.number} ${state.label}"
  /></a>`;
  const whileOpen = (badge) =>
    pull.state === "PULL_REQUEST_STATE_OPEN" && badge && html`<${Badge} ...${badge} />`;
  return [
    ["Pull request", pull.url ? link : html`<${Badge} ...${state} />`],
    ["CI", whileOpen(CI[pull.ci])],
    ["Review", whileOpen(REVIEW[pull.review] ?? { tone: "idle", label: "None yet" })],
    ["Base", whileOpen(pull.conflict && { tone: "bad", label: "Conflicts" })],
    ["Follow-ups", pull.rounds],
  ];
}

export const PullRequestProblem = ({ task }) =>
  task.pull_request?.problem &&
  html`<p class="notice warn" tabindex="0">
    <${Advice} text=${visible(task.pull_request.problem)} />
  </p>`;

const request = (task, body) => change("POST", inProject(`tasks/${task.id}/pull-request`), body);

export const resumePullRequest = ([task]) => attempt(() => request(task, {}), "The bridge tries again");

export const openPullRequest = ([task]) =>
  ask({
    title: "Open a pull request",
    about: "The agent then follows up on its CI, reviews and conflicts until it is merged or closed.",
    fields: [
      {
        name: "title",
        label: "Title",
        placeholder: "The prompt's first line",
        maxlength: 200,
        autofocus: true,
      },
      { name: "into", label: "Into branch", placeholder: task.spec.git?.branch || "The default branch" },
      { name: "draft", type: "checkbox", label: "As a draft" },
    ],
    verb: "Open pull request",
    submit: ({ title, into, draft }) =>
      request(task, { title: title.trim(), into: into.trim(), draft: !!draft }),
  });
