// The middle column: one page of tasks.
import { inProject } from "../lib/api.js";
import { dollars, listed, plural, shortId } from "../lib/format.js";
import { useKeys } from "../lib/keys.js";
import { useLive } from "../lib/live.js";
import { go, hrefTo, hrefWith } from "../lib/router.js";
import { may } from "../lib/session.js";
import { html, useEffect, useMemo, useState } from "../lib/ui.js";
import { Badge, Empty, Header, Pending, When } from "../parts/bits.js";
import { actionsOn } from "./actions.js";
import { executorOf, isPipeline, noteOf, stateOf, titleOf, verdictOf } from "./facts.js";
import { FILTERS, Filters } from "./filters.js";

const hrefOf = (task) => (isPipeline(task) ? hrefTo(`pipelines/${task.id}`) : hrefWith({ task: task.id }));

export function revealCurrent() {
  document.querySelector(".task.current")?.scrollIntoView({ block: "nearest" });
}

/** A chosen task stays chosen when newer ones push it off the page, but not under a filter that hides it. */
function useSelection(tasks, url) {
  const [ticked, setTicked] = useState(new Map());
  for (const task of tasks) if (ticked.has(task.id)) ticked.set(task.id, { task, url });
  const [choose] = useState(() => (some, wanted) => {
    setTicked((old) => {
      const next = new Map(old);
      for (const task of some) wanted ? next.set(task.id, { task }) : next.delete(task.id);
      return next;
    });
  });
  const shown = [...ticked.values()].filter((each) => each.url === url);
  return [new Map(shown.map(({ task }) => [task.id, task])), choose];
}

export function TaskList({ view, here: { project, query } }) {
  const filters = Object.fromEntries(
    FILTERS.filter((name) => query[name]).map((name) => [name, query[name]]),
  );
  const pages = listed(query.pages ?? "");
  const label = [filters.label, view.filter.label];
  const url = inProject("tasks", { ...filters, ...view.filter, label, page_token: pages.at(-1) });
  const { data, error } = useLive(url);
  const newer = hrefWith({ pages: pages.slice(0, -1).join() });
  const hasEmptied = pages.length > 0 && data?.tasks.length === 0;
  useEffect(() => void (hasEmptied && go(newer, { replace: true })), [hasEmptied]);
  const tasks = data?.tasks ?? [];
  const [chosen, choose] = useSelection(tasks, url);
  const selectable = may("write") || may("approve");
  const current = query.task ? tasks.findIndex((task) => task.id.startsWith(query.task)) : -1;

  const open = (task) => task && go(hrefWith({ task: task.id }), { replace: current >= 0 });
  useKeys({
    j: () => open(tasks[current + 1]),
    k: () => open(tasks[Math.max(current - 1, 0)]),
    x: () => selectable && current >= 0 && choose([tasks[current]], !chosen.has(tasks[current].id)),
  });
  useEffect(revealCurrent, [query.task, current >= 0]);

  let body = html`<${Pending} error=${error} />`;
  if (tasks.length) {
    body = html`<ul class="tasks" aria-label="Tasks">
      ${tasks.map(
        (task, index) =>
          html`<${Row}
            key=${task.id}
            task=${task}
            current=${index === current}
            chosen=${chosen.has(task.id)}
            choose=${selectable && choose}
          />`,
      )}
    </ul>`;
  } else if (data && (pages.length || Object.keys(filters).length)) {
    body = html`<${Empty} icon="search" title="No task matches"
      ><a href=${hrefTo(view.id)}>Clear the filters</a><//
    >`;
  } else if (data) {
    const [title, advice, command] = view.empty;
    const example = command && (project === "default" ? command : `${command} --project ${project}`);
    body = html`<${Empty} icon=${view.icon ?? view.id} title=${title} command=${example}>${advice}<//>`;
  }

  return html` <${Header} title=${view.name}>
      ${view.id === "tasks" && may("write") && html`<a class="button primary phone-only" href=${hrefTo("new")}>New task</a>`}
      ${view.id === "pipelines" && may("write") && html`<a class="button primary" href=${hrefTo("new", { kind: "pipeline" })}>New pipeline</a>`}
    <//>
    <${Filters} query=${query} withPhase=${["tasks", "pipelines"].includes(view.id)} />
    <div class="scroll" key=${query.pages}>${body}</div>
    <footer class="list-foot">
      ${
        selectable &&
        html`<input
          type="checkbox"
          aria-label="Select all on this page"
          disabled=${!tasks.length}
          checked=${tasks.length > 0 && tasks.every((task) => chosen.has(task.id))}
          onChange=${(event) => choose(tasks, event.target.checked)}
        />`
      }
      ${
        chosen.size
          ? html`<${Bulk} tasks=${[...chosen.values()]} choose=${choose} />`
          : html`<span
              >${data && plural(tasks.length, "task")}${(pages.length > 0 || data?.next_page_token) && ` on page ${pages.length + 1}`}</span
            >`
      }
      ${pages.length > 0 && html`<a class="button" href=${newer}>Newer</a>`}
      ${data?.next_page_token && html`<a class="button" href=${hrefWith({ pages: [...pages, data.next_page_token].join() })}>Older</a>`}
    </footer>`;
}

function Bulk({ tasks, choose }) {
  const clear = () => choose(tasks, false);
  return html`<div class="bulk" role="group" aria-label="Selected tasks">
    <strong>${tasks.length} selected</strong>
    ${actionsOn(tasks)
      .filter((action) => !action.single)
      .map(
        (action) =>
          html` <button onClick=${() => action.run(action.tasks, clear)}>
            ${action.name} ${action.tasks.length}
          </button>`,
      )}
    <button class="quiet" onClick=${clear}>Clear</button>
  </div>`;
}

/** Moving through the list draws again only the two rows that change. */
function Row(props) {
  const { task, current, chosen, choose } = props;
  return useMemo(() => drawRow(props), [task, current, chosen, choose, hrefOf(task)]);
}

function drawRow({ task, current, chosen, choose }) {
  const [state, title, verdict] = [stateOf(task), titleOf(task), verdictOf(task)];
  return html`<li class="task ${current ? "current" : ""}">
    ${
      choose &&
      html`<input
        type="checkbox"
        aria-label="Select ${shortId(task.id)}"
        checked=${chosen}
        onChange=${(event) => choose([task], event.target.checked)}
      />`
    }
    <a href=${hrefOf(task)} aria-current=${current ? "true" : null}>
      <${Badge} ...${state} />
      <span class="title">${title}</span>
      <span class="meta">
        ${task.usage?.cost_usd > 0 && html`<span class="cost">${dollars(task.usage.cost_usd)}</span>`}
        <span class="by">${task.created_by}</span>
        <span class="tag">${executorOf(task)}</span>
      </span>
      <code class="id">${shortId(task.id)}</code>
      <span class="note"
        >${verdict && html`<b class=${verdict.tone}>${verdict.label}</b>${" "}`}${noteOf(task)}</span
      >
      <span class="age"><${When} time=${task.created_at} /></span>
    </a>
  </li>`;
}
