// Adding instructions to a task, or following up one that completed or failed its checks.
import { inProject } from "../lib/api.js";
import { attachPasted, attachmentsFrom } from "../lib/attachments.js";
import { plural, shortId } from "../lib/format.js";
import { useKeys } from "../lib/keys.js";
import { change } from "../lib/live.js";
import { go, taskHref } from "../lib/router.js";
import { may } from "../lib/session.js";
import { html, useEffect, useRef, useState } from "../lib/ui.js";
import { Form } from "../parts/form.js";
import { toast } from "../parts/toasts.js";
import { failedChecks, isFinished, isPipeline, statusOf } from "../tasks/facts.js";

const INVITATIONS = {
  PENDING: "Add instructions…",
  PROCESSING: "Steer the agent…",
  COMPLETED: "Follow up from this result…",
};
const DELIVERIES = {
  AMEND_DELIVERY_LIVE: "Sent to the running agent",
  AMEND_DELIVERY_NEXT_TURN: "The agent gets this when its turn ends",
  AMEND_DELIVERY_AT_START: "Added to the prompt",
  AMEND_DELIVERY_NEW_PLAN: "The pipeline plans again",
  AMEND_DELIVERY_FOLLOW_UP: "Started a follow-up task",
};

export function Amend({ task }) {
  const input = useRef();
  useKeys({ m: () => input.current?.focus() });
  const invitation = failedChecks(task) ? "Go on from this work…" : INVITATIONS[statusOf(task)];
  if (!invitation || task.spec.step || (isPipeline(task) && isFinished(task)) || !may("write")) return null;

  async function submit({ text }, data, form) {
    const attachments = await attachmentsFrom(data);
    const amended = await change("POST", inProject(`tasks/${task.id}/amend`), { text, attachments });
    form.reset();
    const { delivery, newest_follow_up: newest, cancelled_follow_ups: cancelled } = amended;
    const news = [
      cancelled.length && `Passed over the cancelled ${cancelled.map(shortId).join(", ")}`,
      newest && `Going on from the newest follow-up, ${shortId(newest)}`,
      DELIVERIES[delivery] ?? "Added",
    ];
    toast(news.filter(Boolean).join(". "));
    if (amended.task.id !== task.id) go(taskHref(amended.task.id));
  }

  const takesFiles = !isPipeline(task);
  return html`<${Form}
    class="amend"
    verb=${isFinished(task) ? "Follow up" : "Amend"}
    draft="amend ${task.id}"
    submit=${submit}
  >
    <textarea
      ref=${input}
      name="text"
      rows="1"
      required
      aria-label="Instructions"
      placeholder=${invitation}
      onPaste=${takesFiles ? attachPasted : undefined}
    />
    ${takesFiles && html`<${Attach} />`}
  <//>`;
}

function Attach() {
  const [count, setCount] = useState(0);
  const input = useRef();
  const recount = () => setCount(input.current.files.length);
  useEffect(recount);
  return html`<input
      hidden
      multiple
      ref=${input}
      type="file"
      name="attach"
      aria-label="Files"
      onInput=${recount}
    />
    <button type="button" class="quiet" onClick=${() => input.current.click()}>
      ${count ? plural(count, "file") : "Attach"}
    </button>`;
}
