// The public REST API. The session's cookie goes with each request.
import { keyHeader } from "./page-key.js";
import { route, withQuery } from "./router.js";
import { shared } from "./ui.js";

const READ_TIMEOUT_MS = 15_000;

/** Null until it is known, then {identity} or, when signed out, {problem}. */
export const session = shared(null);
export const reachable = shared(true);

class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
    this.outage = [0, 502, 503, 504].includes(status);
  }
}

/** The address of a route in the project on screen. */
export const inProject = (path, query = {}) =>
  withQuery(`/api/${path}`, { project: route.get().project, ...query });

export async function request(url, options) {
  let response;
  try {
    response = await fetch(url, { ...options, headers: { ...options?.headers, ...keyHeader() } });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    reachable.set(false);
    throw new ApiError(0, "The gateway did not answer. Check that it is running.");
  }
  if (response.ok) {
    reachable.set(true);
    return response;
  }
  const body = await response.json().catch(() => null);
  const error = new ApiError(
    response.status,
    body?.error?.message ?? `The gateway answered ${response.status}.`,
  );
  error.reason = body?.error?.reason;
  reachable.set(!error.outage);
  if (error.status === 401 && session.get()?.identity) session.set({ problem: error.message });
  throw error;
}

export async function read(url) {
  return (await request(url, { signal: AbortSignal.timeout(READ_TIMEOUT_MS) })).json();
}

/** Every page of a list, joined under the list's field. */
export async function readAll(url, field) {
  const all = await read(url);
  for (let page = all; page.next_page_token;) {
    const next = new URL(url, location);
    next.searchParams.set("page_token", page.next_page_token);
    page = await read(next);
    all[field].push(...page[field]);
  }
  return all;
}

const inFlight = new Map();

/**
 * Sends a change once. The same one joins it while it is under way, and after a lost answer gets that answer.
 * `seen` tells apart changes that look alike, such as the retries of a task's first and second run.
 */
export function send(method, url, body = {}, seen = "") {
  const [target, text] = [`${method} ${url} ${seen}`, JSON.stringify(body)];
  if (!inFlight.has(target + text)) {
    const sending = sendWithKey(method, url, text, `unanswered ${target}`);
    inFlight.set(
      target + text,
      sending.finally(() => inFlight.delete(target + text)),
    );
  }
  return inFlight.get(target + text);
}

/** The key stays in storage until the change succeeds. The gateway applies it only to an equal body. */
async function sendWithKey(method, url, body, slot) {
  const key = sessionStorage.getItem(slot) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  const headers = { "content-type": "application/json", "idempotency-key": key };
  sessionStorage.setItem(slot, key);
  const answer = await (
    await request(url, { method, headers, body: method === "DELETE" ? null : body })
  ).json();
  sessionStorage.removeItem(slot);
  return answer;
}
