// The forms for a new task or pipeline, and for checking a repository's environment.
import { inProject } from "../lib/api.js";
import { attachPasted } from "../lib/attachments.js";
import { remember } from "../lib/drafts.js";
import { fleet } from "../lib/fleet.js";
import { plural, shortId } from "../lib/format.js";
import { change, never, useLive } from "../lib/live.js";
import { go, hrefTo } from "../lib/router.js";
import { html, useEffect } from "../lib/ui.js";
import { Header, Pending, Tabs } from "../parts/bits.js";
import { Field, Form } from "../parts/form.js";
import { readOriginal, withOriginal } from "./copying.js";
import {
  BestOfField,
  ExecutorField,
  LimitFields,
  ModelFields,
  RepositoryFields,
  WhereFields,
  specFrom,
  valuesFrom,
} from "./spec-fields.js";

const Words = (props) =>
  html`<${Field} type="textarea" rows="7" required onPaste=${attachPasted} ...${props} />`;

const More = ({ children }) =>
  html`<details class="wide">
    <summary>More options</summary>
    <div class="form">${children}<${LimitFields} /></div>
  </details>`;

function NodeField() {
  const names = fleet.use().nodes?.map((node) => node.offer.name || node.id) ?? [];
  return html`<${Field} name="node" label="Only on node" placeholder="Any" suggest=${names} />`;
}

const Kept = ({ original }) =>
  original?.attachments.length > 0 &&
  html`<${Field}
    type="checkbox"
    name="keep_attachments"
    initial
    label="Keep ${plural(original.attachments.length, "file")} of the original"
    hint=${original.attachments.map((each) => each.name).join(", ")}
  />`;

const TaskFields = ({ original }) =>
  html`<${Words}
      name="prompt"
      label="Prompt"
      placeholder="What should be done?"
      required=${!original?.payload}
    />
    <${WhereFields} />
    <${ModelFields} />
    <${Kept} original=${original} />
    <${BestOfField} />
    <${Field} type="checkbox" name="approval" label="Wait for approval before it runs" />
    <${More}>
      <${Field}
        wide
        name="after"
        label="After"
        hint="Ids of tasks that must complete first, with commas between them."
      />
      <${Field}
        name="fallback_executors"
        label="Fallbacks"
        hint="Used while the executor is parked or offline."
      />
      <${NodeField} />
      <${Field} name="start_at" type="datetime-local" label="Not before" />
      <${Field} name="verify_rounds" type="number" min="1" label="Turns to pass" placeholder="3" />
    <//>`;

const PipelineFields = ({ original }) =>
  html`<${Words}
      name="goal"
      label="Goal"
      placeholder="A planner splits this into subtasks, which are worked on, reviewed and merged."
    />
    <${WhereFields} />
    <${ModelFields} />
    <${Kept} original=${original} />
    <${Field}
      wide
      name="into"
      label="Merge into branch"
      hint="Without one, the outcome is a commit to fetch."
    />
    <${Field} type="checkbox" name="create" label="Create that branch if it does not exist" />
    <${Field} type="checkbox" name="approve_plan" label="Wait for approval of the plan" />
    <${Field} type="checkbox" name="approve_delivery" label="Wait for approval before it lands" />
    <${More}>
      <${ExecutorField} name="planner" label="Planner" placeholder="The executor" />
      <${ExecutorField} name="reviewer" label="Reviewer" placeholder="Another agent, if there is one" />
      <${Field} name="planner_model" label="Model that plans" placeholder="The planner's own" />
      <${Field} name="reviewer_model" label="Model that reviews" placeholder="The reviewer's own" />
      <${ExecutorField} name="merger" label="Merger" placeholder="The executor" />
      <${Field} name="workers" label="Workers" placeholder="All agents" />
      <${Field} name="max_subtasks" type="number" min="1" label="Most subtasks" placeholder="200" />
      <${Field} name="review_rounds" type="number" min="1" label="Rounds of review" placeholder="3" />
    <//>`;

const EnvironmentFields = () =>
  html`<p class="about wide">
      A node prepares what the repository's tasks get, and runs its checks with no agent.
    </p>
    <${RepositoryFields} required />
    <${NodeField} />`;

const taskPage = (id) => hrefTo("tasks", { task: id });

const KINDS = [
  {
    id: "task",
    name: "Task",
    title: "New task",
    verb: "Submit task",
    Fields: TaskFields,
    path: "tasks",
    pageOf: taskPage,
  },
  {
    id: "pipeline",
    name: "Pipeline",
    title: "New pipeline",
    verb: "Start pipeline",
    Fields: PipelineFields,
    path: "pipeline",
    pageOf: (id) => hrefTo(`pipelines/${id}`),
  },
  {
    id: "environment",
    name: "Environment",
    title: "Check",
    verb: "Check the environment",
    Fields: EnvironmentFields,
    path: "tasks",
    pageOf: taskPage,
    fixed: { executor: "taskyard/env", prompt: "Check the environment", max_attempts: 1 },
  },
];

function NewForm({ kind, draft, original }) {
  useEffect(() => document.querySelector("main form :is(textarea, input)").focus(), []);
  async function submit(values, data, form) {
    const spec = { ...kind.fixed, ...(await specFrom(values, data)) };
    const task = await change(
      "POST",
      inProject(kind.path),
      original ? withOriginal(spec, original, form) : spec,
    );
    remember(values);
    go(kind.pageOf(task.id));
  }
  return html`<${Form}
    verb=${kind.verb}
    submit=${submit}
    draft=${draft}
    values=${original && valuesFrom(original)}
  >
    <${kind.Fields} original=${original} />
  <//>`;
}

export function New({ here: { query } }) {
  const kind = KINDS.find(({ id }) => id === query.kind) ?? KINDS[0];
  const copied = useLive(query.copy, { load: () => readOriginal(query.copy), on: never, poll: 3_600_000 });
  const draft = `new ${kind.id} ${query.copy ?? ""}`;
  return html` <${Header} title=${query.copy ? `Copy of ${shortId(query.copy)}` : kind.title}>
      ${!query.copy && html`<${Tabs} label="What to make" parameter="kind" tabs=${KINDS} current=${kind.id} />`}
    <//>
    <div class="scroll">
      <div class="page slim">
        ${
          query.copy && !copied.data
            ? html`<${Pending} error=${copied.error} />`
            : html`<${NewForm} key=${draft} kind=${kind} draft=${draft} original=${copied.data} />`
        }
      </div>
    </div>`;
}
