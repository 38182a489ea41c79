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

const RECONNECT_MS = 1000;

const gatewayAnswers = () =>
  fetch("/healthz", { cache: "no-store" }).then(
    (response) => response.ok,
    () => false,
  );

async function untilGatewayAnswers() {
  while (!(await gatewayAnswers())) await new Promise((wake) => setTimeout(wake, RECONNECT_MS));
}

/** Takes a function that calls import(). A browser never tries a failed import again, so none is begun offline. */
export async function loadModule(load) {
  if (!navigator.onLine) await untilGatewayAnswers();
  try {
    return await load();
  } catch (error) {
    if (await gatewayAnswers()) throw error;
    await untilGatewayAnswers();
    location.reload(); // The address and the drafts hold all that is on the screen.
    return new Promise(() => {});
  }
}

/** A component whose module is fetched when it is first drawn, so that the first list does not wait for it. */
export function lazy(load, name) {
  const loaded = shared(null);
  return (props) => {
    const Component = loaded.use();
    useLayoutEffect(() => {
      if (Component) return;
      const missing = () =>
        html`<p class="notice bad" role="alert">
          This view did not load. <button class="inline" onClick=${() => location.reload()}>Reload</button>
        </p>`;
      loadModule(load).then(
        (module) => loaded.set(module[name]),
        () => loaded.set(missing),
      );
    }, []);
    return Component && html`<${Component} ...${props} />`;
  };
}
