// The right column: one task.
import { inProject } from "../lib/api.js";
import { fleet, nodeName } from "../lib/fleet.js";
import { between, count, dollars, shortId, span, tokens } from "../lib/format.js";
import { useKeys } from "../lib/keys.js";
import { useLive } from "../lib/live.js";
import { go, hrefTo, hrefWith, taskHref } from "../lib/router.js";
import { html, shared, useEffect, useLayoutEffect, useRef } from "../lib/ui.js";
import { Badge, Copy, Facts, Pending, Tabs } from "../parts/bits.js";
import { IconButton } from "../parts/icon.js";
import { actionsOn } from "../tasks/actions.js";
import {
  bestOf,
  executorOf,
  isFinished,
  isHeld,
  isPipeline,
  modelOf,
  pipelineOf,
  stateOf,
  statusOf,
  titleOf,
  verdictOf,
} from "../tasks/facts.js";
import { revealCurrent } from "../tasks/list.js";
import { Amend } from "./amend.js";
import { Artifacts } from "./artifacts.js";
import { Candidates } from "./candidates.js";
import { Checks } from "./checks.js";
import { Conversation } from "./conversation.js";
import { Details } from "./details.js";
import { Diff } from "./diff.js";
import { History, lineFacts, useLine } from "./history.js";
import { fileCount } from "./line.js";
import { PullRequestProblem, pullRequestFacts } from "./pull-request.js";
import { Question } from "./question.js";
import { Standing } from "./standing.js";
import { Timeline } from "./timeline.js";

const widened = shared(false);
const poll = (task) => (task && !isFinished(task) ? 2000 : 60_000);

function close() {
  document.querySelector(".task.current a")?.focus();
  go(hrefWith({ task: "", tab: "" }));
}

const tabsOf = (task, line) =>
  [
    ...(task.spec.best_of
      ? [{ id: "compare", name: "Compare", Body: Candidates, note: task.spec.best_of }]
      : []),
    { id: "conversation", name: "Conversation", Body: Conversation },
    { id: "details", name: "Details", Body: Details },
    { id: "timeline", name: "Timeline", Body: Timeline },
    { id: "diff", name: "Diff", Body: Diff, note: task.result && fileCount(task.result.line ?? task.result) },
    { id: "checks", name: "Checks", Body: Checks, note: task.result?.receipt?.checks.length },
    { id: "artifacts", name: "Artifacts", Body: Artifacts },
    ...(line.length > 1 || task.pull_request
      ? [{ id: "line", name: "Line", Body: History, note: line.length }]
      : []),
  ].slice(isPipeline(task) ? 1 : 0);

export function TaskPanel({ here: { query } }) {
  const url = inProject(`tasks/${encodeURIComponent(query.task)}`);
  const { data: task, error } = useLive(url, {
    on: (event) => event.task_id.startsWith(query.task) || event.pull_request,
    poll,
  });
  const wide = widened.use();
  const panel = useRef();
  useKeys({ Escape: close });
  useEffect(revealCurrent, []); // The list's rows grow taller as this column takes their width.
  useLayoutEffect(() => {
    // On a narrow screen this column covers the list that had the focus.
    if (!document.querySelector("main").checkVisibility?.()) panel.current.focus();
  }, []);
  return html`<aside class="panel ${wide ? "widened" : ""}" aria-label="Task" ref=${panel} tabindex="-1">
    <div class="bar">
      ${task && html`<${Badge} ...${stateOf(task)} /><code class="id">${shortId(task.id)}</code><${Copy} text=${task.id} what="the id" />`}
      <span class="grow" />
      ${task && html`<${Actions} task=${task} />`}
      <span class="wide-only"
        ><${IconButton} name="widen" label="Widen" aria-pressed=${wide} onClick=${() => widened.set(!wide)}
      /></span>
      <${IconButton} name="close" label="Close the task" onClick=${close} />
    </div>
    ${task ? html`<${Task} task=${task} tab=${query.tab} />` : html`<${Pending} error=${error} />`}
  </aside>`;
}

function Actions({ task }) {
  const actions = actionsOn([task]);
  useKeys(
    Object.fromEntries(actions.filter((each) => each.key).map((each) => [each.key, () => each.run([task])])),
  );
  return html`<div class="actions">
    ${actions.map((each) => html`<button key=${each.name} class=${each.primary && "primary"} onClick=${() => each.run([task])}>${each.name}</button>`)}
  </div>`;
}

function Task({ task, tab }) {
  fleet.use();
  const line = useLine(task);
  const entries = line.data?.entries ?? [];
  const tabs = tabsOf(task, entries);
  const usual = (task.runs || task.candidates) && !isHeld(task) ? tabs[0].id : "details";
  const shown = tabs.find(({ id }) => id === tab) ?? tabs.find(({ id }) => id === usual);
  useKeys(
    Object.fromEntries(
      tabs.map(({ id }, index) => [index + 1, () => go(hrefWith({ tab: id }), { replace: true })]),
    ),
  );
  const { usage, spec } = task;
  const verdict = verdictOf(task);
  const timed = task.started_at && statusOf(task) !== "PENDING";
  return html` <div class="summary">
      <h2>${titleOf(task)}</h2>
      <${Facts}
        of=${[
          ["Verdict", verdict && html`<a href=${hrefWith({ tab: "checks" })}><${Badge} ...${verdict} /></a>`],
          ...pullRequestFacts(task),
          ...lineFacts(task, entries),
          ["By", html`<a href=${hrefTo("tasks", { created_by: task.created_by })}>${task.created_by}</a>`],
          ["Version", isHeld(task) && task.version],
          ["Executor", executorOf(task)],
          ["Model", modelOf(task)],
          [
            "Candidate of",
            bestOf(task) && html`<a href=${taskHref(bestOf(task))}>${shortId(bestOf(task))}</a>`,
          ],
          ["Node", task.node_id && nodeName(task.node_id)],
          ["Attempt", task.attempts && `${task.attempts} of ${spec.max_attempts || 3}`],
          ["Time", timed && span(between(task.started_at, task.finished_at))],
          ["Tokens", tokens(usage) && count(tokens(usage))],
          ["Cost", usage?.cost_usd && dollars(usage.cost_usd)],
          [
            "Pipeline",
            pipelineOf(task) &&
              html`<a href=${hrefTo(`pipelines/${pipelineOf(task)}`)}>${shortId(pipelineOf(task))}</a>`,
          ],
        ]}
      />
      ${(!task.question || isHeld(task)) && html`<${Standing} task=${task} />`}
      <${Question} task=${task} />
      <${PullRequestProblem} task=${task} />
    </div>
    <${Tabs} label="Parts of the task" parameter="tab" tabs=${tabs} current=${shown.id} />
    <${shown.Body} task=${task} line=${line} />
    ${(!task.question || task.question.task_id !== task.id) && html`<${Amend} task=${task} />`}`;
}
