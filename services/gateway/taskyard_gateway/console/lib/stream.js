import { withKey } from "./page-key.js";

const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 5000;

/**
 * Follows server-sent events until "end" or until the returned function is called. url(lastId) says where
 * to resume. A hidden tab lets go of its streams: a browser has six connections to a host for all its tabs.
 */
export function follow(url, { message, open, lost, end }) {
  let source, timer, lastId;
  let pause = FIRST_PAUSE_MS;

  function disconnect() {
    source?.close();
    clearTimeout(timer);
  }

  function connect() {
    disconnect();
    if (document.hidden) return;
    source = new EventSource(withKey(url(lastId)));
    source.onopen = () => {
      pause = FIRST_PAUSE_MS;
      open?.();
    };
    source.onmessage = (event) => {
      lastId = event.lastEventId;
      message(JSON.parse(event.data));
    };
    source.onerror = () => {
      // EventSource gives up for good on an error status, so the retries are made here.
      disconnect();
      lost?.();
      timer = setTimeout(connect, pause);
      pause = Math.min(2 * pause, LONGEST_PAUSE_MS);
    };
    source.addEventListener("end", () => {
      stop();
      end?.();
    });
  }

  function stop() {
    disconnect();
    document.removeEventListener("visibilitychange", connect);
    removeEventListener("online", connect);
  }

  document.addEventListener("visibilitychange", connect);
  addEventListener("online", connect);
  connect();
  return stop;
}
