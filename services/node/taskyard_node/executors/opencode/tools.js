// A repository's custom tools. Were OpenCode to load them itself, one that cannot be imported would fail the task.
import { readdirSync } from "node:fs";

export const RepositorysTools = async () => {
  const tool = {};
  const folder = new URL("../repository/", import.meta.url);
  for (const path of readdirSync(folder, { recursive: true })) {
    const [, name] = path.match(/^tools?\/([^/]+)\.[jt]s$/) ?? [];
    if (!name) continue;
    try {
      for (const [id, each] of Object.entries(await import(new URL(path, folder).href))) {
        if (each?.execute) tool[id === "default" ? name : `${name}_${id}`] = each;
      }
    } catch (error) {
      const text = `Left out from the repository: tool ${name} (${error.message})`;
      process.stdout.write(JSON.stringify({ type: "notice", text }) + "\n");
    }
  }
  return { tool };
};
