// Turns log entries into the rows of a conversation. A tool's call and result are one block that folds.
import { firstLine, visible } from "../lib/format.js";
import { appendPieces } from "../lib/pieces.js";

// Past either, the older half is dropped. Browsers cannot scroll much more than 17 million pixels.
const MOST_CHARACTERS = 32_000_000;
const MOST_ROWS = 400_000;
const BLOCK_PIECES = 100;
const MARKDOWN_CHARACTERS = 32_000;
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)/g;
const SHELL_WRAPPER = /^\S*\/(?:ba|z)?sh -l?c (['"]?)(.*)\1$/s;
const TELLING_ARGUMENTS = ["command", "cmd", "file_path", "filePath", "path", "pattern", "url", "query"];

/** What a folded call shows of its input. */
function gistOf(input) {
  let gist = input;
  try {
    const given = JSON.parse(input);
    gist = [TELLING_ARGUMENTS.map((name) => given[name]).find(Boolean) ?? input].flat().join(" ");
  } catch {
    // It is plain text.
  }
  return firstLine(gist.replace(SHELL_WRAPPER, "$2"));
}

export class Transcript {
  blocks = [];
  cut = false;
  #calls = new Map();
  #run = 1;
  #characters = 0;
  #lines = 0;

  add(entry) {
    const kind = entry.kind.replace("LOG_KIND_", "").toLowerCase();
    if (kind === "usage") return;
    if (entry.position.run > this.#run) {
      this.#run = entry.position.run;
      this.#calls.clear();
      this.blocks.push({ head: { kind: "run", run: this.#run }, pieces: [] });
    }
    const text = visible(entry.text.replace(TERMINAL_CODES, "").replace(/\r\n?/g, "\n"));
    const block = kind.startsWith("tool") ? this.#toolBlock(kind, entry) : this.#textBlock(kind);
    const pieces = kind === "tool_result" ? block.results : block.pieces;
    const lines = text.split("\n").length - 1 || 1;
    // A list or a code block must not be cut in two, so only a message that one frame can draw is Markdown.
    if (kind === "text" && text.length <= MARKDOWN_CHARACTERS)
      pieces.push({ kind, time: entry.time, text, lines, isMarkdown: true, first: true, last: true });
    else appendPieces(pieces, text, { kind, time: entry.time });
    block.characters = (block.characters ?? 0) + text.length;
    block.lines = (block.lines ?? 0) + lines;
    this.#characters += text.length;
    this.#lines += lines;
    if (this.#characters > MOST_CHARACTERS || this.#lines > MOST_ROWS) this.#forget();
  }

  #textBlock(kind) {
    const last = this.blocks.at(-1);
    const continues = last?.kind === kind && kind.startsWith("std");
    // A stream goes on in a new block now and then, so that its oldest part can be dropped.
    const midLine = continues && !last.pieces.at(-1)?.text.endsWith("\n");
    if (continues && last.pieces.length < BLOCK_PIECES * (midLine ? 2 : 1)) return last;
    this.blocks.push({ kind, pieces: [] });
    return this.blocks.at(-1);
  }

  #toolBlock(kind, entry) {
    let block = this.#calls.get(entry.call_id);
    if (!block || (kind === "tool_call" && block.head.answered)) {
      const gist = kind === "tool_call" ? gistOf(entry.text) : "";
      block = { head: { kind: "tool", tool: entry.tool, gist, open: false }, pieces: [], results: [] };
      this.#calls.set(entry.call_id, block);
      this.blocks.push(block);
    }
    block.head.answered ||= kind === "tool_result";
    block.head.failed ||= entry.is_error;
    return block;
  }

  #forget() {
    let gone = 0;
    while (this.#characters > MOST_CHARACTERS / 2 || this.#lines > MOST_ROWS / 2) {
      const { characters = 0, lines = 0 } = this.blocks[gone++];
      this.#characters -= characters;
      this.#lines -= lines;
    }
    this.blocks.splice(0, gone);
    this.#calls.clear();
    this.cut = true;
  }

  rows() {
    const rows = [];
    for (const { head, pieces, results = [] } of this.blocks) {
      if (head) rows.push(head);
      if (head && !head.open) continue;
      for (const piece of pieces) rows.push(piece);
      for (const piece of results) rows.push(piece);
    }
    return rows;
  }
}
