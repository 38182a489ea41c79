// The changed files by folder.
import { exact, visible } from "../lib/format.js";
import { html, useMemo, useRedraw } from "../lib/ui.js";
import { Icon } from "../parts/icon.js";
import { Virtual } from "../parts/virtual.js";

const MOST_INDENTS = 6;

export const Counts = ({ added, removed }) =>
  html`<span class="good">+${exact(added)}</span> <span class="bad">−${exact(removed)}</span>`;

function treeOf(files) {
  const root = { folders: new Map(), files: [] };
  for (const file of files) {
    const parts = file.name.split("/");
    let folder = root;
    for (const name of parts.slice(0, -1)) {
      if (!folder.folders.has(name))
        folder.folders.set(name, { name, open: true, folders: new Map(), files: [] });
      folder = folder.folders.get(name);
    }
    folder.files.push({ name: parts.at(-1), file });
  }
  return root;
}

/** A folder that holds only another shares its row. */
function rowsOf({ folders, files }, depth = 0, rows = []) {
  for (let folder of folders.values()) {
    let label = folder.name;
    while (!folder.files.length && folder.folders.size === 1) {
      [folder] = folder.folders.values();
      label += `/${folder.name}`;
    }
    rows.push(Object.assign(folder, { label, depth }));
    if (folder.open) rowsOf(folder, depth + 1, rows);
  }
  for (const each of files) rows.push(Object.assign(each, { depth }));
  return rows;
}

export function FileTree({ files, current, choose }) {
  const tree = useMemo(() => treeOf(files), [files]);
  const [redraw, shown] = [useRedraw(), useMemo(() => ({ rows: rowsOf(tree) }), [tree])];

  function toggle(folder) {
    folder.open = !folder.open;
    shown.rows = rowsOf(tree);
    redraw();
  }

  function draw(row) {
    const style = { paddingLeft: `${10 + 12 * Math.min(row.depth, MOST_INDENTS)}px` };
    if (!row.file) {
      return html`<button class="fold" style=${style} aria-expanded=${row.open} onClick=${() => toggle(row)}>
        <${Icon} name="chevron" /><span>${visible(row.label)}</span>
      </button>`;
    }
    return html`<button
      class="fold leaf"
      style=${style}
      title=${visible(row.file.name)}
      aria-current=${row.file === current ? "true" : null}
      onClick=${() => choose(row.file)}
    >
      <span>${visible(row.name)}</span><small><${Counts} ...${row.file} /></small>
    </button>`;
  }

  return html`<div class="file-tree">
    <${Virtual} label="Files" rows=${shown.rows} draw=${draw} estimate=${() => 28} />
  </div>`;
}
