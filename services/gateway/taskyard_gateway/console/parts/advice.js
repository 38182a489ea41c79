// The server's advice names terminal commands. Here each becomes the link or button that does the same.
import { hrefTo, hrefWith } from "../lib/router.js";
import { may } from "../lib/session.js";
import { html, loadModule } from "../lib/ui.js";

const ID = "([0-9a-f-]{4,36})";
const COMMAND =
  /((?:\b(?:[Rr]un:?|with|the receipt in) )?(?:`[^`\n]+`|taskyard rebase \w+ --onto \S+(?: --executor AGENT)?))/;
const FLAG = /(?<=\s)--(after|best-of|follows|into|merger|network|onto|planner|ref|repo|reviewer|timeout)\b/g;

const tab = (name, label) => (id) => ({ label, href: hrefWith({ task: id, tab: name }) });
const part = (name, label) => (id) => ({ label, href: hrefTo(`pipelines/${id}`, { part: name }) });
const view = (name, label) => () => ({ label, href: hrefTo(name) });
const act =
  (name, needs = "write") =>
  (id, onto) => ({
    label: `${name} ${id}`,
    needs,
    asks: name !== "Retry",
    run: (remedies) => remedies.actOn(id, name, { onto }),
  });

const EQUIVALENTS = Object.entries({
  [`logs ${ID}`]: tab("conversation", "the log"),
  [`(?:get|explain) ${ID}`]: tab("details", "the task"),
  [`diff ${ID}`]: tab("diff", "the diff"),
  [`compare ${ID}`]: tab("compare", "the comparison"),
  [`pick ${ID}`]: tab("compare", "Pick"),
  [`answer ${ID}`]: tab("", "Answer"),
  [`amend ${ID}`]: tab("", "Amend"),
  [`pipeline plan ${ID}`]: part("plan", "the plan"),
  [`pipeline conversation ${ID}`]: part("conversation", "the conversation"),
  [`pipeline watch ${ID}`]: part("graph", "the graph"),
  [`retry ${ID}`]: act("Retry"),
  [`approve ${ID}`]: act("Approve", "approve"),
  [`reject ${ID}`]: act("Reject", "approve"),
  [`merge ${ID}`]: act("Merge"),
  [`rebase ${ID}(?: --onto '?([^\\s']+))?`]: act("Rebase"),
  [`pr ${ID}`]: (id) => ({ ...act("Resume pull request")(id), label: `Resume ${id}`, asks: false }),
  "(assign|amend)$": (verb) => ({ label: verb === "assign" ? "Assign" : "Amend" }),
  "account resume (\\S+)": (name) => ({
    label: "Resume now",
    needs: "admin",
    run: (remedies) => remedies.resumeAccount(name),
  }),
  "nodes resume (?!NODE)(\\S+)": (id) => ({
    label: "Resume the node",
    needs: "admin",
    run: (remedies) => remedies.resumeNode(id),
  }),
  "project set": () => ({
    label: "Project limits",
    needs: "admin",
    run: (remedies) => remedies.editLimits(),
  }),
  "nodes resume": view("nodes", "Resume a node"),
  "(?:nodes?|account|status)\\b": view("nodes", "Nodes"),
  list$: view("tasks", "All tasks"),
  "pipeline list": view("pipelines", "Pipelines"),
  "schedule ": view("schedules", "Schedules"),
  "participant ": view("participants", "Participants"),
  "webhook ": view("webhooks", "Webhooks"),
  "secret (?:list|set)": view("secrets", "Secrets"),
  "skill ": view("guidance", "Skills"),
  "token ": view("tokens", "Tokens"),
  "(?:member |whoami)": view("members", "Members"),
}).map(([pattern, make]) => [new RegExp(`^taskyard ${pattern}`), make]);

function equivalentOf(command) {
  for (const [pattern, make] of EQUIVALENTS) {
    const found = pattern.exec(command);
    if (found) return make(...found.slice(1));
  }
}

function Command({ text, quotes }) {
  const [, lead = "", command] = /^([Rr]un:? |with |the receipt in )?`?([^`]+)/.exec(text);
  const isReceipt = lead === "the receipt in " && command.startsWith("taskyard get ");
  const { label, href, run, needs, asks } =
    (isReceipt ? tab("checks", "the checks")(command.split(" ")[2]) : equivalentOf(command)) ?? {};
  // Words that a task wrote get no button that acts without asking.
  if (!label || (quotes && run && !asks)) return html`${lead}<code>${command}</code>`;
  if (href) return html`${lead === "with " ? "in " : ""}<a class="advice" href=${href}>${label}</a>`;
  const before = lead === "with " ? lead : "";
  if (!run || !may(needs)) return before + label;
  const onClick = () => loadModule(() => import("../tasks/remedies.js")).then(run);
  return html`${before}<button type="button" class="inline" onClick=${onClick}>${label}</button>`;
}

/** `quotes` says that some of the text may be a task's own. */
export const Advice = ({ text, quotes }) =>
  text.split(COMMAND).map((piece, index) => {
    if (index % 2) return html`<${Command} text=${piece} quotes=${quotes} />`;
    return quotes ? piece : piece.replace(FLAG, "$1");
  });
