// A pipeline as a graph. Each box links to the tasks that it is made of.
import { dollars, words } from "../lib/format.js";
import { route, taskHref } from "../lib/router.js";
import { html, useLayoutEffect, useMemo, useRef } from "../lib/ui.js";
import { Badge } from "../parts/bits.js";
import { phaseOf, PHASES, stateOf } from "../tasks/facts.js";
import { BOX, layOut, subtaskId } from "./layout.js";

const MOST_LINKS = 4;
// A wide graph shrinks to fit, but scrolls before it gets too small to read.
const LEAST_ZOOM = 0.75;
const NOT_BEGUN = { tone: "idle", icon: "waiting", label: "Not begun" };

const verdictOn = (step, status) => status?.verdicts.find((each) => each.task_id === step.task_id);

function boxOf({ stage, subtask }) {
  if (subtask) return subtaskId(subtask);
  return stage === "STAGE_REVIEW" ? "STAGE_MERGE" : stage;
}

function boxState(box, steps, status, pipeline) {
  if (box.stage === "STAGE_PLAN" && pipeline.plan_awaits_approval) return PHASES.AWAITING_APPROVAL;
  if (status?.state === "SUBTASK_STATE_APPROVED")
    return { tone: "good", icon: "completed", label: "Approved" };
  if (status?.failure) return PHASES.FAILED;
  if (!steps.length)
    return phaseOf(pipeline.task) === "COMPLETED"
      ? { tone: "good", icon: "completed", label: "Not needed" }
      : NOT_BEGUN;
  const latest = steps.at(-1);
  if (status && phaseOf(latest) === "RUNNING") return { ...stateOf(latest), label: words(status.state) };
  return stateOf(latest);
}

function Box({ box, steps, status, pipeline }) {
  const state = boxState(box, steps, status, pipeline);
  const cost = steps.reduce((sum, step) => sum + (step.usage?.cost_usd ?? 0), 0);
  const name =
    box.subtask?.name ??
    words(box.stage, 1) + (box.stage === "STAGE_DELIVER" ? ` to ${pipeline.spec.into}` : "");
  const place = { left: `${box.x}px`, top: `${box.y}px`, width: `${BOX.width}px`, height: `${BOX.height}px` };
  const { task: current } = route.get().query;
  const link = (step) => {
    const { stage, round } = step.step;
    const [kind, refused] = [words(stage, 1).toLowerCase(), verdictOn(step, status)?.approved === false];
    const { tone, label } = refused ? { tone: "warn", label: "Changes requested" } : stateOf(step);
    return html`<a
      href=${taskHref(step.task_id)}
      title="${label}, on ${step.executor}"
      aria-label="${name}: ${kind} ${round}, ${label}"
      aria-current=${step.task_id === current ? "true" : null}
    >
      <i class="dot ${tone}" />${steps.length > 2 ? kind[0].toUpperCase() + round : kind}
    </a>`;
  };
  return html`<li class="box is-${state.tone} ${box.stage ? "stage" : ""}" style=${place}>
    <strong title=${name}>${name}</strong>
    <p><${Badge} ...${state} />${cost > 0 && html`<small>${dollars(cost)}</small>`}</p>
    <p class="steps">
      ${steps.length ? steps.slice(-MOST_LINKS).map(link) : html`<small>${box.subtask?.executor}</small>`}
    </p>
  </li>`;
}

export function Graph({ pipeline }) {
  const { boxes, path, width, height } = useMemo(() => layOut(pipeline), [pipeline.manifest?.version]);
  const frame = useRef();
  useLayoutEffect(() => {
    const drawing = frame.current.firstChild;
    const fit = frame.current.clientWidth / drawing.offsetWidth;
    drawing.style.zoom = Math.min(1, Math.max(LEAST_ZOOM, fit));
    frame.current.scrollLeft = (frame.current.scrollWidth - frame.current.clientWidth) / 2;
  }, [width]);
  const steps = new Map(boxes.map((box) => [box.id, []]));
  for (const each of pipeline.steps) steps.get(boxOf(each.step))?.push(each);
  const statuses = new Map(pipeline.subtasks.map((each) => [subtaskId(each.name), each]));
  return html`<div class="scroll graph" ref=${frame} tabindex="0" role="region" aria-label="Graph">
    <div style=${{ width: `${width}px`, height: `${height}px` }}>
      <svg width=${width} height=${height} aria-hidden="true"><path d=${path} /></svg>
      <ol>
        ${boxes.map((box) => html`<${Box} key=${box.id} box=${box} steps=${steps.get(box.id)} status=${statuses.get(box.id)} pipeline=${pipeline} />`)}
      </ol>
    </div>
  </div>`;
}
