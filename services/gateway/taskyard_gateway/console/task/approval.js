// What a person is shown before approving or merging. An approval names the version that was shown.
import { inProject, read } from "../lib/api.js";
import { plural, shortId, visible } from "../lib/format.js";
import { html } from "../lib/ui.js";
import { Facts } from "../parts/bits.js";
import { isDelivery, isPipeline, titleOf } from "../tasks/facts.js";
import { Verdict } from "./checks.js";
import { Text, budget, json } from "./details.js";
import { Gains } from "./line.js";

/** A list leaves out amendments, receipts and plans, and cuts prompts. Redaction could hide instructions. */
export async function readWhole(task) {
  // A pipeline also waits for approval while one of its steps does.
  const step = isPipeline(task) && task.blocker?.task_ids[0];
  if (step || !isPipeline(task)) return read(inProject(`tasks/${step || task.id}`, { exact: true }));
  const pipeline = await read(inProject(`pipeline/${task.id}`, { exact: true }));
  return { ...pipeline.task, plan: pipeline.plan_awaits_approval && pipeline.manifest };
}

function Request({ task }) {
  const { spec, result, plan } = task;
  return html`<article class="sections">
    <div>
      <p><strong>${titleOf(task)}</strong></p>
      <p class="about">${plan ? "" : visible(task.blocker?.message ?? "")}</p>
    </div>
    <${Facts}
      of=${[
        ["Task", html`<code>${shortId(task.id)}</code>`],
        ["Version", task.version],
        ["Plan", plan && `Version ${plan.version}, ${plural(plan.subtasks.length, "subtask")}`],
        ["Submitted by", task.created_by],
        ["Only on node", spec.node],
        ["Participant", spec.participant_id],
        ["Budget", budget(spec.budget)],
      ]}
    />
    ${task.amendments.map((each) => html`<${Text} prose title="Added by ${each.actor}" text=${each.text} />`)}
    <${Text} prose title="Prompt" text=${visible(spec.prompt) !== titleOf(task) && spec.prompt} />
    <${Text} title="Payload" text=${json(spec.payload)} />
    ${plan && plan.subtasks.map((each) => html`<${Text} prose title="Subtask ${visible(each.name)}, for ${each.executor}" text=${each.prompt} />`)}
    ${isDelivery(task) && result?.line && html`<${Gains} line=${result.line} title="${spec.step.into} gains" />`}
    ${isDelivery(task) && !result && html`<p class="notice warn">What the branch would gain has not been worked out yet.</p>`}
    <${Verdict} task=${task} />
  </article>`;
}

export const Requests = ({ tasks }) =>
  html`<div class="requests wide" tabindex="0" role="region" aria-label="What you approve">
    ${tasks.map((task) => html`<${Request} key=${task.id} task=${task} />`)}
  </div>`;

/** What merging a completed task brings. The branch may have some of it already. */
export const Outcome = ({ task }) =>
  html`<div class="requests sections wide" tabindex="0" role="region" aria-label="What it brings">
    ${task.result.line && html`<${Gains} line=${task.result.line} title="It brings up to" />`}
    <${Verdict} task=${task} />
  </div>`;
