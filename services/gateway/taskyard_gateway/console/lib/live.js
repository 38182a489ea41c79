// Keeps what is on screen current. An event only marks a query as stale, and the query is then read again
// whole. So a flood of events costs a few reads a second, and a gap in them loses nothing.
import { inProject, read, readAll, send } from "./api.js";
import { follow } from "./stream.js";
import { shared, useEffect, useLayoutEffect, useRef, useState } from "./ui.js";

// Nodes, blockers and usage change without an event.
const POLL_MS = 5000;
const GAP_MS = 400;
// A slow query rests for this many times as long as it took, so that open consoles cannot swamp the server.
const REST_FACTOR = 4;
// After this many events in this time, the page stops listening for as long, and then takes all as stale.
const FLOOD_EVENTS = 100;
const FLOOD_MS = 800;

const queries = new Set();

export const streaming = shared(true);

export function refreshAll() {
  for (const query of queries) query.refresh();
}

/** Sends a change, and shows its effect without waiting for an event. */
export const change = (...request) => send(...request).finally(refreshAll);

export function useEvents(project) {
  useEffect(() => {
    const url = inProject("events");
    let stop, timer, resting;
    let [heard, countedFrom] = [0, 0];
    const handlers = {
      message(event) {
        for (const query of queries) query.hear(event);
        if (performance.now() - countedFrom > FLOOD_MS) [heard, countedFrom] = [0, performance.now()];
        if (++heard < FLOOD_EVENTS) return;
        stop();
        resting = true;
        timer = setTimeout(listen, FLOOD_MS);
      },
      open() {
        streaming.set(true);
        if (resting) for (const query of queries) query.missedEvents();
        else refreshAll();
        resting = false;
      },
      lost() {
        if (streaming.get()) refreshAll(); // Finds out whether the session has ended.
        streaming.set(false);
        resting = false;
      },
    };
    const listen = () => (stop = follow(() => url, handlers));
    listen();
    return () => {
      stop();
      clearTimeout(timer);
    };
  }, [project]);
}

class Query {
  restedAt = 0;
  dueAt = Infinity;

  constructor(load, show, { on = () => true, gap = GAP_MS, poll = POLL_MS }) {
    Object.assign(this, { load, show, on, gap, poll });
    queries.add(this);
    this.run();
  }

  hear(event) {
    if (this.on(event)) this.runAt(this.restedAt);
  }

  missedEvents() {
    if (this.on !== never || this.dueAt === Infinity) this.runAt(this.restedAt);
  }

  refresh() {
    this.runAt(0);
  }

  runAt(time) {
    if (this.running) this.stale = true;
    if (this.running || time >= this.dueAt) return;
    clearTimeout(this.timer);
    this.dueAt = time;
    this.timer = setTimeout(() => this.run(), time - performance.now());
  }

  async run() {
    this.dueAt = Infinity;
    if (document.hidden && this.restedAt) return;
    const began = performance.now();
    [this.running, this.stale] = [true, false];
    const outcome = await this.load().then(
      (data) => ({ data }),
      (error) => ({ error }),
    );
    this.running = false;
    if (!queries.has(this)) return;
    this.show(outcome);
    const now = performance.now();
    this.restedAt = now + Math.max(this.gap, outcome.error ? 0 : REST_FACTOR * (now - began));
    const poll = typeof this.poll === "function" ? this.poll(outcome.data) : this.poll;
    this.runAt(
      this.stale ? this.restedAt : Math.max(this.restedAt, now + (outcome.error?.outage ? POLL_MS : poll)),
    );
  }

  stop() {
    queries.delete(this);
    clearTimeout(this.timer);
  }
}

export const never = () => false;

/**
 * Gives {data, error} for a URL, or for nothing if it is empty. The last data outlives an outage. Options:
 * on(event) says which events matter, `gap` and `poll` are the least and most time between reads, `all` names
 * a list to read every page of, and `load` replaces the read.
 */
export function useLive(url, options = {}) {
  const [state, setState] = useState({});
  const latest = useRef();
  latest.current = options;
  useLayoutEffect(() => {
    if (!url) return;
    const load = () => latest.current.load?.() ?? (options.all ? readAll(url, options.all) : read(url));
    const show = ({ data, error }) =>
      setState((old) => (error?.outage && old.url === url && old.data ? old : { url, data, error }));
    const query = new Query(load, show, options);
    return () => query.stop();
  }, [url]);
  return state.url === url ? state : {};
}
