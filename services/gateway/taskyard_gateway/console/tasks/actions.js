// What can be done to tasks, singly or in bulk, and who may do it.
import { inProject, send } from "../lib/api.js";
import { fleet } from "../lib/fleet.js";
import { plural, shortId } from "../lib/format.js";
import { refreshAll } from "../lib/live.js";
import { go, hrefTo } from "../lib/router.js";
import { may } from "../lib/session.js";
import { html, loadModule } from "../lib/ui.js";
import { ask } from "../parts/dialog.js";
import { attempt, toast } from "../parts/toasts.js";
import {
  awaitsApproval,
  failedChecks,
  isDelivery,
  isFinished,
  isPipeline,
  phaseOf,
  pipelineOf,
  statusOf,
  titleOf,
} from "./facts.js";

const REASON = { name: "reason", label: "Reason (optional)" };

// The list, which the page starts with, does not need it.
const loadApproval = () => loadModule(() => import("../task/approval.js"));

const named = (tasks) => (tasks.length === 1 ? `task ${shortId(tasks[0].id)}` : plural(tasks.length, "task"));

const Listed = ({ tasks }) =>
  html`<ul class="requests commits wide" tabindex="0" aria-label="The tasks">
    ${tasks.map((task) => html`<li><code>${shortId(task.id)}</code><span>${titleOf(task)}</span></li>`)}
  </ul>`;

function inOwnTerms({ reason, message }) {
  if (reason !== "TASK_CHANGED") return message;
  const change = message.slice(0, message.lastIndexOf(" Read it with"));
  return `${change} Choose Approve on the task again to read it as it is now.`;
}

/** One refusal does not stop the rest. It is thrown if nothing worked. */
async function postToAll(tasks, verb, done, body) {
  const [ids, seen] = [tasks.map((task) => task.id), tasks.map((task) => task.finished_at).join("")];
  const { refused } = await send("POST", inProject(`tasks/${verb}`), { ids, ...body }, seen).finally(
    refreshAll,
  );
  if (!refused.length) return toast(`${done} ${named(tasks)}`);
  const why = inOwnTerms(refused[0].refusal);
  if (refused.length === tasks.length) throw new Error(why);
  toast(`${done} ${tasks.length - refused.length} of ${named(tasks)}. ${why}`, true);
}

const withReason = (name, done, danger) => (tasks, after) =>
  ask({
    title: `${name} ${named(tasks)}?`,
    shown: html`<${Listed} tasks=${tasks} />`,
    fields: [REASON],
    verb: name === "Cancel" ? `Cancel ${tasks.length === 1 ? "task" : "tasks"}` : name,
    danger,
    submit: (values) => postToAll(tasks, name.toLowerCase(), done, values).then(after),
  });

export const approve = (chosen, after) =>
  attempt(async () => {
    const { Requests, readWhole } = await loadApproval();
    const whole = await Promise.all(chosen.map(readWhole));
    const tasks = [...new Map(whole.map((task) => [task.id, task])).values()];
    const versions = tasks.map((task) => task.version);
    ask({
      title: `Approve ${named(tasks)}?`,
      shown: html`<${Requests} tasks=${tasks} />`,
      fields: [{ ...REASON, autofocus: true }],
      verb: "Approve",
      submit: ({ reason }) => postToAll(tasks, "approve", "Approved", { reason, versions }).then(after),
    });
  });

/** A pipeline and its held step may both be chosen, and are one decision. */
function reject(chosen, after) {
  const isCovered = (task) =>
    chosen.some((each) => isPipeline(each) && each.blocker?.task_ids[0] === task.id);
  // The server passes a rejection on to a delivery, but not to a step that the guard holds.
  const target = (task) =>
    isPipeline(task) && task.blocker?.task_ids[0] ? { ...task, id: task.blocker.task_ids[0] } : task;
  withReason("Reject", "Rejected", true)(chosen.filter((task) => !isCovered(task)).map(target), after);
}

