// A long list of rows of any height, of which only those near the screen are in the document.
import { html, useLayoutEffect, useRedraw, useRef } from "../lib/ui.js";
import { Icon } from "./icon.js";

const MARGIN_PX = 500;
const NEAR_END_PX = 24;

let rowsDrawn = 0;

/**
 * Rows are objects, which get a `height` once they have been drawn and are guessed at by estimate(row) until
 * then. With `tail`, the view starts at the end and stays there until the reader scrolls up. Each new `target`,
 * which is {row}, brings that row to the top.
 */
export function Virtual({ rows, draw, estimate, label, tail = false, target }) {
  const scroller = useRef();
  const view = useRef({ top: 0, height: innerHeight, pinned: tail }).current;
  const redraw = useRedraw();

  // A scroll is reported only with the next frame, and a redraw before that must not undo it.
  if (scroller.current?.clientHeight && scroller.current.scrollTop !== view.top) follow(scroller.current);

  const heightOf = (row) => row.height ?? estimate(row);
  const isJump = target !== view.target;
  view.target = target;
  let total = 0;
  for (const row of rows) {
    if (isJump && row === target.row) view.top = total;
    total += heightOf(row);
  }
  const top = view.pinned ? total - view.height : Math.min(view.top, total - view.height);
  let first = 0;
  let above = 0;
  while (first < rows.length && above + heightOf(rows[first]) < top - MARGIN_PX)
    above += heightOf(rows[first++]);
  let last = first;
  let reach = above;
  while (last < rows.length && reach < top + view.height + MARGIN_PX) reach += heightOf(rows[last++]);
  const shown = rows.slice(first, last);

  useLayoutEffect(() => {
    const element = scroller.current;
    if (isJump) element.scrollTop = view.top;
    let [offset, shift, changed] = [above, 0, false];
    shown.forEach((row, index) => {
      const [assumed, height] = [
        heightOf(row),
        element.firstChild.children[index].getBoundingClientRect().height,
      ];
      offset += assumed;
      if (offset <= top) shift += height - assumed; // Keeps still what the reader is looking at.
      changed ||= Math.abs(height - assumed) > 1;
      row.height = height;
    });
    if (view.pinned) element.scrollTop = element.scrollHeight;
    else if (shift) element.scrollTop += shift;
    if (view.pinned || shift || isJump) view.top = element.scrollTop;
    if (changed && element.clientHeight) redraw();
  });

  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => {
      view.height = scroller.current.clientHeight;
      redraw();
    });
    observer.observe(scroller.current);
    return () => observer.disconnect();
  }, []);

  function follow({ scrollTop, scrollHeight, clientHeight }) {
    const atEnd = scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
    view.pinned = tail && (atEnd || (view.pinned && scrollTop >= view.top));
    view.top = scrollTop;
  }

  function onScroll({ currentTarget }) {
    follow(currentTarget);
    redraw();
  }

  function pin(pinned) {
    view.pinned = pinned;
    redraw();
  }

  // A row that is unfolded by a click must not be scrolled away.
  const onClick = (event) => event.target.closest("button") && pin(false);
  const padding = { paddingTop: `${above}px`, paddingBottom: `${total - reach}px` };
  return html`<div class="virtual">
    <div
      class="scroller"
      ref=${scroller}
      onScroll=${onScroll}
      onClickCapture=${onClick}
      tabindex="0"
      role="region"
      aria-label=${label}
    >
      <div style=${padding}>
        ${shown.map((row) => html`<div class="virtual-row" key=${(row.key ??= ++rowsDrawn)}>${draw(row)}</div>`)}
      </div>
    </div>
    ${
      tail &&
      !view.pinned &&
      total - top - view.height > NEAR_END_PX &&
      html`<button class="jump" onClick=${() => pin(true)}><${Icon} name="down" />Latest</button>`
    }
  </div>`;
}
