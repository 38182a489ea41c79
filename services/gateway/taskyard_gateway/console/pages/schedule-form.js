// Making and editing a schedule.
import { inProject, read } from "../lib/api.js";
import { change } from "../lib/live.js";
import { html } from "../lib/ui.js";
import { ask } from "../parts/dialog.js";
import { Field } from "../parts/form.js";
import { toast } from "../parts/toasts.js";
import { SLUG } from "./listing.js";
import {
  BestOfField,
  LimitFields,
  ModelFields,
  RepositoryFields,
  WhereFields,
  specFrom,
  valuesFrom,
} from "./spec-fields.js";

const OVERLAPS = [
  ["OVERLAP_SKIP", "Skip this time"],
  ["OVERLAP_QUEUE", "Run after it"],
  ["OVERLAP_ALLOW", "Run both"],
  ["OVERLAP_REPLACE", "Cancel it"],
];

export const overlapOf = ({ overlap }) => OVERLAPS.find(([each]) => each === overlap) ?? OVERLAPS[0];

const Fields = ({ old }) =>
  html`${!old && html`<${Field} name="name" label="Name" ...${SLUG} />`}
    <${Field}
      name="cron"
      label="Cron"
      required
      placeholder="0 6 * * 1-5"
      hint="Minute, hour, day, month, weekday."
    />
    <${Field}
      name="time_zone"
      label="Time zone"
      placeholder="UTC"
      initial=${Intl.DateTimeFormat().resolvedOptions().timeZone}
      suggest=${Intl.supportedValuesOf("timeZone")}
    />
    <${Field} name="overlap" type="select" label="If the last has not finished" options=${OVERLAPS} />
    <${Field} name="prompt" type="textarea" label="Prompt" required=${!old?.spec.payload} />
    ${old?.spec.participant_id ? html`<${Field} wide name="participant_id" label="Participant" required /><${RepositoryFields} />` : html`<${WhereFields} />`}
    <${ModelFields} />
    ${old?.spec.attachments.length > 0 && html`<${Field} type="checkbox" name="keep" initial label="Keep ${old.spec.attachments.map((each) => each.name).join(", ")}" />`}
    <details class="wide">
      <summary>More options</summary>
      <div class="form">
        <${Field} type="checkbox" name="approval" label="Wait for approval" />
        <${BestOfField} />
        <${LimitFields} />
      </div>
    </details>`;

function warn({ warnings }) {
  for (const warning of warnings) toast(`Saved, with a warning. ${warning}`, true);
}

export function create() {
  ask({
    title: "New schedule",
    more: html`<${Fields} />`,
    verb: "Create",
    async submit({ name, cron, time_zone, overlap, ...given }, data) {
      const spec = await specFrom(given, data);
      warn(
        await change("POST", inProject("schedules"), { name: name.trim(), cron, time_zone, overlap, spec }),
      );
    },
  });
}

/** The form has only some of a spec's fields, so only those that were edited are replaced. */
async function edited(old, shown, { keep, ...given }, data, form) {
  const textOf = (value) => (value === true ? "on" : String(value ?? "").replaceAll("\r\n", "\n"));
  const names = Object.keys(shown).filter((name) => form.elements.namedItem(name));
  const all = new Set([...names, ...Object.keys(given)]);
  const changed = [...all].filter((name) => name !== "attach" && textOf(given[name]) !== textOf(shown[name]));
  const fresh = await specFrom(Object.fromEntries(changed.map((name) => [name, given[name] ?? ""])), data);
  const spec = { ...old, attachments: [...(keep ? old.attachments : []), ...fresh.attachments] };
  for (const name of changed) spec[name] = fresh[name];
  if (changed.includes("budget")) spec.budget = { tokens: old.budget?.tokens, ...fresh.budget };
  if (changed.includes("repo")) [spec.source, spec.git] = [];
  if (changed.includes("approval") && !spec.approval) delete spec.approval_reason;
  return spec;
}

export async function edit(name) {
  const url = inProject(`schedules/${name}`, { exact: true }); // Redacted text must not be saved back.
  const old = await read(url);
  const { candidate_executors, ...spec } = old.spec;
  const shown = valuesFrom({ ...spec, executor: [spec.executor, ...candidate_executors].join(",") });
  ask({
    title: `Edit ${name}`,
    more: html`<${Fields} old=${old} />`,
    values: { ...shown, cron: old.cron, time_zone: old.time_zone, overlap: overlapOf(old)[0] },
    verb: "Save",
    async submit({ cron, time_zone, overlap, ...given }, data, form) {
      const next = await edited({ ...spec, executor: shown.executor }, shown, given, data, form);
      warn(await change("PATCH", url, { cron, time_zone, overlap, spec: next, version: old.version }));
    },
  });
}