function retry(tasks, after) {
  const requeue = (body) => postToAll(tasks, "retry", "Requeued", { ...body, independent: true }).then(after);
  const shown = html`<${Listed} tasks=${tasks} />`;
  if (!tasks.every((task) => task.failure?.code === "FAILURE_CODE_BUDGET_EXCEEDED")) {
    if (tasks.length === 1) return attempt(requeue);
    return ask({ title: `Retry ${named(tasks)}?`, shown, verb: "Retry", submit: () => requeue() });
  }
  const { cost_usd, tokens } = tasks[0].spec.budget ?? {};
  ask({
    title: `Retry ${named(tasks)} with a new budget`,
    about: "The budget covers all runs, the earlier ones too. Zero means no limit.",
    shown,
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

const assign = ([task]) =>
  ask({
    title: `Assign task ${shortId(task.id)}`,
    fields: [
      {
        name: "node",
        label: "Node",
        type: "select",
        options: [
          ["", "Any node"],
          ...fleet.get().nodes.map(({ id, offer }) => [id, `${offer.name} (${shortId(id)})`]),
        ],
        initial: task.spec.node,
      },
    ],
    verb: "Assign",
    async submit(body) {
      await send("POST", inProject(`tasks/${task.id}/assign`), body).finally(refreshAll);
      toast(`Assigned ${named([task])}`);
    },
  });

const copy = ([task]) => go(hrefTo("new", { kind: isPipeline(task) && "pipeline", copy: task.id }));

const hasCommit = (task) =>
  statusOf(task) === "COMPLETED" &&
  (task.result.commit_sha !== task.result.base_sha || task.result.line?.commit_count > 0) &&
  !isDelivery(task);

const mayOpen = (pull) => !pull || /_(CLOSED|NOT_OPENED)$/.test(pull.state);

const hasEnded = (task) => isFinished(task) && statusOf(task) !== "COMPLETED";

/** A pipeline has its outcome even if that did not land. */
const hasWork = (task) =>
  hasCommit(task) ||
  (task.spec.repo && failedChecks(task)) ||
  (isPipeline(task) && hasEnded(task) && task.result?.commit_sha);

const mayResolve = (task) =>
  isDelivery(task) &&
  !pipelineOf(task) &&
  statusOf(task) === "FAILED" &&
  ["FAILURE_CODE_MERGE_CONFLICT", "FAILURE_CODE_VERIFY_FAILED"].includes(task.failure.code);

const fromModule =
  (load) =>
  (act) =>
  (...given) =>
    attempt(async () => (await loadModule(load))[act](...given));
const withPullRequest = fromModule(() => import("../task/pull-request.js"));
const withLanding = fromModule(() => import("../task/landing.js"));

const ACTIONS = [
  {
    name: "Approve",
    key: "a",
    needs: "approve",
    fits: awaitsApproval,
    run: approve,
    primary: true,
  },
  { name: "Reject", needs: "approve", fits: awaitsApproval, run: reject },
  { name: "Resolve", needs: "write", fits: mayResolve, run: withLanding("resolve"), single: true },
  {
    name: "Retry",
    key: "r",
    needs: "write",
    fits: hasEnded,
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
  {
    name: "Copy and edit",
    needs: "write",
    fits: (task) =>
      hasEnded(task) &&
      (isPipeline(task) || !task.spec.step) &&
      !task.spec.rebase &&
      !task.spec.participant_id,
    run: copy,
    single: true,
  },
  {
    name: "Rebase",
    needs: "write",
    fits: (task) => hasWork(task) && (isPipeline(task) || !task.spec.step),
    run: withLanding("rebase"),
    single: true,
  },
  { name: "Merge", needs: "write", fits: hasCommit, run: withLanding("merge"), single: true },
  {
    name: "Assign",
    needs: "write",
    fits: (task) => phaseOf(task) === "QUEUED" && !task.spec.best_of,
    run: assign,
    single: true,
  },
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
