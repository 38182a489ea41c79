// All that needs this person, by what they have to do about it.
import { inProject } from "../lib/api.js";
import { listed, plural, shortId } from "../lib/format.js";
import { useKeys } from "../lib/keys.js";
import { change, useLive } from "../lib/live.js";
import { go, hrefWith } from "../lib/router.js";
import { identity, may } from "../lib/session.js";
import { html, useEffect } from "../lib/ui.js";
import { Badge, Empty, Header, Pending, Tabs, When } from "../parts/bits.js";
import { IconButton } from "../parts/icon.js";
import { attempt } from "../parts/toasts.js";
import { noteOf, PHASES, titleOf, verdictOf } from "../tasks/facts.js";
import { revealCurrent } from "../tasks/list.js";

const SCOPES = [
  { id: "", name: "For you" },
  { id: "true", name: "Everyone's" },
];
const REASONS = {
  INBOX_REASON_QUESTION: { heading: "Questions", badge: PHASES.NEEDS_INPUT },
  INBOX_REASON_PICK: { heading: "Picks", badge: PHASES.AWAITING_PICK, tab: "compare" },
  INBOX_REASON_APPROVAL: { heading: "Approvals", badge: PHASES.AWAITING_APPROVAL },
  INBOX_REASON_CHECKS_CHANGED: {
    heading: "Changed checks",
    badge: { tone: "warn", icon: "completed", label: "Review" },
    tab: "checks",
    isWork: true,
  },
  INBOX_REASON_UNMERGED: {
    heading: "Not merged yet",
    badge: { tone: "busy", icon: "completed", label: "Review" },
    tab: "diff",
    isWork: true,
  },
};

const hrefOf = ({ task, reason }) => hrefWith({ task: task.id, tab: REASONS[reason].tab });

function mayDismiss({ reason, owner }) {
  const { principal, name } = identity().token;
  return REASONS[reason].isWork && (may("approve") || (may("write") && owner === (principal || name)));
}

const dismiss = ({ task }) =>
  attempt(
    () => change("POST", inProject("inbox/dismiss"), { ids: [task.id] }),
    `Dismissed task ${shortId(task.id)}. It is still in All tasks`,
  );

function Item({ item, current }) {
  const { task, reason, owner } = item;
  const { badge, isWork } = REASONS[reason];
  const verdict = isWork && verdictOf(task);
  return html`<li class="task ${current ? "current" : ""}">
    <a href=${hrefOf(item)} aria-current=${current ? "true" : null}>
      <${Badge} ...${badge} />
      <span class="title">${titleOf(task)}</span>
      <span class="meta"><span class="by">${owner}</span></span>
      <code class="id">${shortId(task.id)}</code>
      <span class="note"
        >${verdict && html`<b class=${verdict.tone}>${verdict.label}</b>${" "}`}${noteOf(task)}</span
      >
      <span class="age"><${When} time=${task.finished_at ?? task.created_at} /></span>
    </a>
    <span class="dismiss">
      ${mayDismiss(item) && html`<${IconButton} name="close" label="Dismiss ${shortId(task.id)}" onClick=${() => dismiss(item)} />`}
    </span>
  </li>`;
}

export function Inbox({ here: { query } }) {
  const pages = listed(query.pages ?? "");
  const { data, error } = useLive(inProject("inbox", { everyone: query.everyone, page_token: pages.at(-1) }));
  const groups = Object.keys(REASONS)
    .map((reason) => data?.items.filter((item) => item.reason === reason) ?? [])
    .filter((group) => group.length);
  const items = groups.flat();
  const current = query.task ? items.findIndex((item) => item.task.id.startsWith(query.task)) : -1;
  const open = (item) => item && go(hrefOf(item), { replace: current >= 0 });
  useKeys({
    j: () => open(items[current + 1]),
    k: () => open(items[Math.max(current - 1, 0)]),
    e() {
      if (current < 0 || !mayDismiss(items[current])) return;
      dismiss(items[current]);
      open(items[current + 1]);
    },
  });
  useEffect(revealCurrent, [query.task, current >= 0]);
  useEffect(() => {
    const isSpent = data && !items.length && !data.next_page_token && pages.length;
    if (isSpent) go(hrefWith({ pages: pages.slice(0, -1).join() }), { replace: true });
  }, [data]);

  const section = (group) => {
    const { heading } = REASONS[group[0].reason];
    return html`<section class="inbox" key=${heading}>
      <h2>${heading} <small>${group.length}</small></h2>
      <ul class="tasks" aria-label=${heading}>
        ${group.map((item) => html`<${Item} key=${item.task.id} item=${item} current=${item === items[current]} />`)}
      </ul>
    </section>`;
  };
  let body = data ? groups.map(section) : html`<${Pending} error=${error} />`;
  if (data && !items.length && !data.next_page_token) {
    body = html`<${Empty} icon="inbox" title=${query.everyone ? "Nothing needs anyone" : "Nothing needs you"}>
      Questions, picks, approvals and work that is not merged yet come here.
    <//>`;
  }
  return html`<${Header} title="Inbox">
      <${Tabs} label="Whose" parameter="everyone" tabs=${SCOPES} current=${query.everyone ? "true" : ""} />
    <//>
    <div class="scroll" key=${query.pages}>${body}</div>
    <footer class="list-foot">
      <span
        >${data && plural(items.length, "item")}${(pages.length > 0 || data?.next_page_token) && ` on page ${pages.length + 1}`}</span
      >
      ${pages.length > 0 && html`<a class="button" href=${hrefWith({ pages: pages.slice(0, -1).join() })}>Back</a>`}
      ${data?.next_page_token && html`<a class="button" href=${hrefWith({ pages: [...pages, data.next_page_token].join() })}>More</a>`}
    </footer>`;
}
