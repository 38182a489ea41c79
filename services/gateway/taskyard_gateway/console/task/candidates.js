// The candidates of a task with best_of, side by side, and picking one.
import { inProject } from "../lib/api.js";
import { between, count, dollars, shortId, span, tokens, visible } from "../lib/format.js";
import { change, useLive } from "../lib/live.js";
import { taskHref } from "../lib/router.js";
import { may } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Badge, Empty, Facts, Pending } from "../parts/bits.js";
import { attempt, toast } from "../parts/toasts.js";
import { executorOf, isFinished, modelOf, noteOf, stateOf, statusOf, verdictOf } from "../tasks/facts.js";
import { Diff } from "./diff.js";

export function Candidates({ task }) {
  const ids = [task.id, ...(task.candidates?.task_ids ?? [])];
  const { data, error } = useLive(inProject(`tasks/${task.id}/compare`), {
    on: (event) => ids.includes(event.task_id),
    poll: isFinished(task) ? 60_000 : 2000,
  });
  if (!data) return html`<div class="scroll"><${Pending} error=${error} /></div>`;
  if (!data.candidates.length) {
    return html`<div class="scroll"><${Empty} title="No candidates yet">They start when the task does.<//></div>`;
  }
  return html`<div class="candidates">
    ${data.candidates.map((each, index) => html`<${Candidate} key=${each.id} of=${data.task} task=${each} number=${index + 1} />`)}
  </div>`;
}

function Candidate({ of, task, number }) {
  const { usage, result } = task;
  const verdict = verdictOf(task);
  const mayPick = statusOf(task) === "COMPLETED" && !isFinished(of) && may("write");
  const pick = () =>
    attempt(async () => {
      await change("POST", inProject(`tasks/${task.id}/pick`));
      toast(`Picked candidate ${number}`);
    });
  return html`<section class="candidate" aria-label="Candidate ${number}">
    <div class="about">
      <h3>
        <a href=${taskHref(task.id)}>${number} · ${shortId(task.id)}</a>
        <${Badge} ...${verdict ?? stateOf(task)} />
        <span class="grow" />
        ${of.candidates.winner_id === task.id && html`<${Badge} tone="good" icon="completed" label="Winner" />`}
        ${mayPick && html`<button class="primary" onClick=${pick}>Pick</button>`}
      </h3>
      <${Facts}
        of=${[
          ["Executor", executorOf(task)],
          ["Model", modelOf(task)],
          ["Time", task.started_at && span(between(task.started_at, task.finished_at))],
          ["Tokens", tokens(usage) && count(tokens(usage))],
          ["Cost", usage?.cost_usd && dollars(usage.cost_usd)],
        ]}
      />
      <p>${noteOf(task)}</p>
    </div>
    ${task.spec.repo ? html`<${Diff} readOnly task=${task} />` : html`<div class="scroll text" tabindex="0">${visible(result?.output ?? "")}</div>`}
  </section>`;
}
