// The public REST API. The session's cookie goes with each request.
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
    response = await fetch(url, options);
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

export async function send(method, url, body = {}) {
  const headers = { "content-type": "application/json" };
  return (
    await request(url, method === "DELETE" ? { method } : { method, headers, body: JSON.stringify(body) })
  ).json();
}
