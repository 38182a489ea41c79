// A pipeline's plan: reading it, and editing it while it waits.
import { inProject, read } from "../lib/api.js";
import { listed, visible } from "../lib/format.js";
import { change, never, useLive } from "../lib/live.js";
import { may } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Empty } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";

const MOST_TRIES = 5;
// A verdict holds only the start of longer comments.
const SURELY_WHOLE = 100;

/** Applies a change to the plan as it is now, which someone else may have saved since the dialog opened. */
async function save(id, apply, tries = MOST_TRIES) {
  const { manifest, plan_awaits_approval } = await read(inProject(`pipeline/${id}`));
  if (!plan_awaits_approval)
    throw new Error("The plan no longer waits for approval. Amend the pipeline to change it.");
  const subtasks = apply(manifest.subtasks);
  try {
    await change("PUT", inProject(`pipeline/${id}/plan`), { version: manifest.version, subtasks });
  } catch (error) {
    if (error.status !== 409 || tries === 1) throw error;
    await save(id, apply, tries - 1);
  }
}

const same = (one, other) => String(one) === String(other);

/** Those that waited for the old name wait for the new ones. */
const relink = (subtasks, old, names) =>
  subtasks.map((each) => ({
    ...each,
    after: [...new Set(each.after.flatMap((name) => (name === old ? names : name)))],
  }));

function edit(pipeline, old) {
  let known = old; // What this person has seen of the subtask.
  function apply(subtasks, edited) {
    const changed = Object.keys(edited).filter((field) => !same(edited[field], old?.[field]));
    const isSaved = (each) =>
      Object.keys(edited).every((field) => !edited[field] || same(edited[field], each[field]));
    const [current, seen] = [subtasks.find((each) => each.name === old?.name), known];
    known = current;
    if (!current && subtasks.some(isSaved)) return subtasks; // Only the answer was lost.
    if (!current && seen)
      throw new Error("Someone has removed or renamed this subtask. Save again to add yours.");
    if (!current) return [...subtasks, { ...old, ...edited }];
    const clash = changed.find(
      (field) => ![seen?.[field], edited[field]].some((each) => same(each, current[field])),
    );
    if (clash)
      throw new Error(
        `Someone has changed its ${clash} to “${visible(String(current[clash]))}”. Save again to replace that.`,
      );
    const merged = { ...current, ...Object.fromEntries(changed.map((field) => [field, edited[field]])) };
    return relink(
      subtasks.map((each) => (each === current ? merged : each)),
      old.name,
      [merged.name],
    );
  }
  ask({
    title: old ? "Edit the subtask" : "Add a subtask",
    fields: [
      { name: "name", label: "Name", initial: old?.name, required: true },
      { name: "prompt", label: "Prompt", type: "textarea", rows: 6, initial: old?.prompt, required: true },
      { name: "executor", label: "Executor", initial: old?.executor, placeholder: pipeline.spec.executor },
      {
        name: "after",
        label: "After",
        type: "textarea",
        rows: 2,
        initial: old?.after.join("\n"),
        hint: "Names of subtasks, one a line.",
      },
    ],
    verb: "Save",
    submit: (values) =>
      save(pipeline.id, (subtasks) => apply(subtasks, { ...values, after: listed(values.after, "\n") })),
  });
}

function drop(pipeline, old) {
  function apply(subtasks) {
    const current = subtasks.find((each) => each.name === old.name);
    return relink(
      subtasks.filter((each) => each !== current),
      old.name,
      current?.after ?? [],
    );
  }
  ask({
    title: `Remove ${old.name}?`,
    about: "Subtasks that wait for it will wait for what it waited for.",
    verb: "Remove",
    danger: true,
    submit: () => save(pipeline.id, apply),
  });
}

function Comments({ comments, task_id }) {
  const url = comments.length > SURELY_WHOLE && inProject(`tasks/${task_id}`);
  const { data: review } = useLive(url, { on: never, poll: 3_600_000 });
  return html`<span class="comments">${visible(review?.result.data?.comments ?? comments)}</span>`;
}

export function Plan({ pipeline }) {
  const subtasks = pipeline.manifest?.subtasks ?? [];
  const editable = pipeline.plan_awaits_approval && may("write");
  if (!subtasks.length)
    return html`<div class="scroll">
      <${Empty} title="No plan yet">It appears when the planner has answered.<//>
    </div>`;
  return html`<div class="scroll sections" tabindex="0">
    ${pipeline.task.amendments.map(
      (each) =>
        html`<section>
          <h2>Added to the goal by ${each.actor}</h2>
          <div class="text">${visible(each.text)}</div>
        </section>`,
    )}
    ${subtasks.map(
      (subtask, index) =>
        html`<section key=${subtask.name}>
          <h2>
            <b>${subtask.name}</b><span class="tag">${subtask.executor || pipeline.spec.executor}</span>
            <span class="grow" />
            ${
              editable &&
              pipeline.subtasks[index]?.state === "SUBTASK_STATE_WAITING" &&
              html` <button class="quiet" onClick=${() => edit(pipeline, subtask)}>Edit</button>
                <button class="quiet" onClick=${() => drop(pipeline, subtask)}>Remove</button>`
            }
          </h2>
          ${subtask.after.length > 0 && html`<small class="follows">After ${subtask.after.join(", ")}</small>`}
          <div class="text">${visible(subtask.prompt)}</div>
          ${pipeline.subtasks[index]?.verdicts.map(
            (verdict, round) =>
              html`<p class="verdict">
                <span class=${verdict.approved ? "good" : "warn"}
                  >Review ${round + 1} ${verdict.approved ? "approved" : "asked for changes"}:</span
                >
                ${" "}<${Comments} ...${verdict} />
              </p>`,
          )}
        </section>`,
    )}
    ${editable && html`<p><button onClick=${() => edit(pipeline)}>Add a subtask</button></p>`}
  </div>`;
}
