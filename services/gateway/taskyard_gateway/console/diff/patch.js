// Reads a git patch into files, each with its numbered lines.
const LONGEST_LINE = 5000;
// Lines are coloured in blocks, each when it is first seen.
const BLOCK_LINES = 400;
const KINDS = { "+": "added", "-": "removed" };
const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;
const NAMING = /^(?:rename to |copy to |(\+\+\+ ))(.*)/s;
const SOURCE = /^(rename|copy) from (.*)/s;
const WORTH_SHOWING = /^(old mode|new mode)/;
const BINARY = /^(Binary files|GIT binary patch)/;
const ESCAPES = { a: "\x07", b: "\b", f: "\f", n: "\n", r: "\r", t: "\t", v: "\v" };

/** Git quotes a name as C does, with each byte beyond ASCII in octal. It puts a tab after one with a space. */
function unquoted(name) {
  if (!name.startsWith('"')) return name.replace(/\t$/, "");
  const decode = (octals) =>
    new TextDecoder().decode(Uint8Array.from(octals.split("\\").slice(1), (each) => parseInt(each, 8)));
  return name
    .slice(1, name.lastIndexOf('"'))
    .replace(/((?:\\[0-7]{3})+)|\\(.)/g, (_, octals, letter) =>
      octals ? decode(octals) : (ESCAPES[letter] ?? letter),
    );
}

/** The header has the name twice, with nothing to mark the middle. If they differ, a later line names it. */
function nameIn(header) {
  const both = header.slice("diff --git ".length);
  return unquoted(both.slice(Math.ceil(both.length / 2))).slice("b/".length);
}

function readHeading(file, line, add) {
  const [named, source] = [NAMING.exec(line), SOURCE.exec(line)];
  if (named && named[2] !== "/dev/null") file.name = unquoted(named[2]).slice(named[1] ? "b/".length : 0);
  else if (source)
    [file.change, file.source] = [source[1] === "copy" ? "copied" : "renamed", unquoted(source[2])];
  else if (line.startsWith("new file")) file.change = "new";
  else if (line.startsWith("deleted file")) file.change = "deleted";
  else if (BINARY.test(line)) add("hunk", "A binary file");
  else if (WORTH_SHOWING.test(line)) add("hunk", line);
}

export function parsePatch(patch) {
  const files = [];
  let file, before, after, block;

  function add(kind, text, more) {
    const shown =
      text.length > LONGEST_LINE ? `${text.slice(0, LONGEST_LINE)}… (cut: download the patch)` : text;
    file.lines.push({ kind, text: shown, ...more });
  }

  for (const line of patch.split("\n")) {
    const hunk = line[0] === "@" && HUNK.exec(line);
    if (line.startsWith("diff --git ")) {
      files.push((file = { name: nameIn(line), added: 0, removed: 0, open: true, lines: [] }));
      block = null;
    } else if (!file || !line) {
      continue;
    } else if (hunk) {
      [before, after, block] = [Number(hunk[1]), Number(hunk[2]), []];
      add("hunk", line);
    } else if (!block) {
      readHeading(file, line, add);
    } else if (line[0] === "\\") {
      add("hunk", line);
    } else {
      const kind = KINDS[line[0]] ?? "same";
      if (kind !== "same") file[kind]++;
      if (block.length >= BLOCK_LINES) block = [];
      add(kind, line.slice(1), {
        block,
        before: kind !== "added" && before++,
        after: kind !== "removed" && after++,
      });
      block.push(file.lines.at(-1));
    }
  }
  return files;
}
