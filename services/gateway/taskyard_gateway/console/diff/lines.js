// A file's lines, in one column or two.
import { visible } from "../lib/format.js";
import { colour, drawRuns, languageOf } from "../lib/syntax.js";
import { html } from "../lib/ui.js";

const PIECE_LINES = 30;
const SIGNS = { added: "+", removed: "−" };

/** Pairs of an old line and a new one. Those that replace a run of removed lines stand beside it. */
function paired(lines) {
  const pairs = [];
  let free = 0;
  for (const line of lines) {
    if (line.kind === "removed") pairs.push([line, null]);
    else if (line.kind === "added") (pairs[free++] ??= [null])[1] = line;
    else if (line.text.startsWith("\\") && line.kind === "hunk" && free < pairs.length) continue;
    else free = pairs.push([line, line]);
  }
  return pairs;
}

/** Rows for Virtual, which keeps their heights, so they are made once for each view. */
export function piecesOf(file, isSplit) {
  const view = isSplit ? "split" : "unified";
  if (file[view]) return file[view];
  const all = isSplit ? paired(file.lines) : file.lines;
  return (file[view] = Array.from({ length: Math.ceil(all.length / PIECE_LINES) }, (_, index) => ({
    file,
    isSplit,
    lines: all.slice(index * PIECE_LINES, (index + 1) * PIECE_LINES),
  })));
}

/** The old text and the new are coloured apart, since a string or a comment may run over several lines. */
function colourBlock(block, file) {
  block.isColoured = true;
  for (const absent of ["added", "removed"]) {
    const side = block.filter((line) => line.kind !== absent);
    const texts = side.map((line) => line.text);
    const runs = colour(texts, languageOf(file.name));
    side.forEach((line, index) => (line.runs = runs?.[index]));
  }
}

/** `review` is absent where no comment can be made. */
export function drawPiece({ file, lines, isSplit }, { hasColours, review }) {
  function text(line) {
    if (hasColours && !line.block.isColoured) colourBlock(line.block, file);
    const sign = SIGNS[line.kind];
    return html`<code data-sign=${sign}>${line.runs ? drawRuns(line.runs) : visible(line.text)}</code>`;
  }

  function number(line, side) {
    const isCommentable = review && line[side] && (side === "after" || !line.after);
    if (!isCommentable) return html`<i>${line[side]}</i>`;
    const label = `Comment on ${side === "after" ? "line" : "removed line"} ${line[side]}`;
    return html`<button aria-label=${label} title="Comment" onClick=${() => review.begin(file, line)}>
      ${line[side]}
    </button>`;
  }

  const heading = (line) => html`<div class="line hunk"><code>${visible(line.text)}</code></div>`;
  const half = (line, side) =>
    html`<div class="line half ${line?.kind ?? "absent"}">${line && [number(line, side), text(line)]}</div>`;

  function single(line) {
    if (line.kind === "hunk") return heading(line);
    return html`<div class="line ${line.kind}">
        ${number(line, "before")}${number(line, "after")}${text(line)}
      </div>
      ${review?.draw(file, line)}`;
  }

  function pair([old, now]) {
    if (old?.kind === "hunk") return heading(old);
    return html`<div class="pair">${half(old, "before")}${half(now, "after")}</div>
      ${[...new Set([old, now])].map((line) => line && review?.draw(file, line))}`;
  }

  return lines.map(isSplit ? pair : single);
}
