// One patch: its files as a tree, and their lines.
import { inProject, request } from "../lib/api.js";
import { bytes, plural, shortId, visible } from "../lib/format.js";
import { never, useLive } from "../lib/live.js";
import { withKey } from "../lib/page-key.js";
import { useSyntax } from "../lib/syntax.js";
import { html, shared, useLayoutEffect, useMemo, useRef, useState } from "../lib/ui.js";
import { Pending } from "../parts/bits.js";
import { Icon, IconButton } from "../parts/icon.js";
import { Virtual } from "../parts/virtual.js";
import { useReview } from "./comments.js";
import { drawPiece, piecesOf } from "./lines.js";
import { parsePatch } from "./patch.js";
import { Counts, FileTree } from "./tree.js";

const MOST_BYTES = 16_000_000;
// The least widths for two columns, and for the tree beside the lines.
const SPLIT_PX = 560;
const TREE_PX = 860;

const prefersSplit = shared(localStorage.getItem("diff") === "split");
const estimate = (row) => (row.file ? 18 * row.lines.length : 34);

function toggleSplit() {
  prefersSplit.set(!prefersSplit.get());
  localStorage.setItem("diff", prefersSplit.get() ? "split" : "unified");
}

async function readPatch(url) {
  const response = await request(url);
  const size = Number(response.headers.get("content-length"));
  if (size <= MOST_BYTES) return parsePatch(await response.text());
  response.body.cancel();
  throw new Error(
    `This patch is ${bytes(size)}, and the console shows up to ${bytes(MOST_BYTES)}. Download it.`,
  );
}

function useWidth(element) {
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(entry.contentRect.width));
    observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  return width;
}

/** The path wraps where it is long, so that no width hides the file's name. */
function FileHeading({ file, toggle }) {
  const cut = file.name.lastIndexOf("/") + 1;
  return html`<button class="fold file" aria-expanded=${file.open} onClick=${toggle}>
    <${Icon} name="chevron" />
    <code
      ><span class="idle">${visible(file.name.slice(0, cut))}</span>${visible(file.name.slice(cut))}
      ${file.change && html`${" "}<small>${file.change}${file.source && ` from ${visible(file.source)}`}</small>`}</code
    >
    <small><${Counts} ...${file} /></small>
  </button>`;
}

export function Patch({ id, task, mayComment }) {
  const url = inProject(`artifacts/${id}`);
  const { data: files, error } = useLive(url, { load: async () => files ?? readPatch(url), on: never });
  const strip = useRef();
  const width = useWidth(strip);
  const [hasRoom, isSplit] = [width >= TREE_PX, prefersSplit.use() && width >= SPLIT_PX];
  const [wantsTree, setWantsTree] = useState();
  const hasTree = wantsTree ?? (hasRoom && files?.length > 1);
  const [folds, setFolds] = useState(0);
  const [target, setTarget] = useState();
  const review = useReview(task);
  const how = { hasColours: useSyntax(), review: mayComment ? review : undefined };
  const rows = useMemo(
    () => files?.flatMap((file) => (file.open ? [file, ...piecesOf(file, isSplit)] : file)),
    [files, isSplit, folds],
  );

  function setOpen(some, open) {
    for (const file of some) file.open = open;
    setFolds(folds + 1);
  }

  function choose(file) {
    setOpen([file], true);
    setTarget({ row: file });
    if (!hasRoom) setWantsTree(undefined);
  }

  const draw = (row) =>
    row.file
      ? drawPiece(row, how)
      : html`<${FileHeading} file=${row} toggle=${() => setOpen([row], !row.open)} />`;
  const total = (kind) => files.reduce((sum, file) => sum + file[kind], 0);
  const anyOpen = files?.some((file) => file.open);
  return html`<div ref=${strip}>
      <div class="strip switch">
        ${files && html`<${IconButton} name="tree" label="Files" aria-pressed=${hasTree} onClick=${() => setWantsTree(!hasTree)} />`}
        <span class="grow totals">
          ${files && html`<span>${plural(files.length, "file")}</span>`}
          ${files && html`<span><${Counts} added=${total("added")} removed=${total("removed")} /></span>`}
          <code title="The commit">${shortId(task.result.commit_sha)}</code>
        </span>
        ${files && width >= SPLIT_PX && html`<button class="quiet" aria-pressed=${isSplit} onClick=${toggleSplit}>Side by side</button>`}
        ${files && html`<button class="quiet" onClick=${() => setOpen(files, !anyOpen)}>${anyOpen ? "Fold all" : "Unfold all"}</button>`}
        <a class="button quiet square" href=${withKey(url)} download aria-label="Download" title="Download the patch"
          ><${Icon} name="down"
        /></a>
      </div>
    </div>
    ${
      files
        ? html`<div class="patch ${hasRoom ? "roomy" : ""}">
            ${hasTree && html`<${FileTree} files=${files} current=${target?.row} choose=${choose} />`}
            <${Virtual} label="Diff" rows=${rows} draw=${draw} estimate=${estimate} target=${target} />
          </div>`
        : html`<div class="scroll"><${Pending} error=${error} /></div>`
    }
    ${
      mayComment &&
      files &&
      html`<div class="strip reviewing">
        <span class="grow"
          >${review.count ? `${plural(review.count, "comment")}, not sent yet` : "Choose a line's number to comment on it."}</span
        >
        ${review.count > 0 && html`<button class="primary" onClick=${review.send}>Send to the agent</button>`}
      </div>`
    }`;
}
