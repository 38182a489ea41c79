// The project's webhooks, and the deliveries of one.
import { inProject } from "../lib/api.js";
import { between, dateTime, exact, listed, shortId, words } from "../lib/format.js";
import { change, never, useLive } from "../lib/live.js";
import { hrefTo, hrefWith, taskHref } from "../lib/router.js";
import { html } from "../lib/ui.js";
import { Badge, Empty, When } from "../parts/bits.js";
import { ask, showSecret } from "../parts/dialog.js";
import { ACTIVE, Do, Listing, Named, PAUSED, Remove, SLUG, atLeastOne } from "./listing.js";

const TONES = { Pending: "idle", Retrying: "warn", Delivered: "good", Failed: "bad" };
const LOCKED = { tone: "bad", label: "Locked: its key is missing" };
const NO_SENDER = html`<p class="notice warn">
  Deliveries wait until a node with a <code>webhook</code> executor is online.
</p>`;

const FORMATS = [
  ["WEBHOOK_FORMAT_UNSPECIFIED", "A program (signed JSON)"],
  ["WEBHOOK_FORMAT_SLACK", "Slack"],
  ["WEBHOOK_FORMAT_DISCORD", "Discord"],
  ["WEBHOOK_FORMAT_FEISHU", "Feishu or Lark"],
  ["WEBHOOK_FORMAT_NTFY", "ntfy"],
];

const chatOf = (webhook) => FORMATS.slice(1).find(([format]) => format === webhook.format)?.[1];
const eventName = (event) => event.replace("ai.task_", "");

function edit(known) {
  ask({
    title: known ? `Edit ${known.name}` : "New webhook",
    fields: [
      !known && { name: "name", label: "Name", ...SLUG },
      !known && { name: "format", label: "Receiver", type: "select", options: FORMATS },
      {
        name: "url",
        label: "URL",
        type: "url",
        required: !known,
        hint: known ? "Leave it empty to keep the present one." : "Only its host is shown again.",
      },
      {
        name: "events",
        label: "Events",
        initial: known?.events.map(eventName).join(", "),
        required: Boolean(known),
        hint: "Such as failed, asked and needs_approval, or all. The default is failures and all that needs a person, and for a program completions too.",
      },
      !known && {
        name: "secret",
        label: "Feishu's signing secret",
        type: "password",
        hint: "If the bot has one.",
      },
      known && !chatOf(known) && { name: "rotate", type: "checkbox", label: "Sign with a new secret" },
    ].filter(Boolean),
    verb: known ? "Save" : "Create",
    async submit({ events, rotate, ...given }) {
      const [method, path] = known ? ["PATCH", `webhooks/${known.name}`] : ["POST", "webhooks"];
      const { secret } = await change(method, inProject(path), {
        ...given,
        events: known ? atLeastOne(listed(events), "event") : listed(events),
        rotate_secret: rotate && true,
      });
      if (secret) showSecret("The webhook's signing secret", secret);
    },
  });
}

function controls(webhook) {
  const { name, paused } = webhook;
  const url = inProject(`webhooks/${name}`);
  return html`<${Do} request=${["POST", inProject(`webhooks/${name}/ping`)]} done="Queued a ping">Ping<//>
    <button onClick=${() => edit(webhook)}>Edit</button>
    <${Do} request=${["PATCH", url, { paused: !paused }]}>${paused ? "Resume" : "Pause"}<//>
    <${Remove} name=${name} url=${url} about="The deliveries that wait are dropped." />`;
}

const COLUMNS = [
  [
    "Webhook",
    (webhook) =>
      html`<${Named}
        name=${html`<a href=${hrefTo(`webhooks/${webhook.name}`)}>${webhook.name}</a>`}
        note=${[chatOf(webhook), webhook.host].filter(Boolean).join(" · ")}
      />`,
  ],
  ["Events", ({ events }) => events.map((event) => html`<span class="tag">${eventName(event)}</span> `)],
  ["State", ({ paused, locked }) => html`<${Badge} ...${locked ? LOCKED : paused ? PAUSED : ACTIVE} />`],
  ["Waiting", ({ pending }) => exact(pending)],
  ["", controls],
];

