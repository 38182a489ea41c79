// Reads a git patch into files, each with pieces of numbered lines.
import { visible } from "../lib/format.js";

const PIECE_LINES = 30;
const LONGEST_LINE = 5000;
const KINDS = { "+": "added", "-": "removed" };
const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;
const WORTH_SHOWING = /^(new file|deleted file|old mode|new mode|rename|copy|Binary files|GIT binary patch)/;

export function parsePatch(patch) {
  const files = [];
  let file, before, after, inHunk;

  function add(kind, text, numbers) {
    if (!(file.pieces.at(-1)?.lines.length < PIECE_LINES)) file.pieces.push({ lines: [] });
    const shown =
      text.length > LONGEST_LINE ? `${text.slice(0, LONGEST_LINE)}… (cut: download the patch)` : text;
    file.pieces.at(-1).lines.push({ kind, text: visible(shown), ...numbers });
  }

  for (const line of patch.split("\n")) {
    const hunk = HUNK.exec(line);
    if (line.startsWith("diff --git ")) {
      const name = / "?b\/(.*?)"?$/.exec(line)?.[1] ?? line;
      files.push((file = { name: visible(name), added: 0, removed: 0, open: true, pieces: [] }));
      inHunk = false;
    } else if (!file || !line) {
      continue;
    } else if (hunk) {
      [before, after, inHunk] = [Number(hunk[1]), Number(hunk[2]), true];
      add("hunk", line);
    } else if (!inHunk || line[0] === "\\") {
      if (inHunk || WORTH_SHOWING.test(line)) add("hunk", line);
    } else {
      const kind = KINDS[line[0]] ?? "same";
      if (kind !== "same") file[kind]++;
      add(kind, line, { before: kind !== "added" && before++, after: kind !== "removed" && after++ });
    }
  }
  return files;
}
