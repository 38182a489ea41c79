// The receipt of a task's checks.
import { plural, shortId, span, visible } from "../lib/format.js";
import { html } from "../lib/ui.js";
import { Badge, Empty } from "../parts/bits.js";

const PASSED = { tone: "good", icon: "completed", label: "Passed" };

export function Checks({ task }) {
  const receipt = task.result?.receipt;
  if (!receipt?.checks.length) {
    const { verify } = task.spec;
    return html`<div class="scroll">
      <${Empty} title=${verify.length ? "The checks have not run" : "No checks"} command=${verify.join("\n")}>
        ${verify.length ? "These must pass before the task completes:" : "Give a task checks, and it completes only when they pass."}
      <//>
    </div>`;
  }
  return html`<div class="scroll sections" tabindex="0">
    <p class="about">
      Ran${receipt.commit_sha && html` on commit <code>${shortId(receipt.commit_sha)}</code>`} in${" "}
      ${plural(receipt.rounds, "round")}.
    </p>
    ${receipt.checks.map(
      (check) =>
        html`<section class="check-run">
          <h3>
            <${Badge}
              ...${check.exit_code ? { tone: "bad", icon: "failed", label: `Exit ${check.exit_code}` } : PASSED}
            />
            <code>${visible(check.command)}</code
            ><small>${check.duration && span(parseFloat(check.duration))}</small>
          </h3>
          ${check.output_tail && html`<div class="text mono">${visible(check.output_tail)}</div>`}
        </section>`,
    )}
  </div>`;
}
