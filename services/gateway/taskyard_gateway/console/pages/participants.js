import { inProject } from "../lib/api.js";
import { executorNames, fleet } from "../lib/fleet.js";
import { plural, words } from "../lib/format.js";
import { change, never, useLive } from "../lib/live.js";
import { go, hrefTo } from "../lib/router.js";
import { may } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Badge, Empty } from "../parts/bits.js";
import { ask, showSecret } from "../parts/dialog.js";
import { Field } from "../parts/form.js";
import { toast } from "../parts/toasts.js";
import { ACTIVE, Do, Listing, Named, Remove, SLUG } from "./listing.js";
import { RepositoryFields, specFrom } from "./spec-fields.js";

const LEVELS = ["OBSERVER", "ADVISOR", "VOTER", "VETOER", "AUTONOMOUS"].map((each) => [
  `DOMAIN_LEVEL_${each}`,
  words(each, 0),
]);
const TASK_TYPES = [
  ["issue_assigned", "Do a work item"],
  ["review_requested", "Review a proposal"],
  ["comment_requested", "Answer a comment"],
  ["vote_requested", "Vote on a proposal"],
];
const INACTIVE = { tone: "warn", label: "Inactive" };

function edit(known) {
  const old = known?.settings ?? {};
  ask({
    title: known ? `Edit ${known.id}` : "New participant",
    fields: [
      !known && { name: "id", label: "Id", ...SLUG },
      { name: "name", label: "Name", initial: old.name },
      { name: "model", label: "Model", initial: old.model, wide: false },
      { name: "provider", label: "Provider", initial: old.provider, wide: false },
      {
        name: "executor",
        label: "Executor",
        initial: old.executor,
        suggest: executorNames(fleet.get().nodes),
        hint: "What runs its tasks, unless it has a webhook.",
      },
      {
        name: "webhook_url",
        label: "Webhook URL",
        type: "url",
        hint: known?.has_webhook
          ? "Leave it empty to keep the present one."
          : "For an outside agent that calls back.",
      },
      known?.has_webhook && {
        name: "unhook",
        type: "checkbox",
        label: "Remove its webhook",
        hint: "Its executor then runs its tasks.",
      },
      {
        name: "max_domain_level",
        label: "Level in votes",
        type: "select",
        options: LEVELS,
        initial: old.max_domain_level ?? "DOMAIN_LEVEL_VOTER",
      },
      { name: "veto", label: "May veto", type: "checkbox", initial: old.can_veto_human_consensus },
    ].filter(Boolean),
    verb: known ? "Save" : "Create",
    async submit({ id, webhook_url, unhook, veto, ...given }) {
      if (unhook && webhook_url) throw new Error("Give a new URL or remove the webhook, not both.");
      const settings = Object.fromEntries(Object.entries(given).map(([name, text]) => [name, text.trim()]));
      settings.can_veto_human_consensus = Boolean(veto);
      const body = { id, webhook_url, settings, keep_webhook: known && !unhook };
      const [method, path] = known ? ["PATCH", `participants/${known.id}`] : ["POST", "participants"];
      const { webhook_secret } = await change(method, inProject(path), body);
      if (webhook_secret) showSecret("The webhook's signing secret", webhook_secret);
    },
  });
}

function giveWork({ id, has_webhook }) {
  ask({
    title: `Give ${id} work`,
    more: html`<${Field} name="task_type" type="select" label="Kind" options=${TASK_TYPES} />
      <${Field}
        name="reference_id"
        label="Id in your tracker"
        hint="Optional. It gets each work item once."
      />
      <${Field} name="prompt" type="textarea" label="Prompt" required />
      ${has_webhook ? html`<${Field} name="repo" label="Repository" /><${Field} name="ref" label="Branch or commit" />` : html`<${RepositoryFields} />`}`,
    verb: "Give",
    async submit(values, data) {
      const spec = { ...(await specFrom(values, data)), participant_id: id };
      const task = await (spec.task_type === "issue_assigned" && spec.reference_id
        ? assignOnce(spec)
        : submit(spec));
      go(hrefTo("tasks", { participant: id, task }));
    },
  });
}

const submit = async (spec) => (await change("POST", inProject("tasks"), spec)).id;

async function assignOnce(spec) {
  const request = { participant_id: spec.participant_id, work_item_id: spec.reference_id, spec };
  const { task_id, created } = await change("POST", inProject("work-items"), request);
  if (!created) toast("It already had this work item, so its task is unchanged.");
  return task_id;
}

function deactivate(id, url) {
  ask({
    title: `Deactivate ${id}?`,
    about: "Its unfinished tasks are cancelled, and it gets no more until you activate it.",
    verb: "Deactivate",
    danger: true,
    async submit() {
      const { cancelled } = await change("PATCH", url, { settings: { is_active: false } });
      if (cancelled) toast(`Cancelled ${plural(cancelled, "task")}`);
    },
  });
}

function controls(participant) {
  const { id, settings } = participant;
  const url = inProject(`participants/${id}`);
  const give = settings.is_active && html`<button onClick=${() => giveWork(participant)}>Give work</button>`;
  if (!may("admin")) return give;
  return html`${give} <button onClick=${() => edit(participant)}>Edit</button>
    ${settings.is_active ? html`<button onClick=${() => deactivate(id, url)}>Deactivate</button>` : html`<${Do} request=${["PATCH", url, { settings: { is_active: true } }]}>Activate<//>`}
    <${Remove}
      name=${id}
      url=${url}
      about="Its unfinished tasks are cancelled, and its bot leaves the project."
    />`;
}

const COLUMNS = [
  [
    "Participant",
    ({ id, settings }) =>
      html`<${Named}
        name=${html`<a href=${hrefTo("tasks", { participant: id })}>${settings.name || id}</a>`}
        note=${settings.name !== id && id}
      />`,
  ],
  ["Model", ({ settings }) => [settings.provider, settings.model].filter(Boolean).join(" · ")],
  [
    "Served by",
    ({ settings, has_webhook }) =>
      html`<span class="tag">${has_webhook ? "its webhook" : settings.executor}</span>`,
  ],
  [
    "Level",
    ({ settings }) =>
      `${words(settings.max_domain_level ?? "")}${settings.can_veto_human_consensus ? ", may veto" : ""}`,
  ],
  ["State", ({ settings }) => html`<${Badge} ...${settings.is_active ? ACTIVE : INACTIVE} />`],
];

export function Participants() {
  const { data, error } = useLive(inProject("participants"), { all: "participants", on: never });
  const empty = html`<${Empty} icon="participants" title="No participants">
    A participant is an AI agent that work items, reviews and votes can be assigned to. An admin adds one with
    New participant.
  <//>`;
  return html`<${Listing}
    title="Participants"
    add=${may("admin") && ["New participant", () => edit()]}
    rows=${data?.participants}
    rowKey="id"
    error=${error}
    empty=${empty}
    columns=${may("write") ? [...COLUMNS, ["", controls]] : COLUMNS}
  />`;
}
