// Who has a role in the project: people, bots, and groups of the identity provider.
import { inProject } from "../lib/api.js";
import { words } from "../lib/format.js";
import { change, never, useLive } from "../lib/live.js";
import { identity, may } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Empty } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { Listing, Named } from "./listing.js";
import { offerToRevoke } from "./tokens.js";

const GROUP = "group:";
const ROLES = [
  ["ROLE_MEMBER", "Member: look only"],
  ["ROLE_WRITER", "Writer: submit and act on tasks"],
  ["ROLE_APPROVER", "Approver: also approve and merge"],
  ["ROLE_ADMIN", "Admin: also manage the project"],
  ["ROLE_OWNER", "Owner: also appoint admins and owners"],
];
const KINDS = [
  ["PRINCIPAL_KIND_PERSON", "A person"],
  ["PRINCIPAL_KIND_GROUP", "A group of the identity provider"],
  ["PRINCIPAL_KIND_BOT", "A bot"],
];

const urlOf = (name) => inProject(`members/${encodeURIComponent(name)}`);
const nameOf = ({ principal }) => principal.replace(GROUP, "");
const roleField = (initial) => ({ name: "role", label: "Role", type: "select", options: ROLES, initial });

function invite() {
  ask({
    title: "Add a member",
    about:
      "A person signs in at this console's address through the identity provider, or with a token that acts as them.",
    fields: [
      { name: "kind", label: "Kind", type: "select", options: KINDS },
      {
        name: "name",
        label: "Name",
        required: true,
        hint: "For a person, the e-mail address that they sign in with.",
      },
      roleField("ROLE_WRITER"),
    ],
    verb: "Add",
    submit: ({ kind, name, role }) =>
      change("PUT", urlOf((kind === "PRINCIPAL_KIND_GROUP" ? GROUP : "") + name.trim()), { kind, role }),
  });
}

function changeRole(member) {
  ask({
    title: `The role of ${nameOf(member)}`,
    about: member.through && "A role that is given here no longer follows their groups.",
    fields: [roleField(member.role)],
    verb: "Save",
    submit: ({ role }) => change("PUT", urlOf(member.principal), { role }),
  });
}

function remove(member) {
  const back = member.through ? " They get a role again if they sign in while they are in that group." : "";
  ask({
    title: `Remove ${nameOf(member)}?`,
    about: `They lose the project at once.${back}`,
    verb: "Remove",
    danger: true,
    submit: async () => offerToRevoke((await change("DELETE", urlOf(member.principal))).tokens_made),
  });
}

const noteOf = (member) =>
  [
    member.principal === identity().token.principal && "you",
    member.through && `through the group ${member.through.replace(GROUP, "")}`,
  ]
    .filter(Boolean)
    .join(" · ");

const COLUMNS = [
  ["Member", (member) => html`<${Named} name=${nameOf(member)} note=${noteOf(member)} />`],
  ["Kind", ({ kind }) => words(kind)],
  ["Role", ({ role }) => words(role, 1)],
  [
    "",
    (member) =>
      may("admin") &&
      html`<button onClick=${() => changeRole(member)}>Change role</button>
        <button onClick=${() => remove(member)}>Remove</button>`,
  ],
];

export function Members() {
  const { data, error } = useLive(inProject("members"), { all: "members", on: never });
  const empty = html`<${Empty} icon="participants" title="No members">
    Only tokens reach this project. Give each person a role with Add a member.
  <//>`;
  return html`<${Listing}
    title="Members"
    add=${may("admin") && ["Add a member", invite]}
    rows=${data?.members}
    rowKey="principal"
    error=${error}
    empty=${empty}
    columns=${COLUMNS}
  />`;
}
