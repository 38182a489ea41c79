import { readAll } from "../lib/api.js";
import { words } from "../lib/format.js";
import { change, never, useLive } from "../lib/live.js";
import { route } from "../lib/router.js";
import { identity } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Badge, Empty, When } from "../parts/bits.js";
import { ask, showSecret } from "../parts/dialog.js";
import { ACTIVE, Listing, Named } from "./listing.js";

const DAY_MS = 86_400_000;
const GRANTS = [
  ["READ", "Read: look only"],
  ["WRITE", "Write: submit and act on tasks"],
  ["APPROVE", "Approve: approve and reject"],
  ["WRITE,APPROVE", "Write and approve"],
  ["ADMIN", "Admin: all that, and manage"],
  ["REPORT", "Report: for a participant's bot"],
  ["NODE", "Node: run tasks"],
];

/** A system admin belongs to no workspace, so a token that named none would be for `default`. */
async function workspaceOf(project) {
  if (!identity().system_admin) return "";
  const { projects } = await readAll("/api/projects", "projects");
  return projects.find((each) => each.name === project).workspace;
}

function create() {
  const { project } = route.get();
  ask({
    title: "New token",
    fields: [
      { name: "name", label: "Name", required: true, hint: "Who or what will use it." },
      { name: "grant", label: "Permission", type: "select", options: GRANTS },
      {
        name: "only",
        label: "Projects",
        type: "select",
        options: [
          [project, `Only ${project}`],
          ["", "All that you manage in the workspace"],
        ],
      },
      { name: "principal", label: "Acts as", hint: "A person or bot. Optional." },
      {
        name: "days",
        label: "Days until it expires",
        type: "number",
        min: 1,
        max: 36500,
        placeholder: "Never",
      },
    ],
    verb: "Create",
    async submit({ name, grant, only, principal, days }) {
      const { secret } = await change("POST", "/api/tokens", {
        name,
        principal: principal.trim(),
        permissions: grant.split(",").map((each) => `PERMISSION_${each}`),
        projects: only ? [only] : [],
        workspace: only ? "" : await workspaceOf(project),
        expires_at: days ? new Date(Date.now() + days * DAY_MS) : undefined,
      });
      showSecret(`Token ${name}`, secret);
    },
  });
}

const isOwn = (token) => token.id === identity().token.id;

const wordOf = (permission) => words(permission, 1).toLowerCase();
const isNarrowed = ({ signed_in, principal, permissions, effective_permissions: now }) =>
  principal &&
  !signed_in &&
  !now.includes("PERMISSION_ADMIN") &&
  permissions.some((each) => each !== "PERMISSION_READ" && !now.includes(each));

function revoke(token) {
  ask({
    title: `Revoke ${token.name}?`,
    about: `Whatever uses it stops working at once${isOwn(token) ? ", this session included" : ""}.`,
    verb: "Revoke",
    danger: true,
    async submit() {
      const { tokens_made } = await change("POST", `/api/tokens/${token.id}/revoke`);
      if (!isOwn(token)) offerToRevoke(tokens_made);
    },
  });
}

/** For the tokens that outlive the token or the member that made them. */
export function offerToRevoke(made) {
  if (!made.length) return;
  ask({
    title: "Tokens that they made still work",
    shown: html`<ul class="wide">
      ${made.map((token) => html`<li>${token.name}: ${token.permissions.map(wordOf).join(", ")}</li>`)}
    </ul>`,
    verb: "Revoke these too",
    danger: true,
    async submit() {
      for (const { id } of made) await change("POST", `/api/tokens/${id}/revoke`, { with_made: true });
    },
  });
}

function stateOf({ is_active, expires_at }) {
  if (!is_active) return { tone: "idle", label: "Revoked" };
  return expires_at && new Date(expires_at) < Date.now() ? { tone: "idle", label: "Expired" } : ACTIVE;
}

const reachOf = (token) =>
  token.projects.join(", ") || (token.all_workspaces ? "Every workspace" : `All in ${token.workspace}`);

const COLUMNS = [
  [
    "Token",
    (token) =>
      html`<${Named}
        name=${token.name}
        note=${[isOwn(token) && "this session", token.principal && `acts as ${token.principal}`, token.created_by && `made by ${token.created_by}`].filter(Boolean).join(" · ")}
      />`,
  ],
  [
    "Permissions",
    (token) =>
      html`${token.effective_permissions.map((each) => html`<span class="tag">${wordOf(each)}</span> `)}
      ${isNarrowed(token) && html`<small class="under">given ${token.permissions.map(wordOf).join(", ")}, but the role allows less</small>`}`,
  ],
  ["Projects", reachOf],
  [
    "State",
    (token) =>
      html`<${Badge} ...${stateOf(token)} />
        ${token.expires_at && stateOf(token) === ACTIVE && html`<small class="under">ends <${When} time=${token.expires_at} /></small>`}`,
  ],
  ["Last used", (token) => (token.last_used_at ? html`<${When} time=${token.last_used_at} />` : "Never")],
  ["", (token) => token.is_active && html`<button onClick=${() => revoke(token)}>Revoke</button>`],
];

export function Tokens() {
  const { data, error } = useLive("/api/tokens", { all: "tokens", on: never });
  const rows = data?.tokens.toSorted((a, b) => b.is_active - a.is_active || a.name.localeCompare(b.name));
  const empty = html`<${Empty} icon="tokens" title="No tokens"
    >Make one for each person, bot and node with New token.<//
  >`;
  return html`<${Listing}
    title="Tokens"
    add=${["New token", create]}
    rows=${rows}
    rowKey="id"
    error=${error}
    empty=${empty}
    columns=${COLUMNS}
  />`;
}
