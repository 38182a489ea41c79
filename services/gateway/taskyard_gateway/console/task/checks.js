// The receipt of a task's checks.
import { plural, shortId, span, visible } from "../lib/format.js";
import { html } from "../lib/ui.js";
import { Badge, Empty, Tail } from "../parts/bits.js";
import { verdictOf } from "../tasks/facts.js";

const PASSED = { tone: "good", icon: "completed", label: "Passed" };

const Run = ({ check }) =>
  html`<section class="check-run">
    <h3>
      <${Badge}
        ...${check.exit_code ? { tone: "bad", icon: "failed", label: `Exit ${check.exit_code}` } : PASSED}
      />
      <code>${visible(check.command)}</code>
      ${check.flaky && html`<${Badge} tone="warn" label="Flaky: it first failed on this commit" />`}
      ${check.fails_at_start && html`<${Badge} tone="warn" label="Also fails on the starting commit" />`}
      <small>${check.duration && span(parseFloat(check.duration))}</small>
    </h3>
    ${check.output_tail && html`<${Tail}>${visible(check.output_tail)}<//>`}
  </section>`;

/** The verdict, with the files and the runs that it rests on. */
export function Verdict({ task }) {
  const verdict = verdictOf(task);
  const {
    changed_check_files: files = [],
    original_checks: runs = [],
    start_sha,
  } = task.result?.receipt ?? {};
  return html`${verdict && html`<p class="notice ${verdict.tone === "warn" ? "warn" : ""}"><strong>${verdict.label}.</strong> ${verdict.meaning}</p>`}
  ${
    files.length > 0 &&
    html`<section>
      <h3>Changed ${plural(files.length, "file")} of the checks</h3>
      <div class="text mono">${visible(files.join("\n"))}</div>
    </section>`
  }
  ${
    runs.length > 0 &&
    html`<p class="about">
        With those files as they were${start_sha && html` in <code>${shortId(start_sha)}</code>`}:
      </p>
      ${runs.map((check) => html`<${Run} check=${check} />`)}`
  }`;
}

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
    <${Verdict} task=${task} />
    <p class="about">
      Ran${receipt.commit_sha && html` on commit <code>${shortId(receipt.commit_sha)}</code>`} in${" "}
      ${plural(receipt.rounds, "round")}:
    </p>
    ${receipt.checks.map((check) => html`<${Run} check=${check} />`)}
  </div>`;
}
