// Every view: its address, its place in the menu, its keys and the permission that it needs.
import { lazy } from "../lib/ui.js";
import { WAITING } from "../tasks/facts.js";
import { TaskList } from "../tasks/list.js";

const page = (path, name) => lazy(() => import(path), name);

export const VIEWS = [
  {
    id: "overview",
    name: "Overview",
    group: "work",
    keys: "g o",
    Page: page("../pages/overview.js", "Overview"),
  },
  {
    id: "tasks",
    name: "All tasks",
    group: "work",
    keys: "g t",
    Page: TaskList,
    filter: {},
    empty: [
      "No tasks yet",
      "Make one with New task, or from a terminal:",
      'taskyard submit --executor echo "Hello"',
    ],
  },
  {
    id: "approval",
    name: "Needs approval",
    group: "work",
    keys: "g a",
    Page: TaskList,
    filter: { phase: "awaiting_approval" },
    empty: [
      "Nothing needs approval",
      "A task stops here if it asks for approval or the prompt guard holds it.",
    ],
  },
  {
    id: "question",
    name: "Questions",
    group: "work",
    keys: "g q",
    Page: TaskList,
    filter: { phase: "needs_input" },
    empty: ["No open questions", "A task stops here when its agent asks you something."],
  },
  {
    id: "running",
    name: "Running",
    group: "work",
    keys: "g r",
    Page: TaskList,
    filter: { phase: "running" },
    empty: ["Nothing is running", "If you expected work here, Waiting says what each task waits for."],
  },
  {
    id: "waiting",
    name: "Waiting",
    group: "work",
    keys: "g w",
    Page: TaskList,
    filter: { phase: WAITING },
    empty: ["Nothing is waiting", "A task that cannot start yet is listed here with the reason."],
  },
  {
    id: "deadletter",
    name: "Dead letter",
    icon: "failed",
    group: "work",
    keys: "g d",
    Page: TaskList,
    filter: { dead_letter: true },
    empty: ["No dead letters", "A task that fails for good stays here until you retry it."],
  },
  {
    id: "pipelines",
    name: "Pipelines",
    group: "work",
    keys: "g p",
    Page: page("../pipelines/page.js", "Pipelines"),
  },
  {
    id: "schedules",
    name: "Schedules",
    group: "work",
    keys: "g s",
    Page: page("../pages/schedules.js", "Schedules"),
  },
  { id: "nodes", name: "Nodes", keys: "g n", Page: page("../pages/nodes.js", "Nodes") },
  { id: "new", name: "New task", keys: "c", needs: "write", Page: page("../pages/new.js", "New") },
  { id: "members", name: "Members", group: "manage", Page: page("../pages/members.js", "Members") },
  {
    id: "tokens",
    name: "Tokens",
    group: "manage",
    needs: "admin",
    Page: page("../pages/tokens.js", "Tokens"),
  },
  {
    id: "secrets",
    name: "Secrets",
    group: "manage",
    needs: "admin",
    Page: page("../pages/secrets.js", "Secrets"),
  },
  { id: "guidance", name: "Skills", group: "manage", Page: page("../pages/guidance.js", "Guidance") },
  {
    id: "participants",
    name: "Participants",
    group: "manage",
    Page: page("../pages/participants.js", "Participants"),
  },
  {
    id: "webhooks",
    name: "Webhooks",
    group: "manage",
    needs: "admin",
    Page: page("../pages/webhooks.js", "Webhooks"),
  },
];
