// The list of pipelines, and one pipeline in the middle column.
import { inProject } from "../lib/api.js";
import { between, count, dollars, firstLine, shortId, span, tokens, visible, words } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { hrefTo, hrefWith, taskHref } from "../lib/router.js";
import { may } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Badge, Empty, Facts, Header, Pending, Table, Tabs } from "../parts/bits.js";
import { Amend } from "../task/amend.js";
import { PullRequestProblem, pullRequestFacts } from "../task/pull-request.js";
import { Question } from "../task/question.js";
import { Review, Standing } from "../task/standing.js";
import { actionsOn, approve } from "../tasks/actions.js";
import { PIPELINES, executorOf, noteOf, stateOf, stepName, summaryOf, verdictOf } from "../tasks/facts.js";
import { TaskList } from "../tasks/list.js";
import { Graph } from "./graph.js";
import { Plan } from "./plan.js";

const LIST = {
  filter: { label: PIPELINES },
  empty: [
    "No pipelines yet",
    "A pipeline plans a goal, works on the parts in parallel, reviews them and merges them. Use New pipeline, or:",
    'taskyard pipeline run --executor codex --repo . "Add CSV export"',
  ],
};

const STEP_COLUMNS = [
  [
    "Step",
    (each) =>
      html`<a href=${taskHref(each.task_id)}>${stepName(each.step)}</a>
        <small class="under"
          >${each.blocker?.message ?? each.failure?.message ?? summaryOf(each.summary, each.step).replace(/^Changes requested: /, "")}</small
        >`,
  ],
  ["Phase", (each) => html`<${Badge} ...${stateOf(each)} />`],
  ["Executor", (each) => html`<span class="tag">${executorOf(each)}</span>`],
  [
    "Time",
    (each) =>
      each.started_at &&
      html`<span class="unbroken">${span(between(each.started_at, each.finished_at))}</span>`,
  ],
  ["Cost", (each) => each.usage?.cost_usd > 0 && dollars(each.usage.cost_usd)],
];

const Steps = ({ pipeline: { steps, costs } }) =>
  html`<div class="scroll" tabindex="0">
    <div class="summary">
      <${Facts}
        of=${costs.map(({ stage, usage }) => [words(stage, 1), tokens(usage) && `${dollars(usage.cost_usd)} · ${count(tokens(usage))} tokens`])}
      />
    </div>
    <${Table} columns=${STEP_COLUMNS} rows=${steps} rowKey="task_id" />
  </div>`;

function parsed(answer) {
  try {
    return answer.startsWith("{") && JSON.parse(answer);
  } catch {
    return false;
  }
}

function Answer({ step, answer, failure }) {
  const data = parsed(answer);
  if (step.stage === "STAGE_REVIEW" && data.verdict) return html`<${Review} ...${data} />`;
  const text = data ? JSON.stringify(data, null, 2) : answer || failure?.message;
  return text && html`<div class="text ${data ? "mono" : ""}">${visible(text)}</div>`;
}

function Exchanges({ pipeline, query }) {
  const url = inProject(`pipeline/${pipeline.id}/exchanges`, { page_token: query.page });
  const { data, error } = useLive(url, { gap: 2000 });
  if (!data) return html`<div class="scroll"><${Pending} error=${error} /></div>`;
  const steps = new Map(pipeline.steps.map((step) => [step.task_id, step]));
  return html`<div class="scroll sections" tabindex="0">
    ${!data.exchanges.length && html`<${Empty} title="Nothing has been asked yet">Each step's prompt and answer appear here.<//>`}
    ${data.exchanges.map(
      (each) =>
        html`<section key=${each.task_id}>
          <h2>
            <a href=${taskHref(each.task_id)}>${stepName(each.step)}</a
            ><span class="tag">${executorOf(each)}</span
            ><${Badge} ...${stateOf(steps.get(each.task_id) ?? each)} />
          </h2>
          <details>
            <summary>Prompt</summary>
            <div class="text">${visible(each.prompt)}</div>
          </details>
          <${Answer} ...${each} />
        </section>`,
    )}
    ${data.next_page_token && html`<p><a class="button" href=${hrefWith({ page: data.next_page_token })}>Later steps</a></p>`}
  </div>`;
}

const PARTS = [
  { id: "graph", name: "Graph", Body: Graph },
  { id: "plan", name: "Plan", Body: Plan },
  { id: "steps", name: "Steps", Body: Steps },
  { id: "conversation", name: "Conversation", Body: Exchanges },
];

function PipelineStanding({ pipeline }) {
  const { task } = pipeline;
  if (pipeline.plan_awaits_approval) {
    return html`<div class="notice warn account">
      <span class="grow"
        >Version ${pipeline.manifest.version} of <a href=${hrefWith({ part: "plan" })}>the plan</a> waits for
        approval.</span
      >
      ${may("approve") && html`<button class="primary" onClick=${() => approve([task])}>Approve the plan</button>`}
    </div>`;
  }
  if (task.question) return null;
  const isStuck = task.failure || (task.blocker && task.blocker.kind !== "BLOCKER_KIND_PIPELINE");
  return isStuck ? html`<${Standing} task=${task} />` : html`<p class="about">${noteOf(task)}</p>`;
}

function Pipeline({ here: { item, query } }) {
  const { data: pipeline, error } = useLive(inProject(`pipeline/${item}`), { poll: 3000 });
  const title = html`<a href=${hrefTo("pipelines")}>Pipelines</a> / ${shortId(item)}`;
  if (!pipeline) return html`<${Header} title=${title} /><${Pending} error=${error} />`;
  const { task, spec, manifest } = pipeline;
  const part = PARTS.find(({ id }) => id === query.part) ?? PARTS[0];
  const actions =
    query.task === task.id
      ? []
      : actionsOn([task]).filter((each) => !(pipeline.plan_awaits_approval && each.name === "Approve"));
  return html` <${Header} title=${title}>
      <div class="actions">
        ${actions.map((each) => html`<button key=${each.name} class=${each.primary && "primary"} onClick=${() => each.run([task])}>${each.name}</button>`)}
        ${query.task !== task.id && html`<a class="button" href=${taskHref(task.id)}>Details</a>`}
      </div>
    <//>
    <div class="summary">
      <h2>${firstLine(spec.goal)}</h2>
      <${Facts}
        of=${[
          ["Phase", html`<${Badge} ...${stateOf(task)} />`],
          ["Verdict", verdictOf(task) && html`<${Badge} ...${verdictOf(task)} />`],
          ...pullRequestFacts(task),
          ["Stage", pipeline.stage !== "STAGE_UNSPECIFIED" && words(pipeline.stage, 1)],
          ["Plan", manifest?.version && `Version ${manifest.version}`],
          ["Time", span(between(task.created_at, task.finished_at))],
          ["Cost", task.usage?.cost_usd && dollars(task.usage.cost_usd)],
        ]}
      />
      <${PipelineStanding} pipeline=${pipeline} />
      ${![task.id, task.question?.task_id].includes(query.task) && html`<${Question} task=${task} />`}
      <${PullRequestProblem} task=${task} />
    </div>
    <${Tabs} label="Parts of the pipeline" parameter="part" tabs=${PARTS} current=${part.id} />
    <${part.Body} pipeline=${pipeline} query=${query} />
    ${!query.task && html`<${Amend} task=${task} />`}`;
}

export const Pipelines = ({ view, here }) =>
  here.item
    ? html`<${Pipeline} here=${here} />`
    : html`<${TaskList} view=${{ ...view, ...LIST }} here=${here} />`;
