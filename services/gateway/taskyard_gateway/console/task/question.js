// A task's open question, with its choices and a box for the answer.
import { inProject } from "../lib/api.js";
import { shortId, visible } from "../lib/format.js";
import { change } from "../lib/live.js";
import { taskHref } from "../lib/router.js";
import { may } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { When } from "../parts/bits.js";
import { Form } from "../parts/form.js";
import { attempt, toast } from "../parts/toasts.js";

export function Question({ task }) {
  const { question } = task;
  if (!question) return null;
  const mayAnswer = may(question.needs_approver ? "approve" : "write");
  const isLate = Date.parse(question.expires_at) <= Date.now();

  async function answer({ text }) {
    await change("POST", inProject(`tasks/${task.id}/answer`), { text, question_id: question.id });
    toast("Answered. The task goes on");
  }

  const choice = (text) =>
    html`<button disabled=${!mayAnswer} onClick=${() => attempt(() => answer({ text }))}>
      ${visible(text)}
    </button>`;
  return html`<section class="notice warn question" aria-label="Question" key=${question.id}>
    <p>
      ${question.topic ? "Its node asks" : "The agent asks"}
      ${question.task_id !== task.id && html`${" in "}<a href=${taskHref(question.task_id)}>${shortId(question.task_id)}</a>`}
      ${" · "}${isLate ? "The time is up, but an answer still works" : html`It fails <${When} time=${question.expires_at} />`}
    </p>
    <strong tabindex="0">${visible(question.text)}</strong>
    ${question.choices.length > 0 && html`<div class="choices">${question.choices.map(choice)}</div>`}
    ${!mayAnswer && html`<p>Only someone who may ${question.needs_approver ? "approve" : "write"} can answer.</p>`}
    ${
      mayAnswer &&
      !question.only_choices &&
      html`<${Form} class="amend" verb="Answer" draft="answer ${question.id}" submit=${answer}>
        <textarea
          name="text"
          rows="1"
          required
          aria-label="Your answer"
          placeholder=${question.choices.length ? "Or write your own answer…" : "Your answer…"}
        />
      <//>`
    }
  </section>`;
}
