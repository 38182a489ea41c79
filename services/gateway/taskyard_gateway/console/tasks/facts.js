// What a task's fields come to, for every place that shows one.
import { firstLine, words } from "../lib/format.js";

export const PIPELINES = "taskyard/kind=pipeline";
export const WAITING = "awaiting_approval,needs_input,awaiting_pick,blocked,scheduled,retrying,queued";

export const PHASES = {
  AWAITING_APPROVAL: { tone: "warn", icon: "approval", label: "Approval" },
  NEEDS_INPUT: { tone: "warn", icon: "question", label: "Question" },
  AWAITING_PICK: { tone: "warn", icon: "approval", label: "Pick one" },
  BLOCKED: { tone: "idle", icon: "waiting", label: "Blocked" },
  SCHEDULED: { tone: "idle", icon: "waiting", label: "Scheduled" },
  RETRYING: { tone: "idle", icon: "waiting", label: "Retrying" },
  QUEUED: { tone: "idle", icon: "waiting", label: "Queued" },
  RUNNING: { tone: "busy", icon: "running", label: "Running" },
  COMPLETED: { tone: "good", icon: "completed", label: "Completed" },
  FAILED: { tone: "bad", icon: "failed", label: "Failed" },
  CANCELLED: { tone: "idle", icon: "cancelled", label: "Cancelled" },
};

const VERDICTS = {
  CHECK_VERDICT_VERIFIED: {
    tone: "good",
    label: "Verified",
    meaning: "The checks passed on a fresh checkout, and do not depend on any change to their own files.",
  },
  CHECK_VERDICT_CHECKS_CHANGED: {
    tone: "warn",
    label: "Checks changed",
    meaning: "The work changed the checks' own files, and the checks fail with those files as they were.",
  },
  CHECK_VERDICT_UNCHECKED: { tone: "idle", label: "Unchecked", meaning: "There were no checks." },
};
const NO_VERDICT = {
  tone: "idle",
  label: "No verdict",
  meaning: "Its node did not test whether the work weakened the checks.",
};

export const statusOf = (task) => task.status.replace("TASK_STATUS_", "");
export const phaseOf = (task) => task.phase?.replace("TASK_PHASE_", "");
export const isFinished = (task) => !["PENDING", "PROCESSING"].includes(statusOf(task));
export const isHeld = (task) => phaseOf(task) === "AWAITING_APPROVAL";
export const isPipeline = (task) => task.spec.labels["taskyard/kind"] === "pipeline";
/** A pipeline also waits for approval while one of its steps does, such as its delivery. */
export const awaitsApproval = (task) => isHeld(task) || task.blocker?.kind === "BLOCKER_KIND_APPROVAL";
export const isPreview = (task) => task.spec.labels["taskyard/kind"] === "preview";
export const isDelivery = (task) => task.spec.step?.stage === "STAGE_DELIVER";
export const pipelineOf = (task) => (isPipeline(task) ? task.id : task.spec.labels["taskyard/pipeline"]);
export const executorOf = (task) => (task.executor || task.spec.executor).replace("taskyard/", "");
export const bestOf = (task) => task.spec.labels["taskyard/best-of"];

/** What was asked of the executor that has it. A fallback has only what is named for it. */
export function modelOf({ spec, executor }) {
  const isOwn = !executor || executor === spec.executor || executor.startsWith("taskyard/");
  const named = spec.executor_models[isOwn ? spec.executor : executor];
  const [model, effort] = ["model", "effort"].map((field) => named?.[field] || (isOwn && spec[field]));
  return [model, effort && `${effort} effort`].filter(Boolean).join(", ");
}

const CHANGES_REQUESTED = { tone: "warn", icon: "question", label: "Changes requested" };

/** Takes a task, or a pipeline's summary of a step. */
const asksForChanges = (task) =>
  (task.spec ?? task).step?.stage === "STAGE_REVIEW" &&
  (task.result ?? task).summary?.startsWith(CHANGES_REQUESTED.label);

/** The properties of its Badge. The status stands in for a phase that is missing, as during an upgrade. */
export const stateOf = (task) =>
  (asksForChanges(task) ? CHANGES_REQUESTED : undefined) ??
  PHASES[phaseOf(task)] ??
  PHASES[statusOf(task)] ?? { tone: "idle", icon: "waiting", label: words(task.status) };

/** What the checks prove of a completed task, or of the work that a held delivery would land. */
export function verdictOf(task) {
  const { result, spec } = task;
  const known = VERDICTS[result?.receipt?.verdict];
  if (statusOf(task) !== "COMPLETED") return isHeld(task) ? known : undefined;
  return known ?? (result.commit_sha || result.receipt || spec.verify.length ? NO_VERDICT : undefined);
}

const PULL_REQUESTS = {
  PULL_REQUEST_STATE_REQUESTED: { tone: "idle", label: "Requested" },
  PULL_REQUEST_STATE_OPEN: { tone: "busy", label: "Open" },
  PULL_REQUEST_STATE_MERGED: { tone: "good", label: "Merged" },
  PULL_REQUEST_STATE_CLOSED: { tone: "idle", label: "Closed" },
  PULL_REQUEST_STATE_NOT_OPENED: { tone: "idle", label: "Not opened" },
};

export const pullRequestOf = (task) => PULL_REQUESTS[task.pull_request?.state];

export const failedChecks = (task) =>
  !task.spec.step &&
  !isPipeline(task) &&
  !task.spec.best_of &&
  statusOf(task) === "FAILED" &&
  ["FAILURE_CODE_VERIFY_FAILED", "FAILURE_CODE_PROTECTED_PATH"].includes(task.failure.code);

export function stepName({ stage, subtask, round }) {
  return `${words(stage, 1)}${subtask && `: ${subtask}`}${round > 1 ? ` (round ${round})` : ""}`;
}

export function titleOf(task) {
  const { prompt, name, task_type, step } = task.spec;
  if (step?.subtask) return stepName(step);
  return firstLine(prompt) || name || task_type || "A task with a payload";
}

/** A planner and a reviewer answer in JSON, which a summary cuts anywhere. */
export function summaryOf(text, step) {
  if (step?.stage === "STAGE_PLAN" && text) return "Proposed a plan";
  if (step?.stage !== "STAGE_REVIEW" || !text.startsWith("{")) return text;
  const comments = /"comments":\s*"((?:[^"\\]|\\.)*)/.exec(text)?.[1];
  return comments?.replace(/\\n/g, " ").replace(/\\(["\\])/g, "$1") ?? text;
}

/** An agent's message may open with a Markdown heading, which tells less than the sentence under it. */
function gistOf({ summary, output }) {
  const text =
    summary && !summary.startsWith("#") ? summary : output.replace(/^(\s*#+ .*\n)+/, "") || summary;
  return text.replace(/\*\*(.+?)\*\*/g, "$1");
}

/** One line on why it waits, what it is doing or how it ended. */
export function noteOf(task) {
  if (phaseOf(task) === "NEEDS_INPUT") return firstLine(task.question.text);
  const { blocker, progress, failure, result } = task;
  const percent = progress?.percent === undefined ? "" : ` ${progress.percent}%`;
  const pull = task.pull_request?.number
    ? `#${task.pull_request.number} ${pullRequestOf(task).label} · `
    : "";
  const notes = {
    PENDING: blocker?.message.replace(/; read it with `taskyard .*/, ""),
    PROCESSING: progress && progress.step + percent,
    COMPLETED: result && pull + summaryOf(gistOf(result), task.spec.step),
  };
  return firstLine((statusOf(task) in notes ? notes[statusOf(task)] : failure?.message) ?? "");
}
