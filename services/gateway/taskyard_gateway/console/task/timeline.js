// A task's events, with each run's node and length.
import { inProject } from "../lib/api.js";
import { nodeName } from "../lib/fleet.js";
import { between, clock, dateTime, span, visible, words } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { html, useMemo } from "../lib/ui.js";
import { Pending } from "../parts/bits.js";
import { Virtual } from "../parts/virtual.js";

const TONES = {
  "Picked up": "busy",
  Completed: "good",
  Approved: "good",
  Failed: "bad",
  Rejected: "bad",
  Retried: "warn",
  Asked: "warn",
  Answered: "good",
};

// How a run ended when its work was not at fault.
const INTERRUPTIONS = {
  FAILURE_CODE_HANDED_BACK: "was handed back",
  FAILURE_CODE_NODE_LOST: "lost its node",
  FAILURE_CODE_NODE_FAULT: "stopped",
  FAILURE_CODE_QUOTA_EXCEEDED: "stopped",
  FAILURE_CODE_CREDENTIAL_REJECTED: "stopped",
  FAILURE_CODE_GUARD_HELD: "was held",
  FAILURE_CODE_APPROVAL_NEEDED: "was held",
  FAILURE_CODE_NEEDS_INPUT: "stopped for an answer",
};

const repeats = ({ progress, message }, before) =>
  progress &&
  progress.step === before?.progress?.step &&
  progress.percent === before.progress.percent &&
  message === before.message;

// A pipeline's own task is picked up by no node, just before it completes.
const isFormality = ({ type, node_id }) => type === "EVENT_TYPE_PICKED_UP" && !node_id;

function rowsOf(events) {
  let startedAt;
  const news = events.filter((event, index) => !isFormality(event) && !repeats(event, events[index - 1]));
  return news.map(
    ({ sequence, type, time, run, node_id, actor, message, failure, progress, status, next_retry_at }) => {
      const name = words(type);
      const row = { key: sequence, time, tone: TONES[name] ?? "idle", title: name, notes: [message] };
      if (name === "Created") row.title = "Submitted";
      if (name === "Retried")
        row.title = startedAt
          ? `Run ${run} ${failure ? (INTERRUPTIONS[failure.code] ?? "failed") : "stopped"}`
          : "Requeued";
      if (name === "Picked up") [row.title, startedAt] = [`Run ${run} started on ${nodeName(node_id)}`, time];
      if (progress)
        row.title = `${progress.step}${progress.percent === undefined ? "" : ` ${progress.percent}%`}`;
      if (actor) row.title += ` by ${actor}`;
      if (failure && !actor) row.notes.push(`${words(failure.code)}: ${failure.message}`);
      if (next_retry_at) row.notes.push(`Next try at ${clock(next_retry_at)}`);
      if (startedAt && status !== "TASK_STATUS_PROCESSING") {
        [row.took, startedAt] = [span(between(startedAt, time)), null];
      }
      return row;
    },
  );
}

const draw = ({ time, tone, title, took, notes }) =>
  html`<div class="moment">
    <time datetime=${time} title=${dateTime(time)}>${clock(time)}</time>
    <i class="dot ${tone}" />
    <div>
      <strong>${visible(title)}</strong>${took && html` <small>after ${took}</small>`}
      ${notes.filter(Boolean).map((note) => html`<p>${visible(note)}</p>`)}
    </div>
  </div>`;

export function Timeline({ task }) {
  const options = { all: "events", on: (event) => event.task_id === task.id, poll: 60_000 };
  const { data, error } = useLive(inProject(`tasks/${task.id}/events`), options);
  const rows = useMemo(() => data && rowsOf(data.events), [data]);
  if (!rows) return html`<div class="scroll"><${Pending} error=${error} /></div>`;
  return html`<${Virtual}
    label="Timeline"
    rows=${rows}
    draw=${draw}
    estimate=${(row) => (row.notes.some(Boolean) ? 56 : 36)}
  />`;
}
