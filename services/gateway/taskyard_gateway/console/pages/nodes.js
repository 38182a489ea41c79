// The nodes that serve the project, and the accounts that are parked or capped.
import { inProject } from "../lib/api.js";
import { executorsOf, fleet, nodeName, nodeState, shortNode } from "../lib/fleet.js";
import { exact, visible } from "../lib/format.js";
import { hrefTo } from "../lib/router.js";
import { identity, may } from "../lib/session.js";
import { change } from "../lib/live.js";
import { html } from "../lib/ui.js";
import { Badge, Empty, Meter, When } from "../parts/bits.js";
import { ask, showSecret } from "../parts/dialog.js";
import { Do, Listing, Named, Remove } from "./listing.js";

const ABOUT_REMOVING =
  "Its running tasks go to other nodes. If the machine has a token of its own, revoke that under Tokens, or it can come back.";

function invite() {
  ask({
    title: "Add a node",
    about:
      "You get a command to run on the new machine, where Taskyard and your agents are installed. It works once, within 15 minutes.",
    fields: [
      {
        name: "address",
        label: "Gateway",
        placeholder: "HOST:PORT",
        hint: "Only if the machine reaches it under another name.",
      },
      { name: "only", type: "checkbox", label: "Serve only this project" },
    ],
    verb: "Get the command",
    async submit({ address, only }) {
      const { code } = await change("POST", inProject("nodes/invitations"), {
        address: address.trim(),
        only_project: Boolean(only),
      });
      showSecret("Run this on the new machine", `taskyard node --join ${code}`);
    },
  });
}

function Controls({ node }) {
  const url = `/api/nodes/${encodeURIComponent(node.id)}`;
  const setMode = (mode) => ["POST", `${url}/mode`, { mode: `NODE_MODE_${mode}` }];
  const active = node.mode === "NODE_MODE_ACTIVE";
  const drain = () =>
    ask({
      title: `Drain ${nodeName(node.id)}?`,
      about: "It saves its running tasks, hands them to other nodes and takes no more.",
      verb: "Drain",
      danger: true,
      submit: () => change(...setMode("DRAINED")),
    });
  return html` ${(!active || node.parked_executors.length > 0) && html`<${Do} request=${setMode("ACTIVE")}>Resume<//>`}
  ${active && html`<${Do} request=${setMode("CORDONED")} done="It finishes its tasks and takes no more">Cordon<//>`}
  ${node.mode !== "NODE_MODE_DRAINED" && html`<button onClick=${drain}>Drain</button>`}
  ${!node.online && html`<${Remove} verb="Remove" name=${nodeName(node.id)} url=${url} about=${ABOUT_REMOVING} />`}`;
}

const Executors = ({ node }) =>
  html` ${executorsOf(node).map((each) => html`<span class="tag" title="Kind ${each.kind}, account ${each.account || each.name}">${each.name}</span> `)}
  ${node.parked_executors.map((each) => html`<small class="under warn">${each.executor} is parked: ${each.message}</small>`)}`;

const COLUMNS = [
  [
    "Node",
    ({ id, offer }) =>
      html`<${Named}
        name=${html`<a href=${hrefTo("tasks", { node: id })}>${offer.name || id}</a>`}
        note=${[shortNode(id), offer.isolation, ...offer.capabilities].filter(Boolean).join(" · ")}
      />`,
  ],
  [
    "State",
    (node) =>
      html`<${Badge}
          ...${nodeState(node)}
        />${!node.online && html`<small class="under"><${When} time=${node.last_seen_at} /></small>`}${node.fault && html`<small class="under warn">${visible(node.fault)}</small>`}`,
  ],
  [
    "Slots",
    ({ running, offer }) =>
      html`<span class="slots"
        ><${Meter} share=${running / offer.slots} />${running} of ${offer.slots}</span
      >`,
  ],
  ["Executors", (node) => html`<${Executors} node=${node} />`],
  ["Completed", (node) => exact(node.completed)],
];

function Account({ account: { name, parked_until, probing, running, max_running, message }, mayResume }) {
  return html`<div class="notice account ${parked_until ? "warn" : ""}">
    <span class="grow">
      <strong>Account ${name}</strong>
      ${parked_until ? html` is parked, back <${When} time=${parked_until} />.` : probing && " is trying one task before the rest."}
      ${max_running > 0 && ` Running ${running} of at most ${max_running}.`} ${parked_until && message}
    </span>
    ${
      parked_until &&
      mayResume &&
      html`<${Do} request=${["PATCH", `/api/accounts/${encodeURIComponent(name)}`, { resume: true }]}
        >Resume now<//
      >`
    }
  </div>`;
}

export function Nodes() {
  const { nodes, status } = fleet.use();
  const { system_admin } = identity();
  const columns = system_admin ? [...COLUMNS, ["", (node) => html`<${Controls} node=${node} />`]] : COLUMNS;
  const empty = html`<${Empty} icon="nodes" title="No nodes">
    Nodes run the tasks. An admin adds one, on any machine that can reach the gateway, with Add a node.
  <//>`;
  const rows = nodes?.toSorted((a, b) => a.offer.name.localeCompare(b.offer.name));
  return html`<${Listing}
    title="Nodes"
    add=${may("admin") && ["Add a node", invite]}
    rows=${rows}
    rowKey="id"
    columns=${columns}
    empty=${empty}
  >
    ${status?.accounts.map((account) => html`<${Account} key=${account.name} account=${account} mayResume=${system_admin} />`)}
  <//>`;
}
