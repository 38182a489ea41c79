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

/** Only a generated id is cut. One that a person chose may differ from the next in its last letter. */
export const shortNode = (id) => (/^[0-9a-f-]{32,36}$/.test(id) ? shortId(id) : id);

const namesakes = new WeakMap();

/** With its id, if another of the nodes has the same name. */
export function labelOf({ id, offer: { name } }, nodes) {
  if (!namesakes.has(nodes))
    namesakes.set(
      nodes,
      Map.groupBy(nodes, (node) => node.offer.name),
    );
  if (!name) return shortNode(id);
  return namesakes.get(nodes).get(name).length > 1 ? `${name} (${shortNode(id)})` : name;
}

export function nodeName(id) {
  const { nodes } = fleet.get();
  const node = nodes?.find((each) => each.id === id);
  return node ? labelOf(node, nodes) : shortNode(id);
}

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
