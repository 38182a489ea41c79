// What the buttons in a piece of advice do.
import { inProject, read, readAll } from "../lib/api.js";
import { change } from "../lib/live.js";
import { route } from "../lib/router.js";
import { ask } from "../parts/dialog.js";
import { attempt } from "../parts/toasts.js";
import { actionsOn } from "./actions.js";

export const actOn = (id, name, hints) =>
  attempt(async () => {
    const task = await read(inProject(`tasks/${id}`));
    const action = actionsOn([task]).find((each) => each.name === name);
    if (!action) throw new Error(`${name} no longer applies to task ${id}.`);
    await action.run([task], undefined, hints);
  });

export const resumeAccount = (name) =>
  attempt(
    () => change("PATCH", `/api/accounts/${encodeURIComponent(name)}`, { resume: true }),
    `Resumed ${name}`,
  );

export const resumeNode = (id) =>
  attempt(() => change("POST", `/api/nodes/${id}/mode`, { mode: "NODE_MODE_ACTIVE" }), "Resumed the node");

const limit = (name, label, initial, step) => ({
  name,
  label,
  initial,
  step,
  type: "number",
  min: 0,
  required: true,
});

export const editLimits = () =>
  attempt(async () => {
    const { projects } = await readAll("/api/projects", "projects");
    const { name, settings = {} } = projects.find((each) => each.name === route.get().project);
    ask({
      title: `Limits of ${name}`,
      about: "Zero means no limit.",
      fields: [
        limit("max_running", "Running tasks", settings.max_running ?? 0),
        limit("cost_usd", "US dollars a day", settings.daily_budget?.cost_usd ?? 0, "any"),
        limit("tokens", "Tokens a day", settings.daily_budget?.tokens ?? 0),
      ],
      verb: "Save",
      submit: ({ max_running, ...daily_budget }) =>
        change("PATCH", `/api/projects/${name}`, { settings: { max_running, daily_budget } }),
    });
  });
