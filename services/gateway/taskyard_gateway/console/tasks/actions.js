// What can be done to tasks, singly or in bulk, and who may do it.
import { inProject, send } from "../lib/api.js";
import { plural, shortId } from "../lib/format.js";
import { change, refreshAll } from "../lib/live.js";
import { go, taskHref } from "../lib/router.js";
import { may } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { ask } from "../parts/dialog.js";
import { attempt, toast } from "../parts/toasts.js";
import { isDelivery, isFinished, isHeld, statusOf, titleOf } from "./facts.js";

const REASON = { name: "reason", label: "Reason (optional)" };

// The list, which the page starts with, does not need it.
const loadApproval = () => import("../task/approval.js");

const named = (tasks) => (tasks.length === 1 ? `task ${shortId(tasks[0].id)}` : plural(tasks.length, "task"));

function inOwnTerms(error) {
  if (error.reason !== "TASK_CHANGED") return error;
  const change = error.message.slice(0, error.message.lastIndexOf(" Read it with"));
  return new Error(`${change} Choose Approve on the task again to read it as it is now.`);
}

/** One refusal does not stop the rest. It is thrown if nothing worked. */
async function postToEach(tasks, verb, done, bodyFor) {
  const post = (task) => send("POST", inProject(`tasks/${task.id}/${verb}`), bodyFor(task));
  const outcomes = await Promise.allSettled(tasks.map(post));
  const refusals = outcomes.filter((each) => each.status === "rejected").map((each) => inOwnTerms(each.reason));
  refreshAll();
  if (refusals.length === tasks.length) throw refusals[0];
  if (!refusals.length) return toast(`${done} ${named(tasks)}`);
  toast(`${done} ${tasks.length - refusals.length} of ${named(tasks)}. ${refusals[0].message}`, true);
}

const withReason = (name, done, danger) => (tasks, after) =>
  ask({
    title: `${name} ${named(tasks)}?`,
    about: tasks.length === 1 && titleOf(tasks[0]),
    fields: [REASON],
    verb: name === "Cancel" ? `Cancel ${tasks.length === 1 ? "task" : "tasks"}` : name,
    danger,
    submit: (values) => postToEach(tasks, name.toLowerCase(), done, () => values).then(after),
  });

export const approve = (chosen, after) =>
  attempt(async () => {
    const { Requests, readWhole } = await loadApproval();
    const tasks = await Promise.all(chosen.map(readWhole));
    ask({
      title: `Approve ${named(tasks)}?`,
      shown: html`<${Requests} tasks=${tasks} />`,
      fields: [{ ...REASON, autofocus: true }],
      verb: "Approve",
      submit: ({ reason }) =>
        postToEach(tasks, "approve", "Approved", ({ version }) => ({ reason, version })).then(after),
    });
  });

function retry(tasks, after) {
  const requeue = (body) => postToEach(tasks, "retry", "Requeued", () => body).then(after);
  if (!tasks.every((task) => task.failure?.code === "FAILURE_CODE_BUDGET_EXCEEDED")) return attempt(requeue);
  const { cost_usd, tokens } = tasks[0].spec.budget ?? {};
  ask({
    title: `Retry ${named(tasks)} with a new budget`,
    about: "The budget covers all runs, the earlier ones too. Zero means no limit.",
    fields: [
      {
        name: "cost_usd",
        label: "US dollars",
        type: "number",
        min: 0,
        step: "any",
        initial: 2 * (cost_usd ?? 0),
        required: true,
      },
      { name: "tokens", label: "Tokens", type: "number", min: 0, initial: 2 * (tokens ?? 0), required: true },
    ],
    verb: "Retry",
    submit: (budget) => requeue({ budget }),
  });
}

async function askToMerge(task) {
  const { Outcome } = await loadApproval();
  const { commit_sha } = task.result;
  ask({
    title: `Merge commit ${shortId(commit_sha)}`,
    about: "It joins the branch's merge queue, and lands only if the checks pass there.",
    shown: html`<${Outcome} task=${task} />`,
    fields: [{ name: "into", label: "Into branch", placeholder: "main", required: true, autofocus: true }],
    verb: "Merge",
    async submit({ into }) {
      const landing = await change("POST", inProject(`tasks/${task.id}/merge`), {
        into: into.trim(),
        commit_sha,
      });
      go(taskHref(landing.id));
    },
  });
}

const merge = ([task]) => attempt(() => askToMerge(task));

const hasCommit = (task) =>
  statusOf(task) === "COMPLETED" &&
  (task.result.commit_sha !== task.result.base_sha || task.result.line?.commit_count > 0) &&
  !isDelivery(task);

const mayOpen = (pull) => !pull || /_(CLOSED|NOT_OPENED)$/.test(pull.state);

const withPullRequest = (act) => (tasks) =>
  attempt(async () => (await import("../task/pull-request.js"))[act](tasks));

const ACTIONS = [
  {
    name: "Approve",
    key: "a",
    needs: "approve",
    fits: isHeld,
    run: approve,
    primary: true,
  },
  { name: "Reject", needs: "approve", fits: isHeld, run: withReason("Reject", "Rejected", true) },
  {
    name: "Retry",
    key: "r",
    needs: "write",
    fits: (task) => isFinished(task) && statusOf(task) !== "COMPLETED",
    run: retry,
    primary: true,
  },
  {
    name: "Open pull request",
    needs: "write",
    fits: (task) => hasCommit(task) && !task.spec.step && mayOpen(task.pull_request),
    run: withPullRequest("openPullRequest"),
    single: true,
  },
  {
    name: "Resume pull request",
    needs: "write",
    fits: ({ pull_request: pull }) => pull?.problem && !pull.no_bridge && !mayOpen(pull),
    run: withPullRequest("resumePullRequest"),
    single: true,
  },
  { name: "Merge", needs: "write", fits: hasCommit, run: merge, single: true },
  {
    name: "Cancel",
    needs: "write",
    fits: (task) => !isFinished(task),
    run: withReason("Cancel", "Cancelled", true),
  },
];

/** The actions that this token may take on some of these tasks, each with those that it fits. */
export function actionsOn(tasks) {
  return ACTIONS.filter((action) => may(action.needs))
    .map((action) => ({ ...action, tasks: tasks.filter(action.fits) }))
    .filter((action) => action.tasks.length);
}
