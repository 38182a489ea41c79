// Preact with tagged templates. An interpolated value is always text or a property, never markup.
import htm from "../vendor/htm.module.js";

export const { render } = self.preact;
export const { useEffect, useErrorBoundary, useId, useLayoutEffect, useMemo, useReducer, useRef, useState } =
  self.preactHooks;
export const html = htm.bind(self.preact.h);

export const useRedraw = () => useReducer((count) => count + 1, 0)[1];

/** A value outside any component. A component that calls use() is drawn again when it changes. */
export function shared(value) {
  const watchers = new Set();
  return {
    get: () => value,
    set(next) {
      if (next === value) return;
      value = next;
      for (const watcher of watchers) watcher();
    },
    use() {
      const redraw = useRedraw();
      const drawn = value;
      useLayoutEffect(() => {
        watchers.add(redraw);
        if (drawn !== value) redraw();
        return () => watchers.delete(redraw);
      }, []);
      return value;
    },
  };
}

/** A component whose module is fetched when it is first drawn, so that the first list does not wait for it. */
export function lazy(load, name) {
  const loaded = shared(null);
  return (props) => {
    const Component = loaded.use();
    useLayoutEffect(() => {
      if (Component) return;
      const missing = () =>
        html`<p class="notice bad" role="alert">This view did not load. Reload the page.</p>`;
      load().then(
        (module) => loaded.set(module[name]),
        () => loaded.set(missing),
      );
    }, []);
    return Component && html`<${Component} ...${props} />`;
  };
}
