// A pipeline's plan: reading it, and editing it while it waits.
import { inProject } from "../lib/api.js";
import { listed, visible } from "../lib/format.js";
import { change } from "../lib/live.js";
import { may } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Empty } from "../parts/bits.js";
import { ask } from "../parts/dialog.js";

const save = ({ id, manifest }, subtasks) =>
  change("PUT", inProject(`pipeline/${id}/plan`), { version: manifest.version, subtasks });

/** Those that waited for the old name wait for the new ones. */
const relink = (subtasks, old, names) =>
  subtasks.map((each) => ({
    ...each,
    after: [...new Set(each.after.flatMap((name) => (name === old ? names : name)))],
  }));

function edit(pipeline, old) {
  const { subtasks } = pipeline.manifest;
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
    submit(values) {
      const edited = { ...old, ...values, after: listed(values.after, "\n") };
      if (!old) return save(pipeline, [...subtasks, edited]);
      return save(
        pipeline,
        relink(
          subtasks.map((each) => (each === old ? edited : each)),
          old.name,
          [edited.name],
        ),
      );
    },
  });
}

function drop(pipeline, old) {
  const rest = pipeline.manifest.subtasks.filter((each) => each !== old);
  ask({
    title: `Remove ${old.name}?`,
    about: "Subtasks that wait for it will wait for what it waited for.",
    verb: "Remove",
    danger: true,
    submit: () => save(pipeline, relink(rest, old.name, old.after)),
  });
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
                ${" "}${visible(verdict.comments)}
              </p>`,
          )}
        </section>`,
    )}
    ${editable && html`<p><button onClick=${() => edit(pipeline)}>Add a subtask</button></p>`}
  </div>`;
}
