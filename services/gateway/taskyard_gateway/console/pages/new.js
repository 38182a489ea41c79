// The form for a new task or pipeline.
import { inProject } from "../lib/api.js";
import { attachPasted } from "../lib/attachments.js";
import { change } from "../lib/live.js";
import { go, hrefTo } from "../lib/router.js";
import { html, useEffect } from "../lib/ui.js";
import { Header, Tabs } from "../parts/bits.js";
import { Field, Form } from "../parts/form.js";
import {
  BestOfField,
  ExecutorField,
  LimitFields,
  ModelFields,
  WhereFields,
  remember,
  specFrom,
} from "./spec-fields.js";

const KINDS = [
  { id: "task", name: "Task" },
  { id: "pipeline", name: "Pipeline" },
];

// What was typed outlives a look at another view.
let draft = "";

async function create(path, values, data) {
  const task = await change("POST", inProject(path), await specFrom(values, data));
  remember(values);
  draft = "";
  return task.id;
}

const Words = (props) =>
  html`<${Field}
    type="textarea"
    rows="7"
    required
    initial=${draft}
    onInput=${(event) => (draft = event.target.value)}
    onPaste=${attachPasted}
    ...${props}
  />`;

const More = ({ children }) =>
  html`<details class="wide">
    <summary>More options</summary>
    <div class="form">${children}<${LimitFields} /></div>
  </details>`;

function TaskForm() {
  const submit = async (values, data) => go(hrefTo("tasks", { task: await create("tasks", values, data) }));
  return html`<${Form} verb="Submit task" submit=${submit}>
    <${Words} name="prompt" label="Prompt" placeholder="What should be done?" />
    <${WhereFields} />
    <${ModelFields} />
    <${BestOfField} />
    <${Field} type="checkbox" name="approval" label="Wait for approval before it runs" />
    <${More}
      ><${Field}
        wide
        name="after"
        label="After"
        hint="Ids of tasks that must complete first, with commas between them."
    /><//>
  <//>`;
}

function PipelineForm() {
  const submit = async (values, data) => go(hrefTo(`pipelines/${await create("pipeline", values, data)}`));
  return html`<${Form} verb="Start pipeline" submit=${submit}>
    <${Words}
      name="goal"
      label="Goal"
      placeholder="A planner splits this into subtasks, which are worked on, reviewed and merged."
    />
    <${WhereFields} />
    <${ModelFields} />
    <${Field}
      wide
      name="into"
      label="Merge into branch"
      hint="Without one, the outcome is a commit to fetch."
    />
    <${Field} type="checkbox" name="approve_plan" label="Wait for approval of the plan" />
    <${Field} type="checkbox" name="approve_delivery" label="Wait for approval before it lands" />
    <${More}>
      <${ExecutorField} name="planner" label="Planner" placeholder="The executor" />
      <${ExecutorField} name="reviewer" label="Reviewer" placeholder="Another agent, if there is one" />
    <//>
  <//>`;
}

export function New({ here }) {
  const kind = here.query.kind === "pipeline" ? "pipeline" : "task";
  useEffect(() => document.querySelector("main textarea").focus(), [kind]);
  return html` <${Header} title="New ${kind}"
      ><${Tabs} label="What to make" parameter="kind" tabs=${KINDS} current=${kind}
    /><//>
    <div class="scroll">
      <div class="page slim"><${kind === "task" ? TaskForm : PipelineForm} /></div>
    </div>`;
}
