// All that was asked of a task, and what came of it.
import { inProject } from "../lib/api.js";
import { bytes, dateTime, dollars, exact, shortId, span, tokens, visible } from "../lib/format.js";
import { withKey } from "../lib/page-key.js";
import { hrefTo, taskHref } from "../lib/router.js";
import { html } from "../lib/ui.js";
import { Facts } from "../parts/bits.js";
import { Markdown } from "../parts/markdown.js";

export const Text = ({ title, text, prose }) =>
  text &&
  html`<section>
    <h3>${title}</h3>
    <div class="text ${prose ? "" : "mono"}">${visible(text)}</div>
  </section>`;

/** An agent's last message is Markdown, and a command's output is not. Only a model uses tokens. */
export function Output({ task: { result, usage } }) {
  const title = result?.output_artifact_id ? "Output (cut; the whole is in Artifacts)" : "Output";
  if (!result?.output || !tokens(usage) || result.data !== undefined)
    return html`<${Text} title=${title} text=${result?.output} />`;
  return html`<section>
    <h3>${title}</h3>
    <div class="text"><${Markdown} text=${result.output} /></div>
  </section>`;
}

export const json = (value) => value !== undefined && JSON.stringify(value, null, 2);
const code = (text) => text && html`<code>${visible(text)}</code>`;
const links = (ids) => ids.length && ids.map((id) => html`<a href=${taskHref(id)}>${shortId(id)}</a> `);
const file = ({ name, artifact_id }) =>
  html`<div><a href=${withKey(inProject(`artifacts/${artifact_id}`))} download=${name}>${visible(name)}</a></div>`;

export function budget({ cost_usd, tokens: most } = {}) {
  return [cost_usd && dollars(cost_usd), Number(most) && `${exact(most)} tokens`].filter(Boolean).join(", ");
}

export function Details({ task }) {
  const { spec, result, usage, decision } = task;
  const labels = Object.entries(spec.labels).map((pair) => pair.join("="));
  return html`<div class="scroll sections" tabindex="0">
    <${Text} prose title="Prompt" text=${spec.prompt} />
    ${task.amendments.map((each) => html`<${Text} prose title="Added by ${each.actor}, ${dateTime(each.time)}" text=${each.text} />`)}
    ${task.answered.map(({ text, answer }) => html`<${Text} prose title="Answered by ${answer.actor}, ${dateTime(answer.time)}" text=${`${text}\n\n→ ${answer.text}`} />`)}
    <${Text} title="Payload" text=${json(spec.payload)} />
    <${Output} task=${task} />
    <${Text} title="Data" text=${json(result?.data)} />
    <section class="properties">
      <h3>Properties</h3>
      <${Facts}
        of=${[
          ["Id", code(task.id)],
          ["Submitted", `${dateTime(task.created_at)} by ${task.created_by}`],
          ["Finished", task.finished_at && dateTime(task.finished_at)],
          [
            decision?.approved ? "Approved" : "Rejected",
            decision && `by ${decision.actor}${decision.reason && `: ${decision.reason}`}`,
          ],
          ["Repository", code(spec.repo)],
          ["Ref", code(spec.ref)],
          ["Starts from", spec.uncommitted && "Uncommitted edits"],
          ["Attached", spec.attachments.length && spec.attachments.map(file)],
          ["Winner", task.candidates?.winner_id && links([task.candidates.winner_id])],
          ["Picked by", task.candidates?.picked_by],
          ["Commit", code(result?.commit_sha)],
          ["Lands", spec.step?.commit_sha && html`${code(spec.step.commit_sha)} on ${code(spec.step.into)}`],
          ["Checks", spec.verify.length && spec.verify.map((each) => html`<div>${code(each)}</div>`)],
          ["After", links(spec.after)],
          ["Follows", spec.follows && links([spec.follows])],
          ["Needs", spec.needs.join(", ")],
          ["Network", { NETWORK_OPEN: "Open", NETWORK_NARROW: "Narrow" }[spec.network]],
          ["Only on node", spec.node],
          ["Fallbacks", spec.fallback_executors.join(", ")],
          ["Participant", spec.participant_id],
          ["Priority", spec.priority],
          ["Not before", spec.start_at && dateTime(spec.start_at)],
          ["Timeout", spec.timeout && span(parseFloat(spec.timeout))],
          ["Questions", spec.no_questions ? "Not allowed" : spec.answer_timeout && `Open for ${span(parseFloat(spec.answer_timeout))}`],
          ["Budget", budget(spec.budget)],
          [
            "Tokens",
            tokens(usage) &&
              `${exact(usage.input_tokens)} in (${exact(usage.cached_input_tokens)} cached), ${exact(usage.output_tokens)} out`,
          ],
          ["Isolation", result?.evidence.isolation],
          ["Peak memory", result?.evidence.cpu_time && bytes(Number(result.evidence.peak_memory_bytes))],
          ["CPU time", result?.evidence.cpu_time && span(parseFloat(result.evidence.cpu_time))],
          ["Notes", result?.evidence.notes.join("; ")],
          [
            "Labels",
            labels.length &&
              labels.map((label) => html`<a class="tag" href=${hrefTo("tasks", { label })}>${label}</a> `),
          ],
        ]}
      />
    </section>
  </div>`;
}
