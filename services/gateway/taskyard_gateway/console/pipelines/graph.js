// A pipeline as a graph. Each box links to the tasks that it is made of.
import { dollars, words } from "../lib/format.js";
import { route, taskHref } from "../lib/router.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "../lib/ui.js";
import { Badge } from "../parts/bits.js";
import { phaseOf, PHASES, stateOf } from "../tasks/facts.js";
import { BOX, layOut, subtaskId } from "./layout.js";

const MOST_LINKS = 4;
// A wide graph shrinks a little, then wraps its rows, and scrolls before it gets too small to read.
const EASY_ZOOM = 0.9;
const MARGINS = 48;
const LEAST_ZOOM = 0.75;
const NOT_BEGUN = { tone: "idle", icon: "waiting", label: "Not begun" };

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
    const [kind, { tone, label }] = [words(stage, 1).toLowerCase(), stateOf(step)];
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
    <strong title=${box.subtask?.after.length ? `${name}, after ${box.subtask.after.join(", ")}` : name}
      >${name}</strong
    >
    <p><${Badge} ...${state} />${cost > 0 && html`<small>${dollars(cost)}</small>`}</p>
    <p class="steps">
      ${steps.length ? steps.slice(-MOST_LINKS).map(link) : html`<small>${box.subtask?.executor}</small>`}
    </p>
  </li>`;
}

export function Graph({ pipeline }) {
  const frame = useRef();
  const [room, setRoom] = useState(0);
  useLayoutEffect(() => {
    const measure = () => setRoom(frame.current.clientWidth);
    const observer = new ResizeObserver(() => requestAnimationFrame(() => frame.current && measure()));
    measure();
    observer.observe(frame.current);
    return () => observer.disconnect();
  }, []);
  const { boxes, frames, path, width, height } = useMemo(
    () => layOut(pipeline, room / EASY_ZOOM - MARGINS),
    [pipeline.manifest?.version, room],
  );
  const zoom = Math.min(1, Math.max(LEAST_ZOOM, room / (width + MARGINS)));
  const steps = new Map(boxes.map((box) => [box.id, []]));
  for (const each of pipeline.steps) steps.get(boxOf(each.step))?.push(each);
  const statuses = new Map(pipeline.subtasks.map((each) => [subtaskId(each.name), each]));
  return html`<div class="scroll graph" ref=${frame} tabindex="0" role="region" aria-label="Graph">
    <div style=${{ width: `${width}px`, height: `${height}px`, zoom }}>
      <svg width=${width} height=${height} aria-hidden="true" overflow="visible">
        <path d=${path} />
        ${frames.map(({ x, y, width, height }) => html`<rect x=${x} y=${y} width=${width} height=${height} rx="12" />`)}
      </svg>
      <ol>
        ${boxes.map((box) => html`<${Box} key=${box.id} box=${box} steps=${steps.get(box.id)} status=${statuses.get(box.id)} pipeline=${pipeline} />`)}
      </ol>
    </div>
  </div>`;
}
