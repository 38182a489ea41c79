// A form that starts from an earlier task or pipeline.
import { inProject, read } from "../lib/api.js";
import { isPipeline } from "../tasks/facts.js";

// These belong to one submission.
const NOT_COPIED = [
  "idempotency_key",
  "trace_parent",
  "name",
  "start_at",
  "approval_reason",
  "candidate_executors",
];

/** Its spec, unredacted, with its amendments as part of the prompt or goal. */
export async function readOriginal(id) {
  const exact = (path) => read(inProject(`${path}/${encodeURIComponent(id)}`, { exact: true }));
  const task = await exact("tasks");
  const { spec } = isPipeline(task) ? await exact("pipeline") : task;
  const words = isPipeline(task) ? "goal" : "prompt";
  spec[words] = [spec[words], ...task.amendments.map((each) => each.text)].join("\n\n");
  spec.executor = [spec.executor, ...(spec.candidate_executors ?? [])].join(", ");
  for (const name of NOT_COPIED) delete spec[name];
  return spec;
}

/** The form's spec, with all of the original that the form does not show. */
export function withOriginal({ keep_attachments, ...spec }, original, form) {
  const rest = Object.fromEntries(Object.entries(original).filter(([name]) => !form.elements[name]));
  if (spec.repo !== original.repo || (spec.ref ?? "") !== original.ref)
    for (const name of ["source", "git", "uncommitted"]) delete rest[name];
  if (spec.executor !== original.executor) delete rest.executor_models;
  const attachments = [...(keep_attachments ? original.attachments : []), ...spec.attachments];
  const budget = (spec.budget || original.budget) && { tokens: original.budget?.tokens, ...spec.budget };
  const role_models = original.role_models && { ...original.role_models, ...spec.role_models };
  return { ...rest, ...spec, attachments, budget, role_models };
}
