// The search box and filters above a list. They live in the address, and the server applies them.
import { executorNames, fleet } from "../lib/fleet.js";
import { useKeys } from "../lib/keys.js";
import { go, hrefWith } from "../lib/router.js";
import { html, useLayoutEffect, useRef } from "../lib/ui.js";
import { Icon } from "../parts/icon.js";

export const FILTERS = ["search", "status", "executor", "node", "label"];

const TYPING_PAUSE_MS = 200;
const STATUSES = [
  ["pending", "Waiting"],
  ["processing", "Running"],
  ["completed", "Completed"],
  ["failed", "Failed"],
  ["cancelled", "Cancelled"],
];

const setFilter = (name, value, options) => go(hrefWith({ [name]: value, pages: "" }), options);

function Search({ text = "" }) {
  const input = useRef();
  const timer = useRef();
  useKeys({ "/": () => input.current.select() });
  useLayoutEffect(() => () => clearTimeout(timer.current), []);
  useLayoutEffect(() => {
    if (document.activeElement !== input.current) input.current.value = text;
  }, [text]);
  function onInput() {
    clearTimeout(timer.current);
    timer.current = setTimeout(
      () => setFilter("search", input.current.value.trim(), { replace: true }),
      TYPING_PAUSE_MS,
    );
  }
  return html`<label class="search">
    <${Icon} name="search" />
    <input
      ref=${input}
      type="search"
      aria-label="Search"
      placeholder="Search prompts and ids"
      maxlength="200"
      onInput=${onInput}
    />
  </label>`;
}

function Choice({ name, label, options, value = "" }) {
  const known = !value || options.some(([each]) => each === value);
  return html`<select
    class=${value && "set"}
    aria-label=${label}
    value=${value}
    onChange=${(event) => setFilter(name, event.target.value)}
  >
    <option value="">${label}</option>
    ${[...options, ...(known ? [] : [[value, value]])].map(([each, text]) => html`<option value=${each}>${text}</option>`)}
  </select>`;
}

export function Filters({ query, withStatus }) {
  const { nodes = [] } = fleet.use();
  return html`<div class="filters" role="search">
    <${Search} text=${query.search} />
    ${withStatus && html`<${Choice} name="status" label="Status" options=${STATUSES} value=${query.status} />`}
    <${Choice}
      name="executor"
      label="Executor"
      value=${query.executor}
      options=${executorNames(nodes).map((name) => [name, name])}
    />
    <${Choice}
      name="node"
      label="Node"
      value=${query.node}
      options=${nodes.map((node) => [node.id, node.offer.name || node.id])}
    />
    ${
      query.label &&
      html`<button
        class="set"
        aria-label="Remove the filter ${query.label}"
        onClick=${() => setFilter("label", "")}
      >
        <span>${query.label}</span><${Icon} name="close" />
      </button>`
    }
  </div>`;
}
