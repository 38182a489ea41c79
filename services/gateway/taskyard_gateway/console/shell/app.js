// The three columns, and which view fills them.
import { reachable, session } from "../lib/api.js";
import { useFleet } from "../lib/fleet.js";
import { useKeys } from "../lib/keys.js";
import { never, streaming, useEvents, useLive } from "../lib/live.js";
import { go, hrefTo, route } from "../lib/router.js";
import { may, readIdentity } from "../lib/session.js";
import { html, lazy, useEffect, useErrorBoundary, useLayoutEffect } from "../lib/ui.js";
import { Empty, Header, menuOpen } from "../parts/bits.js";
import { Dialogs } from "../parts/dialog.js";
import { Toasts } from "../parts/toasts.js";
import { Sidebar } from "./sidebar.js";
import { VIEWS } from "./views.js";

const SignIn = lazy(() => import("./sign-in.js"), "SignIn");
const TaskPanel = lazy(() => import("../task/panel.js"), "TaskPanel");

export function App() {
  const state = session.use();
  const { project } = route.use();
  const projects = state?.identity?.projects.map((each) => each.project) ?? [];
  useLayoutEffect(() => {
    if (projects.includes(project)) localStorage.setItem("project", project);
    if (project || !projects.length) return;
    const usual = [localStorage.getItem("project"), "default"].find((name) => projects.includes(name));
    go(hrefTo("tasks", {}, usual ?? projects[0]), { replace: true });
  });
  if (!state) return null;
  if (!state.identity) return html`<${SignIn} problem=${state.problem} />`;
  if (!projects.length) return html`<${SignIn} problem="This token can read no project. Use another." />`;
  if (projects.includes(project)) return html`<${Columns} key=${project} />`;
  return (
    project &&
    html`<main class="alone">
      <${Empty} title="No such project">
        This token cannot read a project of that name. <a href="/panel/">Open one that it can.</a>
      <//>
    </main>`
  );
}

function Columns() {
  const here = route.use();
  const open = menuOpen.use();
  const view = VIEWS.find((each) => each.id === here.view);
  const allowed = view && (!view.needs || may(view.needs));
  useEvents(here.project);
  useFleet();
  useLive("/api/session", { load: readIdentity, on: never, poll: 60_000 }); // Projects and roles change.
  useEffect(() => menuOpen.set(false), [here]);
  useKeys(
    Object.fromEntries(
      VIEWS.filter((each) => each.keys).map((each) => [each.keys, () => go(hrefTo(each.id))]),
    ),
  );
  return html`<div class="columns ${open ? "menu-open" : ""}">
    <button class="skip" onClick=${() => document.querySelector("main").focus()}>Skip to the content</button>
    <${Sidebar} view=${view} />
    <div class="scrim" onClick=${() => menuOpen.set(false)} />
    <main tabindex="-1">
      <${Contained} key="${here.view}/${here.item}">
        ${allowed ? html`<${view.Page} view=${view} here=${here} />` : html`<${Missing} view=${view} />`}
      <//>
    </main>
    ${here.query.task && html`<${Contained} key=${here.query.task}><${TaskPanel} here=${here} /><//>`}
    <${Connection} />
    <${Dialogs} />
    <${Toasts} />
  </div>`;
}

const Missing = ({ view }) =>
  html`<${Header} title=${view?.name ?? "Not found"} />
    <${Empty} title=${view ? "This token may not do that" : "There is no such view"}>
      ${view ? `Sign in with one that has the ${view.needs} permission.` : "Choose one from the menu."}
    <//>`;

/** A fault in one column leaves the others working. */
function Contained({ children }) {
  const [error] = useErrorBoundary((fault) => reportError(fault));
  return error
    ? html`<p class="notice bad" role="alert">This view broke: ${error.message}. Reload the page.</p>`
    : children;
}

function Connection() {
  const connected = [reachable.use(), streaming.use()].every(Boolean);
  return html`<div class="connection" role="status">
    ${!connected && html`<p>Connection lost. This page may be out of date. Reconnecting…</p>`}
  </div>`;
}
