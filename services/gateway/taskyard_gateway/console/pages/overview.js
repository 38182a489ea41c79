// What the project has done lately.
import { inProject, read } from "../lib/api.js";
import { count, dollars, span, tokens, words } from "../lib/format.js";
import { never, useLive } from "../lib/live.js";
import { hrefTo } from "../lib/router.js";
import { identity } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Header, Pending, Tabs } from "../parts/bits.js";
import { Ranking, TimeChart } from "./charts.js";

const MOST_PROJECTS = 50;
const TIME = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const RANGES = [
  { id: "1h", name: "Hour", resolution: "minute", periods: 60, format: TIME },
  { id: "24h", name: "Day", resolution: "hour", periods: 24, format: TIME },
  { id: "7d", name: "Week", resolution: "hour", periods: 168, format: { weekday: "short", ...TIME } },
  {
    id: "30d",
    name: "Month",
    resolution: "day",
    periods: 30,
    format: { month: "short", day: "numeric", timeZone: "UTC" },
  },
];
const ROUND_WAITS = [
  0.01, 0.1, 0.4, 1, 2, 4, 6, 10, 20, 30, 60, 120, 240, 600, 1800, 3600, 7200, 21600, 86400,
];

const meanWait = (period) => period.wait_seconds / (Number(period.waits) || 1);
const roundWait = (seconds) =>
  ROUND_WAITS.find((each) => each >= seconds) ?? 86400 * Math.ceil(seconds / 86400);
const sum = (period, of) => Object.values(period.usage).reduce((total, usage) => total + of(usage), 0);
const costOf = (period) => sum(period, (usage) => usage.cost_usd);
const costBar = (name, cost, used, href) => ({
  name,
  value: cost,
  text: dollars(cost),
  note: `${count(used)} tokens`,
  href,
});

const FINISHED = [
  { name: "Completed", tone: "good", of: (period) => Number(period.completed) },
  { name: "Failed", tone: "bad", of: (period) => Number(period.failed) },
  { name: "Cancelled", tone: "idle", of: (period) => Number(period.cancelled) },
];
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

function Figures({ total }) {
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
    ["Cost", dollars(costOf(total)), `${count(sum(total, tokens))} tokens`],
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
  const range = RANGES.find(({ id }) => id === query.range) ?? RANGES[1];
  const url = (project) =>
    inProject("stats", { project, resolution: range.resolution, periods: range.periods });
  const { data, error } = useLive(url(project), { gap: 2000, poll: 15_000 });
  const format = new Intl.DateTimeFormat(undefined, range.format);
  const chart = { periods: data?.periods, when: (period) => format.format(new Date(period.start)) };
  return html` <${Header} title="Overview"
      ><${Tabs} label="Time range" parameter="range" tabs=${RANGES} current=${range.id}
    /><//>
    <div class="scroll" tabindex="0">
      ${
        !data
          ? html`<${Pending} error=${error} />`
          : html`<div class="page">
              <${Figures} total=${data.total} />
              <div class="cards">
                <${TimeChart}
                  title="Tasks finished per ${range.resolution}"
                  empty="No task has finished in this time. Make one with New task, or choose a longer time."
                  series=${FINISHED}
                  show=${count}
                  least=${2}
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
              </div>
              <div class="cards small">
                <${Ranking}
                  title="Failures by code"
                  tone="bad"
                  empty="No attempt has failed in this time."
                  bars=${Object.entries(data.total.failures).map(([code, times]) => ({ name: words(code), value: Number(times), text: count(times) }))}
                />
                <${Ranking}
                  title="Cost by executor"
                  tone="busy"
                  empty="No run has used a model in this time."
                  bars=${Object.entries(data.total.usage).map(([name, usage]) => costBar(name, usage.cost_usd, tokens(usage), hrefTo("tasks", { executor: name })))}
                />
                <${CostByProject} url=${url} range=${range} own=${{ project, total: data.total }} />
              </div>
            </div>`
      }
    </div>`;
}
