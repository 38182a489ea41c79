// The fields that the forms for a task, a pipeline and a schedule share, and the spec that they make.
import { attachmentsFrom } from "../lib/attachments.js";
import { executorNames, fleet } from "../lib/fleet.js";
import { listed } from "../lib/format.js";
import { route } from "../lib/router.js";
import { html } from "../lib/ui.js";
import { Field } from "../parts/form.js";

const REMEMBERED = ["executor", "repo", "verify"];
const NETWORKS = [
  ["", "Narrow on a repository"],
  ["NETWORK_OPEN", "Open: the whole internet"],
  ["NETWORK_NARROW", "Narrow, also with no repository"],
];

const storageKey = (name) => `${route.get().project}/${name}`;
const lastUsed = (name) => localStorage.getItem(storageKey(name)) ?? "";

export function remember(values) {
  for (const name of REMEMBERED) localStorage.setItem(storageKey(name), values[name]);
}

export function ExecutorField(props) {
  return html`<${Field} suggest=${executorNames(fleet.use().nodes)} ...${props} />`;
}

export function WhereFields() {
  const offered = executorNames(fleet.use().nodes);
  const hint = offered.length ? `On offer: ${offered.slice(0, 8).join(", ")}` : "No node offers one yet.";
  return html` <${ExecutorField}
      wide
      name="executor"
      label="Executor"
      required
      initial=${lastUsed("executor")}
      hint=${hint}
    />
    <${Field}
      name="repo"
      label="Repository"
      initial=${lastUsed("repo")}
      hint="A git URL, or a path on the node. Optional."
    />
    <${Field} name="ref" label="Branch or commit" placeholder="HEAD" />
    <${Field}
      name="verify"
      type="textarea"
      rows="2"
      label="Checks"
      initial=${lastUsed("verify")}
      hint="Commands that must pass on the result, one a line."
    />
    <${Field} type="checkbox" name="pull_request" label="Open a pull request with the work" />`;
}

export function ModelFields() {
  const offers = fleet.use().nodes.flatMap((node) => node.offer.executors);
  const named = (field) => [...new Set(offers.flatMap((each) => each[field]))].filter((each) => !each.includes("*"));
  return html` <${Field} name="model" label="Model" placeholder="The executor's own" suggest=${named("models")} />
    <${Field} name="effort" label="Effort" placeholder="The executor's own" suggest=${named("efforts")} />
    <${Field}
      wide
      multiple
      type="file"
      name="attach"
      label="Attachments"
      hint="Screenshots and documents, which stay out of the commit."
    />`;
}

export const BestOfField = () =>
  html`<${Field}
    wide
    name="best_of"
    type="number"
    min="2"
    max="8"
    label="Best of"
    hint="Runs this many candidates and keeps one. Executor may then list several, with commas."
  />`;

export const LimitFields = () =>
  html` <${Field} name="priority" type="number" label="Priority" placeholder="0" hint="Higher runs first." />
    <${Field} name="max_attempts" type="number" min="1" label="Attempts" placeholder="3" />
    <${Field} name="timeout" type="number" min="0" step="any" label="Timeout in minutes" placeholder="60" />
    <${Field}
      name="budget"
      type="number"
      min="0"
      step="any"
      label="Budget in US dollars"
      placeholder="No limit"
    />
    <${Field}
      name="network"
      type="select"
      label="Network"
      options=${NETWORKS}
      hint="On a repository, a task reaches only its model and the hosts that the repository needs."
    />
    <${Field} name="needs" label="Capabilities" placeholder="linux, gpu" />
    <${Field} name="labels" label="Labels" placeholder="team=web, sprint=12" />
    <${Field} name="answer_timeout" type="number" min="0" step="any" label="Hours to answer a question" placeholder="24" />
    <${Field} type="checkbox" name="no_questions" label="No questions" hint="The agent must decide or give up." />`;

function labelsFrom(text) {
  const pairs = listed(text).map((label) => /^([^=]+?)\s*=\s*(.*)$/.exec(label)?.slice(1));
  if (!pairs.every(Boolean)) throw new Error("Write each label as KEY=VALUE, with commas between them.");
  return Object.fromEntries(pairs);
}

const CONVERSIONS = {
  prompt: String,
  goal: String,
  verify: (text) => listed(text, "\n"),
  needs: listed,
  after: listed,
  labels: labelsFrom,
  best_of: Number,
  priority: Number,
  max_attempts: Number,
  timeout: (minutes) => `${(60 * minutes).toFixed(3)}s`,
  budget: (amount) => ({ cost_usd: Number(amount) }),
  approval: Boolean,
  no_questions: Boolean,
  answer_timeout: (hours) => `${(3600 * hours).toFixed(3)}s`,
  pull_request: Boolean,
  approve_plan: Boolean,
  approve_delivery: Boolean,
};

/** A field that was left empty keeps the server's default. */
export async function specFrom({ attach, ...values }, data) {
  const given = Object.entries(values).filter(([, text]) => text.trim());
  const spec = Object.fromEntries(given.map(([name, text]) => [name, CONVERSIONS[name]?.(text) ?? text.trim()]));
  return { ...spec, attachments: await attachmentsFrom(data) };
}
