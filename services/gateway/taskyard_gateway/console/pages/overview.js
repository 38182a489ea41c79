// What the project has done lately.
import { inProject, read } from "../lib/api.js";
import { count, dollars, priced, span, tokens, words } from "../lib/format.js";
import { never, useLive } from "../lib/live.js";
import { hrefTo } from "../lib/router.js";
import { identity } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Header, Pending, Tabs } from "../parts/bits.js";
import { Ranking, TimeChart, ceiling } from "./charts.js";
import { Payoffs, percent } from "./payoffs.js";

const MOST_PROJECTS = 50;
const TIME = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DATE = { month: "short", day: "numeric" };
const RANGES = [
  { id: "1h", name: "Hour", query: { resolution: "minute", periods: 60 }, format: TIME },
  { id: "today", name: "Today", query: { resolution: "hour", range: "today" }, format: TIME },
  { id: "24h", name: "24 hours", query: { resolution: "hour", periods: 24 }, format: TIME },
  {
    id: "week",
    name: "This week",
    query: { resolution: "day", range: "this_week" },
    format: { weekday: "short", ...DATE },
  },
  {
    id: "7d",
    name: "7 days",
    query: { resolution: "hour", periods: 168 },
    format: { weekday: "short", ...TIME },
  },
  { id: "30d", name: "30 days", query: { resolution: "day", periods: 30 }, format: DATE },
];
const DEFAULT_RANGE = "24h";
const ROUND_WAITS = [
  0.01, 0.1, 0.4, 1, 2, 4, 6, 10, 20, 30, 60, 120, 240, 600, 1800, 3600, 7200, 21600, 86400,
];

const rangeCalled = (name) => RANGES.find(({ id }) => id === name);
const meanWait = (period) => period.wait_seconds / (Number(period.waits) || 1);
const roundWait = (seconds) =>
  ROUND_WAITS.find((each) => each >= seconds) ?? 86400 * Math.ceil(seconds / 86400);
const roundCost = (amount) => ceiling(Math.ceil(100 * amount)) / 100;
const sum = (period, of) => Object.values(period.usage).reduce((total, usage) => total + of(usage), 0);
const costOf = (period) => sum(period, (usage) => usage.cost_usd);
const costBar = (name, cost, used, href) => ({
  name,
  value: cost,
  text: priced(cost, used),
  note: `${count(used)} tokens`,
  href,
});

const FINISHED = [
  { name: "Completed", tone: "good", of: (period) => Number(period.completed) },
  { name: "Failed", tone: "bad", of: (period) => Number(period.failed) },
  { name: "Cancelled", tone: "idle", of: (period) => Number(period.cancelled) },
];
const COST = [{ name: "Spent", tone: "busy", of: costOf }];
const WAITS = [
  { name: "Longest", tone: "faint", of: (period) => period.longest_wait_seconds },
  { name: "Mean", tone: "busy", of: meanWait },
];

function CostByProject({ url, range, own }) {
  const others = identity()
    .projects.map((each) => each.project)
    .filter((name) => name !== own.project);
  async function load() {
    const totals = [];
    for (const project of others.slice(0, MOST_PROJECTS - 1))
      totals.push({ project, total: (await read(url(project))).total });
    return totals;
  }
  const { data = [] } = useLive(url(own.project), { load, on: never, poll: 30_000 });
  const bars = [own, ...data]
    .filter(({ total }) => Object.keys(total.usage).length)
    .map(({ project, total }) =>
      costBar(project, costOf(total), sum(total, tokens), hrefTo("overview", { range: range.id }, project)),
    );
  const title = `Cost by project${others.length >= MOST_PROJECTS ? ` (the first ${MOST_PROJECTS})` : ""}`;
  return html`<${Ranking}
    title=${title}
    tone="busy"
    bars=${bars}
    empty="No project has used a model in this time."
  />`;
}

function Figures({ total, payoff }) {
  const ended = Number(total.completed) + Number(total.failed);
  const figures = [
    ["Completed", count(total.completed), `${count(total.submitted)} submitted`],
    [
      "Failed",
      count(total.failed),
      ended ? `${((100 * total.failed) / ended).toFixed(1)}% of outcomes` : "No outcomes yet",
    ],
    Number(total.waits)
      ? ["Mean queue wait", span(meanWait(total)), `${span(total.longest_wait_seconds)} at most`]
      : ["Mean queue wait", "–", "No starts yet"],
    ["Cost", priced(costOf(total), sum(total, tokens)), `${count(sum(total, tokens))} tokens`],
    Number(payoff?.tasks)
      ? ["Merged", count(payoff.merged), `${percent(payoff.merged_share)} of changes`]
      : ["Merged", "–", "No changes yet"],
    Number(payoff?.merged)
      ? ["Cost of a merge", priced(payoff.cost_per_merge_usd, tokens(payoff.usage)), "Unmerged work included"]
      : ["Cost of a merge", "–", "No merges yet"],
  ];
  return html`<dl class="figures">
    ${figures.map(
      ([name, value, note]) =>
        html`<div class="card">
          <dt>${name}</dt>
          <dd><b>${value}</b> <small>${note}</small></dd>
        </div>`,
    )}
  </dl>`;
}

export function Overview({ here: { project, query } }) {
  const range = rangeCalled(query.range) ?? rangeCalled(DEFAULT_RANGE);
  const time_zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const url = (project) => inProject("stats", { project, time_zone, ...range.query });
  const { data, error } = useLive(url(project), { gap: 2000, poll: 15_000 });
  const format = new Intl.DateTimeFormat(undefined, range.format);
  const chart = { periods: data?.periods, when: (period) => format.format(new Date(period.start)) };
  return html` <${Header} title="Overview" />
    <${Tabs} label="Time range" parameter="range" tabs=${RANGES} current=${range.id} />
    <div class="scroll" tabindex="0">
      ${
        !data
          ? html`<${Pending} error=${error} />`
          : html`<div class="page">
              <${Figures} total=${data.total} payoff=${data.payoffs?.total} />
              <${Payoffs} payoffs=${data.payoffs} by=${query.by} since=${data.total.start} />
              <div class="cards">
                <${TimeChart}
                  title="Tasks finished per ${range.query.resolution}"
                  empty="No task has finished in this time. Make one with New task, or choose a longer time."
                  series=${FINISHED}
                  show=${count}
                  least=${2}
                  ...${chart}
                />
                <${TimeChart}
                  title="Cost per ${range.query.resolution}"
                  empty="No run has cost anything in this time."
                  series=${COST}
                  show=${dollars}
                  least=${0.02}
                  top=${roundCost}
                  ...${chart}
                />
                <${TimeChart}
                  title="Queue wait"
                  empty="No task has waited to start in this time."
                  series=${WAITS}
                  show=${span}
                  least=${0.01}
                  top=${roundWait}
                  overlaid
                  ...${chart}
                />
                <${Ranking}
                  title="Failures by code"
                  tone="bad"
                  empty="No attempt has failed in this time."
                  bars=${Object.entries(data.total.failures).map(([code, times]) => ({ name: words(code), value: Number(times), text: count(times) }))}
                />
              </div>
              <div class="cards small">
                <${Ranking}
                  title="Cost by executor"
                  tone="busy"
                  empty="No run has used a model in this time."
                  bars=${Object.entries(data.total.usage).map(([name, usage]) => costBar(name, usage.cost_usd, tokens(usage), hrefTo("tasks", { executor: name, created_after: data.total.start })))}
                />
                <${CostByProject} url=${url} range=${range} own=${{ project, total: data.total }} />
              </div>
            </div>`
      }
    </div>`;
}
