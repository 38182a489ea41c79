// What was filled into a form and not sent. It outlives other views and a reload, until its owner signs out.
import { session } from "./api.js";
import { route } from "./router.js";

// Storage cannot hold files, so these do not outlive a reload.
const files = new Map();

function keyOf(name) {
  const { principal, id } = session.get().identity.token;
  return `draft ${principal || id} ${route.get().project} ${name}`;
}

const fieldsOf = (form) => [...form.elements].filter((field) => field.name);

export function saveDraft(name, form) {
  const values = {};
  for (const field of fieldsOf(form)) {
    if (field.type === "file") files.set(`${keyOf(name)} ${field.name}`, [...field.files]);
    else values[field.name] = field.type === "checkbox" ? field.checked : field.value;
  }
  sessionStorage.setItem(keyOf(name), JSON.stringify(values));
}

export function restoreDraft(name, form) {
  const values = JSON.parse(sessionStorage.getItem(keyOf(name))) ?? {};
  for (const field of fieldsOf(form).filter((each) => each.type === "file")) {
    const chosen = new DataTransfer();
    for (const file of files.get(`${keyOf(name)} ${field.name}`) ?? []) chosen.items.add(file);
    field.files = chosen.files;
  }
  fill(form, values);
}

export function dropDraft(name, form) {
  sessionStorage.removeItem(keyOf(name));
  for (const field of fieldsOf(form)) files.delete(`${keyOf(name)} ${field.name}`);
}

/** Sets fields by their names, and unfolds those that get a value. */
export function fill(form, values) {
  for (const field of fieldsOf(form).filter((each) => each.name in values)) {
    const value = values[field.name];
    field[field.type === "checkbox" ? "checked" : "value"] = value;
    field.dispatchEvent(new Event("input"));
    if (value) field.closest("details")?.setAttribute("open", "");
  }
}

const lastKey = (name) => `${route.get().project}/${name}`;

/** The values that the next new form starts with. */
export const lastUsed = (name) => localStorage.getItem(lastKey(name)) ?? "";

export function remember(values) {
  for (const name of ["executor", "repo", "verify"].filter((each) => each in values))
    localStorage.setItem(lastKey(name), values[name]);
}

export function forgetDrafts() {
  files.clear();
  sessionStorage.clear();
  for (const key of Object.keys(localStorage)) if (key.includes("/")) localStorage.removeItem(key);
}
