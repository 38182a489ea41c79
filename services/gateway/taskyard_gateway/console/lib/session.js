// Signing in and out, and what the signed-in token may do.
import { read, send, session } from "./api.js";
import { forgetDrafts } from "./drafts.js";
import { go, route } from "./router.js";

const RETRY_MS = 2000;

export async function signIn(proof) {
  session.set({ identity: await send("POST", "/api/session", proof) });
}

export async function signOut() {
  await send("DELETE", "/api/session");
  forgetDrafts();
  session.set({ problem: "" });
}

export async function readIdentity() {
  const before = session.get();
  const identity = await read("/api/session");
  if (session.get() === before) session.set({ identity }); // Unless a sign-out came in between.
}

/** Uses the code of a sign-in link, or else the cookie. A link that was used before still opens a session's page. */
export async function resumeSession() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  let problem = "";
  if (code) {
    go(location.pathname + location.search, { replace: true });
    try {
      return await signIn({ code });
    } catch (error) {
      problem = error.message;
    }
  }
  try {
    await readIdentity();
  } catch (error) {
    session.set({ problem: error.status === 401 ? problem : error.message });
    if (error.outage) setTimeout(resumeSession, RETRY_MS);
  }
}

addEventListener("hashchange", resumeSession);

export const identity = () => session.get()?.identity;

/** Takes "write", "approve" or "admin". */
export function may(permission) {
  const access = identity()?.projects.find((each) => each.project === route.get().project);
  return access?.permissions.includes(`PERMISSION_${permission.toUpperCase()}`) ?? false;
}
