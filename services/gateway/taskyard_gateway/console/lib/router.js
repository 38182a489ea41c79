// The address is /panel/PROJECT/VIEW[/ITEM]?PARAMETERS, and it holds all that says what is on the screen.
import { shared } from "./ui.js";

function read() {
  const [project = "", view = "", item = ""] = location.pathname.split("/").slice(2);
  return {
    project,
    view: view || "tasks",
    item,
    query: Object.fromEntries(new URLSearchParams(location.search)),
  };
}

export const route = shared(read());

export function withQuery(path, query) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  const text = String(new URLSearchParams(pairs.filter(([, value]) => value)));
  return text ? `${path}?${text}` : path;
}

export const hrefTo = (view, query = {}, project = route.get().project) =>
  withQuery(`/panel/${project}/${view}`, query);

/** The current address with some parameters changed. An empty one is left out. */
export const hrefWith = (changes) => withQuery(location.pathname, { ...route.get().query, ...changes });

export const taskHref = (id) => hrefWith({ task: id, tab: "" });

export function go(href, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", href);
  route.set(read());
}

addEventListener("popstate", () => route.set(read()));
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='/panel/']");
  if (!link || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.href);
});
