// The search box and filters above a list. They live in the address, and the server applies them.
import { executorNames, fleet, labelOf } from "../lib/fleet.js";
import { dateTime } from "../lib/format.js";
import { useKeys } from "../lib/keys.js";
import { go, hrefWith } from "../lib/router.js";
import { html, useLayoutEffect, useRef } from "../lib/ui.js";
import { Icon } from "../parts/icon.js";
import { PHASES, WAITING } from "./facts.js";

export const FILTERS = [
  "search",
  "phase",
  "status",
  "executor",
  "node",
  "created_by",
  "label",
  "participant",
  "created_after",
];

const TYPING_PAUSE_MS = 200;
const PHASE_OPTIONS = [
  [WAITING, "Waiting"],
  ...Object.entries(PHASES).map(([phase, { label }]) => [phase.toLowerCase(), label]),
];
// Filters that only an address can set.
const LINKED = {
  created_by: String,
  label: String,
  status: String,
  participant: (id) => `Given to ${id}`,
  created_after: (time) => `Since ${Date.parse(time) ? dateTime(time) : time}`,
};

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

export function Filters({ query, withPhase }) {
  const { nodes = [] } = fleet.use();
  return html`<div class="filters" role="search">
    <${Search} text=${query.search} />
    ${withPhase && html`<${Choice} name="phase" label="Phase" options=${PHASE_OPTIONS} value=${query.phase} />`}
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
      options=${nodes.map((node) => [node.id, labelOf(node, nodes)])}
    />
    ${Object.entries(LINKED)
      .filter(([name]) => query[name])
      .map(
        ([name, shown]) =>
          html`<button
            class="set"
            aria-label="Remove the filter ${shown(query[name])}"
            onClick=${() => setFilter(name, "")}
          >
            <span>${shown(query[name])}</span><${Icon} name="close" />
          </button>`,
      )}
  </div>`;
}
