import { inProject } from "../lib/api.js";
import { executorNames, fleet } from "../lib/fleet.js";
import { words } from "../lib/format.js";
import { change, never, useLive } from "../lib/live.js";
import { may } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Badge, Empty } from "../parts/bits.js";
import { ask, showSecret } from "../parts/dialog.js";
import { ACTIVE, Do, Listing, Named, PAUSED, Remove, SLUG } from "./listing.js";

const LEVELS = ["OBSERVER", "ADVISOR", "VOTER", "VETOER", "AUTONOMOUS"].map((each) => [
  `DOMAIN_LEVEL_${each}`,
  words(each, 0),
]);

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
    async submit({ id, webhook_url, veto, ...given }) {
      // Only what changed: an executor that comes without a URL would end the webhook.
      const settings = Object.fromEntries(
        Object.entries(given).filter(([name, value]) => value !== (old[name] ?? "")),
      );
      settings.can_veto_human_consensus = Boolean(veto);
      const [method, path] = known ? ["PATCH", `participants/${known.id}`] : ["POST", "participants"];
      const { webhook_secret } = await change(method, inProject(path), { id, webhook_url, settings });
      if (webhook_secret) showSecret("The webhook's signing secret", webhook_secret);
    },
  });
}

function controls(participant) {
  const url = inProject(`participants/${participant.id}`);
  const active = participant.settings.is_active;
  return html`<button onClick=${() => edit(participant)}>Edit</button>
    <${Do} request=${["PATCH", url, { settings: { is_active: !active } }]}>${active ? "Pause" : "Resume"}<//>
    <${Remove} name=${participant.id} url=${url} about="Its bot leaves the project. Its tasks stay." />`;
}

const COLUMNS = [
  [
    "Participant",
    ({ id, settings }) => html`<${Named} name=${settings.name || id} note=${settings.name !== id && id} />`,
  ],
  ["Model", ({ settings }) => [settings.provider, settings.model].filter(Boolean).join(" · ")],
  ["Executor", ({ settings }) => settings.executor && html`<span class="tag">${settings.executor}</span>`],
  [
    "Level",
    ({ settings }) =>
      `${words(settings.max_domain_level ?? "")}${settings.can_veto_human_consensus ? ", may veto" : ""}`,
  ],
  ["State", ({ settings }) => html`<${Badge} ...${settings.is_active ? ACTIVE : PAUSED} />`],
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
    columns=${may("admin") ? [...COLUMNS, ["", controls]] : COLUMNS}
  />`;
}
