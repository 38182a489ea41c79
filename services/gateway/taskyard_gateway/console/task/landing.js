// The dialogs that move a task's work: merging it, and rebasing it.
import { inProject, read } from "../lib/api.js";
import { executorNames, fleet } from "../lib/fleet.js";
import { listed, shortId } from "../lib/format.js";
import { change } from "../lib/live.js";
import { lookUp, readRepositories } from "../lib/repositories.js";
import { go, taskHref } from "../lib/router.js";
import { html } from "../lib/ui.js";
import { ask } from "../parts/dialog.js";
import { Field } from "../parts/form.js";
import { Outcome } from "./approval.js";

/** The properties of a Field for a branch. It starts with the one that the task came from. */
async function branchField({ spec, checkpoint }) {
  const local = lookUp(await readRepositories(), spec.repo);
  const named = spec.git?.branch || spec.rebase?.onto || checkpoint?.branch || spec.ref;
  const initial = named && !/^([0-9a-f]{40}|HEAD)$/.test(named) ? named : local?.head;
  return { initial, suggest: local?.branches, placeholder: "main", required: true, autofocus: true };
}

const start = async (task, verb, body) =>
  go(taskHref((await change("POST", inProject(`tasks/${task.id}/${verb}`), body)).id));

const Choice = (props) => html`<${Field} type="checkbox" ...${props} />`;

export async function merge([task], _, { into, resolve } = {}) {
  const { commit_sha } = task.result;
  ask({
    title: `Merge commit ${shortId(commit_sha)}`,
    about: "It joins the branch's merge queue, and lands only if the checks pass there.",
    shown: html`<${Outcome} task=${task} />`,
    fields: [
      { name: "into", label: "Into branch", ...(await branchField(task)), ...(into && { initial: into }) },
    ],
    more: html`<${Choice} name="create" label="Create the branch if it does not exist" />
      <${Choice} name="resolve" initial=${resolve} label="Resolve a conflict or a failed check with its agent" />
      <details class="wide">
        <summary>More options</summary>
        <div class="form">
          <${Field} name="verify" type="textarea" rows="2" label="More checks" hint="One a line." />
          <${Choice} name="approval" label="Wait for approval before it lands" />
          <${Choice} name="dry_run" label="Only show what the branch would gain" />
        </div>
      </details>`,
    verb: "Merge",
    submit: ({ into, verify, ...ticked }) =>
      start(task, "merge", {
        into: into.trim(),
        commit_sha,
        verify: listed(verify, "\n"),
        ...Object.fromEntries(Object.keys(ticked).map((name) => [name, true])),
      }),
  });
}

/** Merge a failed delivery's work again, this time with its agent's help. */
export const resolve = async ([{ spec }]) =>
  merge([await read(inProject(`tasks/${spec.after[0]}`))], undefined, {
    into: spec.step.into,
    resolve: true,
  });

export async function rebase([task], _, { onto } = {}) {
  ask({
    title: `Rebase task ${shortId(task.id)}`,
    about: "A new task moves the work onto the branch as it is now, and checks it again.",
    fields: [
      { name: "onto", label: "Onto branch", ...(await branchField(task)), ...(onto && { initial: onto }) },
      {
        name: "executor",
        label: "Executor",
        placeholder: "The task's own",
        suggest: executorNames(fleet.get().nodes),
        hint: "Called only for a conflict or a failed check.",
      },
    ],
    verb: "Rebase",
    submit: (values) => start(task, "rebase", { onto: values.onto.trim(), executor: values.executor.trim() }),
  });
}
