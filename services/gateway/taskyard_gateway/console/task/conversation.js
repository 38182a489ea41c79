// A task's log, as it happens.
import { inProject } from "../lib/api.js";
import { clock, shortId } from "../lib/format.js";
import { follow } from "../lib/stream.js";
import { html, useEffect, useRef, useState } from "../lib/ui.js";
import { Empty, Pending } from "../parts/bits.js";
import { Icon } from "../parts/icon.js";
import { Markdown } from "../parts/markdown.js";
import { Virtual } from "../parts/virtual.js";
import { isFinished, statusOf } from "../tasks/facts.js";
import { Output } from "./details.js";
import { Transcript } from "./transcript.js";

const REDRAW_MS = 80;
const SPEAKERS = { prompt: "Prompt", text: "Agent" };

const estimate = (row) =>
  row.text ? 18 * (row.lines || 1) + (row.kind in SPEAKERS && row.first ? 40 : 0) : 30;

function useTranscript(task) {
  const log = useRef();
  log.current ??= { transcript: new Transcript(), place: "" };
  const { transcript } = log.current;
  const [state, setState] = useState({ rows: [] });
  const redraw = (more) => setState((old) => ({ ...old, ...more, rows: transcript.rows() }));

  // The stream ends with the task, so a retry needs another.
  useEffect(() => {
    let timer;
    const stop = follow(
      () => inProject(`tasks/${task.id}/logs`, { follow: true, page_token: log.current.place }),
      {
        message(entry) {
          transcript.add(entry);
          log.current.place = `${entry.position.run}.${entry.position.index + 1}`;
          timer ??= setTimeout(() => {
            timer = null;
            redraw();
          }, REDRAW_MS);
        },
        end: () => redraw({ ended: true }),
      },
    );
    return () => {
      stop();
      clearTimeout(timer);
      redraw();
    };
  }, [task.runs, isFinished(task)]);
  return { ...state, cut: transcript.cut, redraw };
}

export function Conversation({ task }) {
  const { rows, ended, cut, redraw } = useTranscript(task);
  if (!rows.length)
    return html`<div class="scroll" tabindex="0"><${Silence} task=${task} ended=${ended} /></div>`;

  function toggle(row) {
    row.open = !row.open;
    redraw();
  }

  function draw(row) {
    if (row.kind === "run") return html`<p class="run-mark">Run ${row.run}</p>`;
    if (row.kind === "tool") {
      const outcome = row.failed
        ? "failed"
        : row.answered || statusOf(task) !== "PROCESSING"
          ? ""
          : "running";
      return html`<button class="fold tool" aria-expanded=${row.open} onClick=${() => toggle(row)}>
        <${Icon} name="chevron" /><b>${row.tool || "tool"}</b> <code>${row.gist}</code>
        <small class=${row.failed ? "bad" : "busy"}>${outcome}</small>
      </button>`;
    }
    return html` ${row.first && row.kind in SPEAKERS && html`<p class="speaker">${SPEAKERS[row.kind]} <small>${row.time && clock(row.time)}</small></p>`}
      <div
        class="said ${row.kind.replace("notice", "remark")} ${row.first ? "first" : ""} ${row.last ? "last" : ""}"
      >
        ${row.isMarkdown ? html`<${Markdown} text=${row.text} />` : row.text}
      </div>`;
  }

  return html` ${cut && html`<p class="notice">This is the end of a very long log. <code>taskyard logs ${shortId(task.id)}</code> has all of it.</p>`}
    <${Virtual} tail label="Conversation" rows=${rows} draw=${draw} estimate=${estimate} />`;
}

function Silence({ task, ended }) {
  if (!isFinished(task)) {
    return html`<${Empty} title=${task.runs ? "Nothing logged yet" : "It has not started"}
      >Its output appears here as it happens.<//
    >`;
  }
  if (!ended) return html`<${Pending} />`;
  if (task.result?.output) return html`<div class="sections"><${Output} task=${task} /></div>`;
  return html`<${Empty} title="Nothing was logged"
    >Details has the prompt, and Timeline has what happened.<//
  >`;
}
