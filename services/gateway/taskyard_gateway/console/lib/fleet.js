// The project's counts and nodes. The shell reads them once for every view.
import { inProject } from "./api.js";
import { shortId } from "./format.js";
import { useLive } from "./live.js";
import { shared, useLayoutEffect } from "./ui.js";

export const fleet = shared({});

export function useFleet() {
  const status = useLive(inProject("status")).data;
  const nodes = useLive(inProject("nodes"), { all: "nodes", gap: 1000 }).data?.nodes;
  useLayoutEffect(() => fleet.set({ status, nodes }), [status, nodes]);
}

export const nodeName = (id) => fleet.get().nodes?.find((node) => node.id === id)?.offer.name || shortId(id);

/** Less Taskyard's own, which take no tasks from people. */
export const executorsOf = (node) =>
  node.offer.executors.filter((each) => !each.name.startsWith("taskyard/"));

export function executorNames(nodes = []) {
  return [...new Set(nodes.flatMap(executorsOf).map((each) => each.name))].sort();
}

export function nodeState(node) {
  if (!node.online) return { tone: "idle", label: "Offline" };
  if (node.mode === "NODE_MODE_CORDONED") return { tone: "warn", label: "Cordoned" };
  if (node.mode === "NODE_MODE_DRAINED") return { tone: "warn", label: "Drained" };
  if (node.fault) return { tone: "bad", label: "Faulty" };
  return { tone: "good", label: "Online" };
}
