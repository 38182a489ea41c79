import { useLayoutEffect, useRef } from "./ui.js";

const CHORD_MS = 1500;
const TYPING = "textarea, select, input:not([type=checkbox])";

const keymaps = new Set();
let chordAt = -Infinity;

export const shortcutsOn = () => localStorage.getItem("shortcuts") !== "off";

/** Binds keys, such as "j" or the chord "g o", while the component is on screen. */
export function useKeys(bindings) {
  const keymap = useRef();
  keymap.current = bindings;
  useLayoutEffect(() => {
    keymaps.add(keymap);
    return () => keymaps.delete(keymap);
  }, []);
}

addEventListener("keydown", (event) => {
  if (event.metaKey || event.ctrlKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target.matches(TYPING)) return event.key === "Escape" && event.target.blur();
  if (!shortcutsOn()) return;
  const keys = event.timeStamp - chordAt < CHORD_MS ? `g ${event.key}` : event.key;
  chordAt = keys === "g" ? event.timeStamp : -Infinity;
  const action = [...keymaps].findLast((keymap) => keymap.current[keys])?.current[keys];
  if (!action) return;
  event.preventDefault();
  action();
});
