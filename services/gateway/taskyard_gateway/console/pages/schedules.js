// The project's schedules, and the settings and runs of one.
import { inProject } from "../lib/api.js";
import {
  dateAndMinute,
  dollars,
  firstLine,
  plural,
  relative,
  shortId,
  span,
  visible,
  words,
} from "../lib/format.js";
import { change, useLive } from "../lib/live.js";
import { go, hrefTo, taskHref } from "../lib/router.js";
import { may } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Advice } from "../parts/advice.js";
import { Badge, Empty, Facts, Header, Pending, Table, When } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { attempt } from "../parts/toasts.js";
import { PHASES, phaseOf } from "../tasks/facts.js";
import { ACTIVE, Do, Listing, Named, PAUSED, Remove } from "./listing.js";
import { create, edit, overlapOf } from "./schedule-form.js";

const SKIPPED = { tone: "warn", label: "Skipped" };

const tasksHref = (name) => hrefTo("tasks", { label: `taskyard/schedule=${name}` });

async function runNow(name) {
  const run = async (force) =>
    go(taskHref((await change("POST", inProject(`schedules/${name}/run`), { force })).id));
  try {
    await run(false);
  } catch (error) {
    if (error.reason !== "STILL_RUNNING") throw error;
    ask({
      title: `Run ${name} again?`,
      about: "Its last task has not finished, so the two would run side by side.",
      verb: "Run anyway",
      submit: () => run(true),
    });
  }
}

function controls({ name, paused }) {
  const url = inProject(`schedules/${name}`);
  return html`<button onClick=${() => attempt(() => runNow(name))}>Run now</button>
    <button onClick=${() => attempt(() => edit(name))}>Edit</button>
    <${Do} request=${["PATCH", url, { paused: !paused }]}>${paused ? "Resume" : "Pause"}<//>
    <${Remove}
      name=${name}
      url=${url}
      about="The tasks that it has made stay."
      then=${hrefTo("schedules")}
    />`;
}

const Timetable = ({ cron, time_zone }) =>
  html`<code class="unbroken">${cron}</code><small class="under">${time_zone || "UTC"}</small>`;

const Next = ({ next_run_at: time }) =>
  html`<time datetime=${time}>${dateAndMinute(time)}</time><small class="under">${relative(time)}</small>`;

function Outcome({ run }) {
  if (!run.task_id) return html`<${Badge} ...${SKIPPED} />`;
  const phase = PHASES[phaseOf(run)];
  return phase ? html`<a href=${taskHref(run.task_id)}><${Badge} ...${phase} /></a>` : "No longer kept";
}

const COLUMNS = [
  [
    "Schedule",
    ({ name, spec, warnings }) =>
      html`<${Named}
          note=${firstLine(spec.prompt)}
          name=${html`<a href=${hrefTo(`schedules/${name}`)}>${name}</a>`}
        />
        ${warnings.map((each) => html`<small class="under warn"><${Advice} text=${each} /></small>`)}`,
  ],
  ["When", Timetable],
  ["Executor", ({ spec }) => html`<span class="tag">${spec.participant_id || spec.executor}</span>`],
  ["Next", (each) => (each.paused ? html`<${Badge} ...${PAUSED} />` : Next(each))],
  [
    "Last run",
    ({ runs: [run] }) =>
      run && html`<${Outcome} run=${run} /><small class="under"><${When} time=${run.time} /></small>`,
  ],
];

function List() {
  const { data, error } = useLive(inProject("schedules"), { all: "schedules", gap: 2000 });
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

const RUN_COLUMNS = [
  ["Time", ({ time }) => dateAndMinute(time)],
  ["Outcome", (run) => html`<${Outcome} run=${run} />`],
  [
    "About",
    ({ task_id, actor, skip_reason, times_skipped }) =>
      task_id
        ? html`<code>${shortId(task_id)}</code>${actor && `, run by ${actor}`}`
        : html`${times_skipped > 1 && `${plural(times_skipped, "time")} in a row: `}<${Advice}
              text=${skip_reason}
            />`,
  ],
];

const lengthOf = (duration) => span(parseFloat(duration));
const SHOWN_AS = {
  timeout: lengthOf,
  answer_timeout: lengthOf,
  budget: ({ cost_usd, tokens }) => [
    cost_usd && dollars(cost_usd),
    Number(tokens) && plural(tokens, "token"),
  ],
  labels: (labels) => Object.entries(labels).map((pair) => pair.join("=")),
  attachments: (files) => files.map((each) => each.name),
  executor_models: (models) =>
    Object.entries(models).map(([name, { model, effort }]) => `${name}: ${model} ${effort}`),
  network: (name) => !name.endsWith("UNSPECIFIED") && words(name, 1),
  backoff: (name) => !name.endsWith("UNSPECIFIED") && words(name, 1),
  payload: JSON.stringify,
};

/** Every field that is set, but for the prompt and for what the submitter's git has added. */
const settingsOf = ({ prompt, git, source, ...spec }) =>
  Object.entries(spec).map(([name, value]) => {
    const shown = [SHOWN_AS[name]?.(value) ?? (value === true ? "Yes" : value)].flat();
    return [words(name, 0), visible(shown.filter(Boolean).join(", "))];
  });

const Settings = ({ schedule }) =>
  html`${schedule.warnings.map((each) => html`<p class="notice warn"><${Advice} text=${each} /></p>`)}
    <section class="settings">
      <${Facts}
        of=${[
          ["State", html`<${Badge} ...${schedule.paused ? PAUSED : ACTIVE} />`],
          ["When", Timetable(schedule)],
          ["Next", !schedule.paused && Next(schedule)],
          ["If the last has not finished", overlapOf(schedule)[1]],
        ]}
      />
      ${schedule.spec.prompt && html`<p class="text">${visible(schedule.spec.prompt)}</p>`}
      <${Facts} of=${settingsOf(schedule.spec)} />
      ${may("write") && html`<div class="controls">${controls(schedule)}</div>`}
      <h2>Latest runs <a href=${tasksHref(schedule.name)}>All its tasks</a></h2>
      ${!schedule.runs.length && html`<p class="about">None yet.</p>`}
    </section>
    ${schedule.runs.length > 0 && html`<${Table} rows=${schedule.runs} rowKey="time" columns=${RUN_COLUMNS} />`}`;

function One({ name }) {
  const { data, error } = useLive(inProject(`schedules/${name}`), { gap: 1000 });
  return html`<${Header} title=${html`<a href=${hrefTo("schedules")}>Schedules</a> / ${name}`} />
    <div class="scroll" tabindex="0">
      ${data ? html`<${Settings} schedule=${data} />` : html`<${Pending} error=${error} />`}
    </div>`;
}

export const Schedules = ({ here }) => (here.item ? html`<${One} name=${here.item} />` : html`<${List} />`);
