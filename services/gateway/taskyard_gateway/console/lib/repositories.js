// The repositories that the project's nodes offer.
import { inProject, readAll } from "./api.js";
import { fleet } from "./fleet.js";
import { never, useLive } from "./live.js";

const isUrl = (location) => location.split("/")[0].includes(":");

export const useRepositories = () =>
  useLive(inProject("repositories"), { all: "repositories", on: never }).data?.repositories ?? [];

export const readRepositories = async () =>
  (await readAll(inProject("repositories"), "repositories")).repositories;

/** Those on the nodes' disks, and the remote ones that a node names in full. */
export function locations(local) {
  const patterns = fleet.get().nodes?.flatMap((node) => node.offer.repos) ?? [];
  const remote = patterns.filter((each) => isUrl(each) && !each.includes("*"));
  return [...new Set([...local.map((each) => each.path), ...remote])];
}

/** A browser has no folder, so "." is the repository that holds all others, and "app" the only one so named. */
export function lookUp(local, typed) {
  const wanted = typed.trim().replace(/^\.\/|\/$/g, "") || typed.trim().slice(0, 1);
  const holdsAll = ({ path }) => local.every((each) => `${each.path}/`.startsWith(`${path}/`));
  const found = local.filter(
    wanted === "." ? holdsAll : ({ path }) => path === wanted || (wanted && path.endsWith(`/${wanted}`)),
  );
  return found.length === 1 ? found[0] : undefined;
}

/** What a spec needs: a URL or an absolute path. */
export async function locate(typed) {
  if (typed.startsWith("/") || isUrl(typed)) return typed;
  const local = await readRepositories();
  const found = lookUp(local, typed);
  if (found) return found.path;
  const offered = locations(local).slice(0, 5).join(", ");
  throw new Error(
    `“${typed}” names no one repository. Give a git URL or a full path${offered ? `, such as ${offered}` : " on a node"}.`,
  );
}
