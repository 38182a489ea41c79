// Comments on lines. They are drafts until they go to the agent together, as one follow-up.
import { inProject } from "../lib/api.js";
import { plural, shortId, visible } from "../lib/format.js";
import { change } from "../lib/live.js";
import { go, taskHref } from "../lib/router.js";
import { html, useLayoutEffect, useMemo, useRedraw, useRef } from "../lib/ui.js";
import { ask } from "../parts/dialog.js";
import { IconButton } from "../parts/icon.js";
import { toast } from "../parts/toasts.js";

const MOST_QUOTED = 300;

const keyOf = (file, { before, after }) => JSON.stringify([file.name, after || -before]);
const placeOf = ({ name, before, after }) =>
  after ? `${name}, line ${after}` : `${name}, removed line (${before} before the change)`;

function followUpText(comments, commit, remark) {
  const each = (comment) => `${placeOf(comment)}:\n> ${comment.quote}\n\n${comment.text.trim()}`;
  const opening = `Address ${plural(comments.length, "review comment")} on commit ${shortId(commit)}.`;
  return [opening, remark.trim(), ...comments.map(each)].filter(Boolean).join("\n\n");
}

function Comment({ comment, save, remove }) {
  const input = useRef();
  useLayoutEffect(() => {
    if (comment.wantsFocus) input.current.focus({ preventScroll: true });
    delete comment.wantsFocus;
  });
  function onInput({ target }) {
    comment.text = target.value;
    save();
  }
  return html`<div class="comment">
    <textarea
      ref=${input}
      rows="2"
      aria-label="Your comment on ${visible(placeOf(comment))}"
      placeholder="What should change here?"
      value=${comment.text}
      onInput=${onInput}
      onKeyDown=${(event) => {
        if (event.key !== "Escape") return;
        event.stopPropagation();
        comment.text.trim() ? input.current.blur() : remove();
      }}
    />
    <${IconButton} name="close" label="Delete the comment" onClick=${remove} />
  </div>`;
}

export function useReview(task) {
  const stored = `draft/comments/${task.id}/${task.result.commit_sha}`;
  const draft = useMemo(() => JSON.parse(sessionStorage.getItem(stored)) ?? {}, [stored]);
  const redraw = useRedraw();
  const written = Object.values(draft).filter((each) => each.text.trim());

  function save() {
    sessionStorage.setItem(
      stored,
      JSON.stringify(draft, (name, value) => (name === "wantsFocus" ? undefined : value)),
    );
    redraw();
  }

  function forget(keys) {
    for (const key of keys) delete draft[key];
    save();
  }

  function begin(file, line) {
    const { before, after, text } = line;
    const fresh = { name: file.name, before, after, quote: text.slice(0, MOST_QUOTED), text: "" };
    (draft[keyOf(file, line)] ??= fresh).wantsFocus = true;
    redraw();
  }

  function draw(file, line) {
    const key = keyOf(file, line);
    return (
      draft[key] && html`<${Comment} comment=${draft[key]} save=${save} remove=${() => forget([key])} />`
    );
  }

  function send() {
    const ordered = written.toSorted(
      (a, b) => a.name.localeCompare(b.name) || (a.after || a.before) - (b.after || b.before),
    );
    ask({
      title: `Send ${plural(ordered.length, "comment")} to the agent`,
      about: "They become one follow-up, which goes on from this work and its conversation.",
      shown: html`<div class="requests sections wide" tabindex="0" role="region" aria-label="Your comments">
        ${ordered.map(
          (each) =>
            html`<section>
              <h3>${visible(placeOf(each))}</h3>
              <div class="text">${each.text}</div>
            </section>`,
        )}
      </div>`,
      fields: [{ name: "remark", label: "Anything else (optional)", type: "textarea", autofocus: true }],
      verb: "Send",
      async submit({ remark }) {
        const text = followUpText(ordered, task.result.commit_sha, remark);
        const amended = await change("POST", inProject(`tasks/${task.id}/amend`), { text });
        forget(Object.keys(draft));
        const newest = amended.newest_follow_up;
        toast(newest ? `Sent to the newest follow-up, ${shortId(newest)}` : "Started a follow-up task");
        go(taskHref(amended.task.id));
      },
    });
  }

  return { begin, draw, send, count: written.length };
}
