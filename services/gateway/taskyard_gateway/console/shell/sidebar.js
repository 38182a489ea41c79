// The left column: the project, its views with their counts, and its nodes.
import { inProject } from "../lib/api.js";
import { executorsOf, fleet, nodeName, nodeState } from "../lib/fleet.js";
import { count, relative } from "../lib/format.js";
import { useKeys } from "../lib/keys.js";
import { never, useLive } from "../lib/live.js";
import { go, hrefTo, route } from "../lib/router.js";
import { identity, may, signOut } from "../lib/session.js";
import { html, useEffect } from "../lib/ui.js";
import { Meter } from "../parts/bits.js";
import { Icon, IconButton, LOGO } from "../parts/icon.js";
import { attempt } from "../parts/toasts.js";
import { phaseOf, PIPELINES } from "../tasks/facts.js";
import { NotificationSwitch } from "./notifications.js";
import { VIEWS } from "./views.js";

const MOST_NODES = 12;
const MOST_PIPELINES = 50;

const showKeys = () => import("./shortcuts.js").then((module) => module.showShortcuts(VIEWS));

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const root = document.documentElement.dataset;
  const chosen = (root.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", (root.theme = chosen === system ? "" : chosen));
}

function useCounts(status) {
  const unfinished = inProject("tasks", { label: PIPELINES, status: "pending", page_size: MOST_PIPELINES });
  const pipelines = useLive(status && unfinished, { gap: 2000 }).data;
  const schedules = useLive(status && inProject("schedules"), { on: never, poll: 30_000 }).data;
  const inbox = useLive(status && inProject("inbox"), { gap: 3000, poll: 30_000 }).data;
  const shown = (number, more) => (number ? `${count(number)}${more ? "+" : ""}` : "");
  // These counts are by status, and a pipeline's is pending while it runs.
  const { pending = 0, processing = 0 } = status?.tasks ?? {};
  const runningPipelines = pipelines?.tasks.filter((task) => phaseOf(task) === "RUNNING").length ?? 0;
  return {
    tasks: shown(Object.values(status?.tasks ?? {}).reduce((sum, each) => sum + each, 0)),
    inbox: shown(inbox?.items.length, inbox?.next_page_token),
    approval: shown(status?.awaiting_approval),
    question: shown(status?.needs_input),
    running: shown(processing + runningPipelines, pipelines?.next_page_token),
    waiting: shown(Math.max(pending - runningPipelines, 0)),
    deadletter: shown(status?.dead_letter),
    pipelines: shown(pipelines?.tasks.length, pipelines?.next_page_token),
    schedules: shown(schedules?.schedules.length, schedules?.next_page_token),
  };
}

export function Sidebar({ view }) {
  const { project } = route.use();
  const { status, nodes } = fleet.use();
  const counts = useCounts(status);
  const { token, projects } = identity();
  useKeys({ "?": showKeys });
  useEffect(() => {
    document.title = `${counts.approval && `(${counts.approval}) `}${view?.name ?? "Not found"} · ${project} · Taskyard`;
  }, [counts.approval, view]);

  const links = (group) =>
    VIEWS.filter((each) => each.group === group && (!each.needs || may(each.needs))).map(
      (each) =>
        html` <a class="item" href=${hrefTo(each.id)} aria-current=${each === view ? "page" : null}>
          <${Icon} name=${each.icon ?? each.id} /><span>${each.name}</span>
          ${counts[each.id] && html` <b class="count ${each.id}">${counts[each.id]}</b>`}
        </a>`,
    );

  return html`<nav class="sidebar" aria-label="Main">
    <div class="project">
      <img src=${LOGO} alt="Taskyard" width="22" height="22" />
      <select
        aria-label="Project"
        value=${project}
        onChange=${(event) => go(hrefTo(view?.id ?? "tasks", {}, event.target.value))}
      >
        ${projects.map((each) => html`<option>${each.project}</option>`)}
      </select>
    </div>
    <div class="menu">
      ${may("write") && html`<a class="button new" href=${hrefTo("new")}><${Icon} name="plus" />New task<kbd aria-hidden="true">C</kbd></a>`}
      ${links("work")}
      <a class="item heading" href=${hrefTo("nodes")} aria-current=${view?.id === "nodes" ? "page" : null}>
        <span>Nodes</span>${status && html` <b class="count">${status.nodes_online} online</b>`}
      </a>
      ${nodes && html`<${NodeList} nodes=${nodes} accounts=${status?.accounts ?? []} />`}
      <p class="item heading">Manage</p>
      ${links("manage")}
    </div>
    <footer>
      <span title="Signed in as">${token.principal || token.name}</span>
      <${NotificationSwitch} />
      <${IconButton} name="keyboard" label="Keyboard shortcuts" onClick=${showKeys} />
      <${IconButton} name="theme" label="Switch between light and dark" onClick=${switchTheme} />
      <${IconButton} name="leave" label="Sign out" onClick=${() => attempt(signOut)} />
    </footer>
  </nav>`;
}

function NodeList({ nodes, accounts }) {
  if (!nodes.length) return html`<p class="aside">None yet. Start one with <code>taskyard node</code>.</p>`;
  const first = nodes.toSorted((a, b) => b.online - a.online || a.offer.name.localeCompare(b.offer.name));
  return html` ${first.slice(0, MOST_NODES).map((node) => html`<${NodeItem} key=${node.id} node=${node} />`)}
  ${nodes.length > MOST_NODES && html`<a class="aside" href=${hrefTo("nodes")}>${nodes.length - MOST_NODES} more</a>`}
  ${accounts
    .filter((each) => each.parked_until)
    .map(
      (each) =>
        html` <a class="aside parked warn" href=${hrefTo("nodes")} title=${each.message}>
          ${each.name} is parked, back ${relative(each.parked_until)}
        </a>`,
    )}`;
}

function NodeItem({ node }) {
  const { tone, label } = nodeState(node);
  const parked = node.parked_executors.map((each) => each.executor);
  const offered = executorsOf(node).map(({ name }) => (parked.includes(name) ? `${name} (parked)` : name));
  return html`<a class="node" href=${hrefTo("tasks", { node: node.id })}>
    <i class="dot ${tone}" /><span>${nodeName(node.id)}</span>
    <small
      >${tone === "good" ? html`<${Meter} share=${node.running / node.offer.slots} />${node.running}/${node.offer.slots}` : label}</small
    >
    <small class="offered" title=${offered.join(", ")}>${offered.join(", ")}</small>
  </a>`;
}
