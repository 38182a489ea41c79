// The fields that the forms for a task, a pipeline and a schedule share, and the spec that they make.
import { attachmentsFrom } from "../lib/attachments.js";
import { lastUsed } from "../lib/drafts.js";
import { executorNames, fleet } from "../lib/fleet.js";
import { listed } from "../lib/format.js";
import { locate, locations, lookUp, useRepositories } from "../lib/repositories.js";
import { html, useState } from "../lib/ui.js";
import { Field } from "../parts/form.js";

const MOST_OFFERED = 4;
const ROLES = ["planner", "reviewer"];
const NETWORKS = [
  ["", "Narrow on a repository"],
  ["NETWORK_OPEN", "Open: the whole internet"],
  ["NETWORK_NARROW", "Narrow, also with no repository"],
];

export function ExecutorField(props) {
  return html`<${Field} suggest=${executorNames(fleet.use().nodes)} ...${props} />`;
}

export function RepositoryFields({ required }) {
  const local = useRepositories();
  const [typed, setTyped] = useState(lastUsed("repo"));
  const chosen = lookUp(local, typed);
  function choose({ currentTarget: { form, value } }) {
    form.elements.repo.value = value;
    form.elements.repo.dispatchEvent(new Event("input", { bubbles: true }));
  }
  const offers = locations(local)
    .slice(0, MOST_OFFERED)
    .map(
      (each) => html`<button type="button" class="inline" value=${each} onClick=${choose}>${each}</button>`,
    );
  return html`<${Field}
      name="repo"
      label="Repository"
      required=${required}
      initial=${lastUsed("repo")}
      suggest=${locations(local)}
      onInput=${(event) => setTyped(event.target.value)}
      hint=${offers.length ? html`<span class="offers">${offers}</span>` : "A git URL, or a path on the node."}
    />
    <${Field}
      name="ref"
      label="Branch or commit"
      placeholder=${chosen?.head ? `HEAD (${chosen.head})` : "HEAD"}
      suggest=${chosen?.branches ?? []}
    />
    <${Field}
      name="verify"
      type="textarea"
      rows="2"
      label="Checks"
      initial=${lastUsed("verify")}
      hint="Commands that must pass, one a line. Without any, those of taskyard.toml."
    />`;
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
    <${RepositoryFields} />
    <${Field} type="checkbox" name="pull_request" label="Open a pull request with the work" />`;
}

export function ModelFields() {
  const offers = (fleet.use().nodes ?? []).flatMap((node) => node.offer.executors);
  const named = (field) =>
    [...new Set(offers.flatMap((each) => each[field]))].filter((each) => !each.includes("*"));
  return html` <${Field}
      name="model"
      label="Model"
      placeholder="The executor's own"
      suggest=${named("models")}
    />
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
    <${Field}
      name="answer_timeout"
      type="number"
      min="0"
      step="any"
      label="Hours to answer a question"
      placeholder="24"
    />
    <${Field}
      type="checkbox"
      name="no_questions"
      label="No questions"
      hint="The agent must decide or give up."
    />`;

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
  create: Boolean,
  workers: listed,
  fallback_executors: listed,
  start_at: (time) => new Date(time).toISOString(),
};

/** A field that was left empty keeps the server's default. */
export async function specFrom({ attach, ...values }, data) {
  const given = Object.entries(values).filter(([, text]) => text.trim());
  const spec = Object.fromEntries(
    given.map(([name, text]) => [name, CONVERSIONS[name]?.(text) ?? text.trim()]),
  );
  for (const role of ROLES.filter((each) => spec[`${each}_model`])) {
    spec.role_models = { ...spec.role_models, [role]: { model: spec[`${role}_model`] } };
    delete spec[`${role}_model`];
  }
  if (spec.repo) spec.repo = await locate(spec.repo);
  return { ...spec, attachments: await attachmentsFrom(data) };
}

const pairs = (labels) => Object.entries(labels).filter(([key]) => !key.startsWith("taskyard/"));
const INVERSES = {
  verify: (checks) => checks.join("\n"),
  labels: (labels) =>
    pairs(labels)
      .map((pair) => pair.join("="))
      .join(", "),
  timeout: (duration) => parseFloat(duration) / 60,
  answer_timeout: (duration) => parseFloat(duration) / 3600,
  budget: (budget) => budget.cost_usd,
  network: (name) => name.replace("NETWORK_UNSPECIFIED", ""),
};

/** The `values` of a Form that shows a spec. */
export function valuesFrom(spec) {
  const shown = (name, value) => INVERSES[name]?.(value) ?? (Array.isArray(value) ? value.join(", ") : value);
  return Object.fromEntries(Object.entries(spec).map(([name, value]) => [name, shown(name, value) || ""]));
}
