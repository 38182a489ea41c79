import { dropDraft, fill, restoreDraft, saveDraft } from "../lib/drafts.js";
import { html, useId, useLayoutEffect, useRef, useState } from "../lib/ui.js";
import { Advice } from "./advice.js";

// The second click of a double-click would repeat the act, or hit whatever has taken the button's place.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button:not([aria-expanded], [aria-pressed])")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

/** `type` is an input's, or "textarea" or "select". `options` are [value, label]; `suggest` are values. */
export function Field({ label, hint, type = "text", options, suggest, initial, wide, ...props }) {
  const id = useId();
  const own = { id, "aria-describedby": hint && `${id}-hint`, ...props };
  const note = hint && html`<small id="${id}-hint">${hint}</small>`;
  if (type === "checkbox") {
    return html`<div class="field check wide">
      <input type="checkbox" defaultChecked=${initial} ...${own} /><label for=${id}>${label}</label>${note}
    </div>`;
  }
  let control;
  if (type === "select") {
    control = html`<select ...${own}>
      ${options.map(([value, name]) => html`<option value=${value} defaultSelected=${value === initial}>${name}</option>`)}
    </select>`;
  } else if (type === "textarea") {
    control = html`<textarea rows="3" defaultValue=${initial} ...${own} />`;
  } else {
    control = html`<input
        type=${type}
        defaultValue=${initial}
        autocomplete="off"
        autocapitalize="off"
        list=${suggest && `${id}-list`}
        ...${own}
      />
      ${suggest && html`<datalist id="${id}-list">${suggest.map((value) => html`<option value=${value} />`)}</datalist>`}`;
  }
  return html`<div class="field ${wide || type === "textarea" ? "wide" : ""}">
    <label for=${id}>${label}</label>${control}${note}
  </div>`;
}

/**
 * Calls submit(values, formData, form). A refusal is shown in the form, which keeps what was typed.
 * `values` fills in fields by their names. With a name in `draft`, what was typed outlives the form.
 */
export function Form({ submit, verb, danger, cancel, values, draft, children, ...props }) {
  const [{ busy, problem }, setState] = useState({});
  const element = useRef();
  useLayoutEffect(() => {
    if (values) fill(element.current, values);
    if (draft) restoreDraft(draft, element.current);
  }, []);
  const onInput = () => draft && saveDraft(draft, element.current);

  async function onSubmit(event) {
    event.preventDefault();
    if (busy) return;
    const form = event.currentTarget;
    const data = new FormData(form);
    setState({ busy: true });
    try {
      await submit(Object.fromEntries(data), data, form);
      if (draft) dropDraft(draft, form);
      setState({});
    } catch (error) {
      setState({ problem: error.message });
    }
  }

  function onKeyDown(event) {
    if (event.key === "Enter" && (event.metaKey || event.ctrlKey)) event.currentTarget.requestSubmit();
  }

  return html`<form
    class="form"
    ref=${element}
    onInput=${onInput}
    onSubmit=${onSubmit}
    onKeyDown=${onKeyDown}
    ...${props}
  >
    ${children} ${problem && html`<p class="notice bad wide" role="alert"><${Advice} text=${problem} /></p>`}
    <div class="buttons wide">
      ${cancel && html`<button type="button" onClick=${cancel}>Back</button>`}
      <button class=${danger ? "danger" : "primary"} aria-disabled=${busy}>${verb}</button>
    </div>
  </form>`;
}
