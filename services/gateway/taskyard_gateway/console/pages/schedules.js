import { inProject } from "../lib/api.js";
import { firstLine } from "../lib/format.js";
import { change, never, useLive } from "../lib/live.js";
import { hrefTo } from "../lib/router.js";
import { may } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Badge, Empty, When } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { Field } from "../parts/form.js";
import { ACTIVE, Do, Listing, Named, PAUSED, Remove, SLUG } from "./listing.js";
import { BestOfField, ModelFields, WhereFields, specFrom } from "./spec-fields.js";

const OVERLAPS = [
  ["OVERLAP_SKIP", "Skip this time"],
  ["OVERLAP_QUEUE", "Run after it"],
  ["OVERLAP_ALLOW", "Run both"],
  ["OVERLAP_REPLACE", "Cancel it"],
];

function create() {
  ask({
    title: "New schedule",
    more: html` <${Field} name="name" label="Name" ...${SLUG} />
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
        initial=${Intl.DateTimeFormat().resolvedOptions().timeZone}
      />
      <${Field} name="overlap" type="select" label="If the last has not finished" options=${OVERLAPS} />
      <${Field} name="prompt" type="textarea" label="Prompt" required />
      <${WhereFields} />
      <${ModelFields} />
      <${BestOfField} />`,
    verb: "Create",
    submit: async ({ name, cron, time_zone, overlap, ...spec }, data) =>
      change("POST", inProject("schedules"), { name, cron, time_zone, overlap, spec: await specFrom(spec, data) }),
  });
}

function controls({ name, paused }) {
  const url = inProject(`schedules/${name}`);
  return html`<${Do} request=${["PATCH", url, { paused: !paused }]}>${paused ? "Resume" : "Pause"}<//>
    <${Remove} name=${name} url=${url} about="The tasks that it has made stay." />`;
}

const COLUMNS = [
  [
    "Schedule",
    ({ name, spec }) =>
      html`<${Named}
        note=${firstLine(spec.prompt)}
        name=${html`<a href=${hrefTo("tasks", { label: `taskyard/schedule=${name}` })}>${name}</a>`}
      />`,
  ],
  [
    "When",
    (each) =>
      html`<code class="unbroken">${each.cron}</code><small class="under">${each.time_zone || "UTC"}</small>`,
  ],
  ["Executor", (each) => html`<span class="tag">${each.spec.executor}</span>`],
  ["State", (each) => html`<${Badge} ...${each.paused ? PAUSED : ACTIVE} />`],
  ["Next", (each) => !each.paused && html`<${When} time=${each.next_run_at} />`],
];

export function Schedules() {
  const { data, error } = useLive(inProject("schedules"), { all: "schedules", on: never });
  const empty = html`<${Empty} icon="schedules" title="No schedules">
    A schedule submits a task on a timetable, such as a nightly update of dependencies. Make one with New
    schedule.
  <//>`;
  return html`<${Listing}
    title="Schedules"
    add=${may("write") && ["New schedule", create]}
    rows=${data?.schedules}
    rowKey="name"
    error=${error}
    empty=${empty}
    columns=${may("write") ? [...COLUMNS, ["", controls]] : COLUMNS}
  />`;
}
