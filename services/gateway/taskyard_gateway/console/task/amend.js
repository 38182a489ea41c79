// Adding instructions to a task, or following up one that completed or failed its checks.
import { inProject } from "../lib/api.js";
import { shortId } from "../lib/format.js";
import { useKeys } from "../lib/keys.js";
import { change } from "../lib/live.js";
import { go, taskHref } from "../lib/router.js";
import { may } from "../lib/session.js";
import { html, useRef } from "../lib/ui.js";
import { Form } from "../parts/form.js";
import { toast } from "../parts/toasts.js";
import { failedChecks, isFinished, statusOf } from "../tasks/facts.js";

const INVITATIONS = {
  PENDING: "Add instructions…",
  PROCESSING: "Steer the agent…",
  COMPLETED: "Follow up from this result…",
};
const DELIVERIES = {
  AMEND_DELIVERY_LIVE: "Sent to the running agent",
  AMEND_DELIVERY_NEXT_TURN: "The agent gets this when its turn ends",
  AMEND_DELIVERY_AT_START: "Added to the prompt",
  AMEND_DELIVERY_FOLLOW_UP: "Started a follow-up task",
};

// What was typed outlives a look at another task.
const drafts = new Map();

export function Amend({ task }) {
  const input = useRef();
  useKeys({ m: () => input.current?.focus() });
  const invitation = failedChecks(task) ? "Go on from this work…" : INVITATIONS[statusOf(task)];
  if (!invitation || task.spec.step || !may("write")) return null;

  async function submit({ text }) {
    const amended = await change("POST", inProject(`tasks/${task.id}/amend`), { text });
    drafts.delete(task.id);
    if (input.current) input.current.value = "";
    const { delivery, newest_follow_up: newest, cancelled_follow_ups: cancelled } = amended;
    const news = [
      cancelled.length && `Passed over the cancelled ${cancelled.map(shortId).join(", ")}`,
      newest && `Going on from the newest follow-up, ${shortId(newest)}`,
      DELIVERIES[delivery] ?? "Added",
    ];
    toast(news.filter(Boolean).join(". "));
    if (amended.task.id !== task.id) go(taskHref(amended.task.id));
  }

  return html`<${Form}
    class="amend"
    verb=${isFinished(task) ? "Follow up" : "Amend"}
    submit=${submit}
  >
    <textarea
      ref=${input}
      name="text"
      rows="1"
      required
      aria-label="Instructions"
      placeholder=${invitation}
      defaultValue=${drafts.get(task.id) ?? ""}
      onInput=${(event) => drafts.set(task.id, event.target.value)}
    />
  <//>`;
}
