// The project's secrets. A value is sent, and never comes back.
import { inProject } from "../lib/api.js";
import { listed } from "../lib/format.js";
import { change, useLive } from "../lib/live.js";
import { html } from "../lib/ui.js";
import { Badge, Empty, When } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";
import { Listing, Named, Remove, atLeastOne } from "./listing.js";

const SCOPES = [
  ["SECRET_SCOPE_SETUP", "Only the setup"],
  ["SECRET_SCOPE_TASK", "Also the agent, services and checks"],
];

function edit(known) {
  ask({
    title: known ? `Edit ${known.name}` : "New secret",
    fields: [
      !known && {
        name: "name",
        label: "Name",
        required: true,
        pattern: "[A-Za-z_][A-Za-z0-9_]*",
        hint: "The variable that holds it, such as NPM_TOKEN.",
      },
      {
        name: "value",
        label: "Value",
        type: "textarea",
        class: "masked",
        spellcheck: false,
        autocomplete: "off",
        required: !known || known.locked,
        hint: known && !known.locked ? "Leave it empty to keep the present one." : "It is never shown again.",
      },
      {
        name: "repos",
        label: "Repositories",
        type: "textarea",
        required: true,
        initial: known?.repos.join("\n"),
        hint: "URLs or absolute paths, one a line. A star matches any characters.",
      },
      { name: "scope", label: "Given to", type: "select", options: SCOPES, initial: known?.scope },
    ].filter(Boolean),
    verb: known ? "Save" : "Create",
    submit: ({ name = known.name, repos, ...given }) =>
      change("PUT", inProject(`secrets/${name}`), {
        ...given,
        repos: atLeastOne(listed(repos, "\n"), "repository"),
      }),
  });
}

const COLUMNS = [
  ["Secret", ({ name, repos }) => html`<${Named} name=${name} note=${repos.join(", ")} />`],
  [
    "Given to",
    ({ scope, locked }) =>
      locked
        ? html`<${Badge} tone="bad" label="Locked: its key is missing" />`
        : SCOPES.find(([each]) => each === scope)?.[1],
  ],
  [
    "Changed",
    (each) => html`<${When} time=${each.updated_at} /><small class="under">${each.updated_by}</small>`,
  ],
  [
    "",
    (each) =>
      html`<button onClick=${() => edit(each)}>Edit</button>
        <${Remove}
          name=${each.name}
          url=${inProject(`secrets/${each.name}`)}
          about="Later tasks do not get it."
        />`,
  ],
];

export function Secrets() {
  const { data, error } = useLive(inProject("secrets"), { all: "secrets", gap: 2000 });
  const empty = html`<${Empty} icon="secrets" title="No secrets">
    A repository's setup gets the secrets that are granted to it and named in its taskyard.toml.
  <//>`;
  return html`<${Listing}
    title="Secrets"
    add=${["New secret", () => edit()]}
    rows=${data?.secrets}
    rowKey="name"
    error=${error}
    empty=${empty}
    columns=${COLUMNS}
  />`;
}
