// Raises a browser notification for a task that newly needs a person, while the console is not in front.
import { inProject, read } from "../lib/api.js";
import { count, shortId } from "../lib/format.js";
import { go, hrefTo, route } from "../lib/router.js";
import { html, shared, useEffect } from "../lib/ui.js";
import { IconButton, LOGO } from "../parts/icon.js";
import { toast } from "../parts/toasts.js";
import { bestOf, isPipeline, isPreview, phaseOf, pipelineOf, titleOf } from "../tasks/facts.js";

// A hidden tab has no event stream, so this polls. Browsers slow it to once a minute after a while.
const POLL_MS = 5000;
const NEEDS = {
  NEEDS_INPUT: "has a question",
  AWAITING_APPROVAL: "needs approval",
  AWAITING_PICK: "needs a pick",
  FAILED: "failed",
};

const wanted = shared(localStorage.getItem("notify") === "on" && self.Notification?.permission === "granted");

async function toggle() {
  const on = !wanted.get();
  if (on && (await self.Notification?.requestPermission()) !== "granted") {
    return toast(
      "The browser allows no notifications here. They need HTTPS and the site's permission.",
      true,
    );
  }
  localStorage.setItem("notify", on ? "on" : "off");
  wanted.set(on);
  toast(on ? "You will be told when a task needs you" : "Notifications are off");
}

/** By a key that changes whenever the task needs something anew. */
async function readNeeds() {
  const [inbox, failed] = await Promise.all(["inbox", "deadletter"].map((list) => read(inProject(list))));
  const isPart = (task) => bestOf(task) || (pipelineOf(task) && !isPipeline(task));
  const tasks = [
    ...inbox.items.map((item) => item.task).filter((task) => phaseOf(task) in NEEDS),
    ...failed.tasks.filter((task) => !isPreview(task) && !isPart(task)),
  ];
  const key = (task) => [task.id, task.phase, task.runs, task.question?.id].join("/");
  return new Map(tasks.map((task) => [key(task), task]));
}

function raise(tasks, project) {
  const [first] = tasks;
  const alone = tasks.length === 1;
  const title = alone
    ? `Task ${shortId(first.id)} ${NEEDS[phaseOf(first)]}`
    : `${count(tasks.length)} tasks need you`;
  // Notifications with one tag replace each other, so several tabs raise one, and so does a flood.
  const options = {
    body: first.question?.text ?? titleOf(first),
    icon: LOGO,
    tag: alone ? first.id : project,
  };
  const shown = new Notification(`${project}: ${title}`, options);
  shown.onclick = () => {
    focus();
    const view = tasks.every((task) => phaseOf(task) === "FAILED") ? "deadletter" : "inbox";
    go(hrefTo(view, alone ? { task: first.id } : {}, project));
    shown.close();
  };
}

function watch(project) {
  const since = Date.now();
  let known, timer, stopped;
  async function look() {
    const needs = await readNeeds().catch(() => known);
    if (stopped) return;
    // A list holds only its newest tasks, so an old failure can come into view.
    const isNew = ([key, task]) => !known.has(key) && !(Date.parse(task.finished_at) < since);
    const fresh = known ? [...needs].filter(isNew).map(([, task]) => task) : [];
    if (fresh.length && !document.hasFocus()) raise(fresh, project);
    known = needs;
    timer = setTimeout(look, POLL_MS);
  }
  look();
  return () => {
    stopped = true;
    clearTimeout(timer);
  };
}

export function NotificationSwitch() {
  const on = wanted.use();
  const { project } = route.use();
  useEffect(() => (on ? watch(project) : undefined), [on, project]);
  return html`<${IconButton}
    name=${on ? "bell" : "muted"}
    label="Notifications"
    aria-pressed=${on}
    onClick=${toggle}
  />`;
}