function List() {
  const { data, error } = useLive(inProject("webhooks"), { all: "webhooks", gap: 2000 });
  const empty = html`<${Empty} icon="webhooks" title="No webhooks">
    A webhook tells a chat or a program when a task fails or needs a person. Add one with New webhook.
  <//>`;
  return html`<${Listing}
    title="Webhooks"
    add=${["New webhook", () => edit()]}
    rows=${data?.webhooks}
    rowKey="name"
    error=${error}
    empty=${empty}
    columns=${COLUMNS}
  >
    ${data?.webhooks.length > 0 && !data.senders && NO_SENDER}
  <//>`;
}

/** Why a webhook's deliveries wait, if they do. */
function holdUp(webhook, senders) {
  if (webhook.locked)
    return html`<p class="notice bad">The scheduler lacks this webhook's key, so its deliveries wait.</p>`;
  if (!webhook.paused) return !senders && NO_SENDER;
  return html`<div class="notice account warn">
    <span class="grow">This webhook is paused, so its deliveries wait.</span>
    <${Do} request=${["PATCH", inProject(`webhooks/${webhook.name}`), { paused: false }]}>Resume<//>
  </div>`;
}

function nextTry({ status, next_try_at: time }, webhook) {
  if (words(status) !== "Pending") return null;
  if (webhook?.paused) return "When it is resumed";
  if (!time || between(time) > 0) return "As soon as possible";
  return html`<${When} time=${time} /><small class="under">${dateTime(time)}</small>`;
}

function Deliveries({ name, page }) {
  const { webhooks, senders } = useLive(inProject("webhooks"), { all: "webhooks", on: never }).data ?? {};
  const webhook = webhooks?.find((each) => each.name === name);
  const { data, error } = useLive(inProject(`webhooks/${name}/deliveries`, { page_token: page }), {
    gap: 2000,
  });
  const columns = [
    [
      "Delivery",
      (each) =>
        html`<${Named}
          name=${eventName(each.event)}
          note="number ${each.number}${each.count > 1 ? `, for ${exact(each.count)} tasks` : ""}"
        />`,
    ],
    [
      "Task",
      ({ task_id }) => task_id && html`<a href=${taskHref(task_id)}><code>${shortId(task_id)}</code></a>`,
    ],
    [
      "State",
      ({ status, tries }) => {
        const label = words(status) === "Pending" && tries.length ? "Retrying" : words(status);
        return html`<${Badge} tone=${TONES[label]} label=${label} />`;
      },
    ],
    [
      "Tries",
      ({ tries }) =>
        html`${tries.length}${tries.length > 0 && html`<small class="under">${tries.at(-1).error || `HTTP ${tries.at(-1).status_code}`}</small>`}`,
    ],
    ["Next try", (each) => nextTry(each, webhook)],
    ["Queued", (each) => html`<${When} time=${each.created_at} />`],
    [
      "",
      ({ number }) =>
        html`<${Do}
          request=${["POST", inProject(`webhooks/${name}/deliveries/${number}/redeliver`)]}
          done="Queued again"
          >Redeliver<//
        >`,
    ],
  ];
  const empty = html`<${Empty} icon="webhooks" title="No deliveries">Ping the webhook to try it.<//>`;
  return html`<${Listing}
      title=${html`<a href=${hrefTo("webhooks")}>Webhooks</a> / ${name}`}
      rows=${data?.deliveries}
      rowKey="number"
      error=${error}
      empty=${empty}
      columns=${columns}
      >${webhook && holdUp(webhook, senders)}<//
    >
    ${
      (page || data?.next_page_token) &&
      html`<footer class="list-foot">
        <span />
        ${page && html`<a class="button" href=${hrefWith({ page: "" })}>Newest</a>`}
        ${data?.next_page_token && html`<a class="button" href=${hrefWith({ page: data.next_page_token })}>Older</a>`}
      </footer>`
    }`;
}

export const Webhooks = ({ here }) =>
  here.item ? html`<${Deliveries} name=${here.item} page=${here.query.page} />` : html`<${List} />`;
