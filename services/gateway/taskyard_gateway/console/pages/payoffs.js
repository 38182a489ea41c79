// What pays off: one table, by executor, model or repository.
import { count, priced, span, tokens, visible } from "../lib/format.js";
import { hrefTo } from "../lib/router.js";
import { html } from "../lib/ui.js";
import { Meter, Table, Tabs } from "../parts/bits.js";

const PIPELINE = "taskyard/pipeline";
const GROUPS = [
  { id: "executors", name: "Executor" },
  { id: "models", name: "Model" },
  { id: "repos", name: "Repository" },
];

export const percent = (share) => `${Math.round(100 * share)}%`;

const share = (part, ratio) =>
  ratio === undefined
    ? "–"
    : html`<span class="slots"
        ><${Meter} share=${ratio} />${percent(ratio)} <small>(${count(part)})</small></span
      >`;
const mean = (seconds, times) => (Number(times) ? span(seconds / times) : "–");

const FIGURES = [
  ["Tasks", (row) => count(row.tasks)],
  ["Verified", (row) => share(row.verified, row.verified_share)],
  ["Merged", (row) => share(row.merged, row.merged_share)],
  ["Cost", (row) => priced(row.usage?.cost_usd ?? 0, tokens(row.usage))],
  ["Per merge", (row) => (Number(row.merged) ? priced(row.cost_per_merge_usd, tokens(row.usage)) : "–")],
  ["Queue", (row) => mean(row.wait_seconds, row.waits)],
  ["Set-up", (row) => mean(row.setup_seconds, row.timed_runs)],
  ["Agent", (row) => mean(row.agent_seconds, row.timed_runs)],
  ["Checks", (row) => mean(row.checks_seconds, row.timed_runs)],
];

export function Payoffs({ payoffs, by, since }) {
  const group = GROUPS.find(({ id }) => id === by) ?? GROUPS[0];
  const rows = payoffs?.[group.id] ?? [];
  function label({ name }) {
    const text = name === PIPELINE ? "Pipelines" : visible(name) || "Others";
    const filter = name === PIPELINE ? { label: "taskyard/kind=pipeline" } : { executor: name };
    const isLinked = name && group.id === "executors";
    return html`<strong
      >${isLinked ? html`<a href=${hrefTo("tasks", { ...filter, created_after: since })}>${text}</a>` : text}</strong
    >`;
  }
  return html`<section class="card payoffs">
    <header>
      <h2>What pays off</h2>
      <${Tabs} label="Group by" parameter="by" tabs=${GROUPS} current=${group.id} />
    </header>
    ${rows.length > 0 && html`<div class="wide-table" tabindex="0"><${Table} rows=${rows} rowKey="name" columns=${[[group.name, label], ...FIGURES]} /></div>`}
    <p class="about">
      ${rows.length ? "Of the tasks that finished in this time. A change and its follow-ups are one merge, whenever that happens. Times are means for a run." : "No task with a repository or a model has run in this time."}
    </p>
  </section>`;
}
