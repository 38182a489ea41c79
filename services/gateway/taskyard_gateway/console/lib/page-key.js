// A browser sends a cookie to every port of its host. So a session also needs this key, which only this origin has.
const NAME = "page key";

function pageKey() {
  if (!localStorage.getItem(NAME)) localStorage.setItem(NAME, crypto.getRandomValues(new Uint32Array(6)).join("-"));
  return localStorage.getItem(NAME);
}

export const keyHeader = () => ({ "taskyard-page-key": pageKey() });

/** For links and streams, which cannot have a header. */
export const withKey = (url) => `${url}${url.includes("?") ? "&" : "?"}page_key=${pageKey()}`;
