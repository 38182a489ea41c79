// Syntax colours. Prism only splits the text into tokens, and those are drawn as text.
import { visible } from "./format.js";
import { html, shared } from "./ui.js";

// Grammars are regular expressions, and minified or huge text can make them slow.
const LONGEST_LINE = 500;
const MOST_CHARACTERS = 40_000;
const ALIASES = {
  bash: "zsh console",
  c: "h",
  cpp: "cc cxx hpp hh c++",
  docker: "dockerfile containerfile",
  ini: "cfg",
  javascript: "mjs cjs",
  makefile: "mk",
  markup: "htm vue svelte",
  protobuf: "proto",
  python: "pyi",
  ruby: "gemfile rake",
  rust: "rs",
  typescript: "mts cts",
};
const COLOURS = {
  comment: "comment prolog doctype",
  keyword: "keyword atrule important directive instruction tag",
  string: "string char regex attr-value triple-quoted-string template-string",
  constant: "number boolean constant builtin symbol property attr-name key",
  name: "function class-name decorator annotation selector macro",
  plain: "punctuation interpolation",
};
const byWord = (table) =>
  new Map(Object.entries(table).flatMap(([name, all]) => all.split(" ").map((word) => [word, name])));
const [LANGUAGE_OF, COLOUR_OF] = [byWord(ALIASES), byWord(COLOURS)];

const prism = shared(null);
let loading;

/** Whether colours are ready. Text is drawn without them until then. */
export function useSyntax() {
  self.Prism ??= { manual: true }; // Or it would rewrite the page by itself.
  loading ??= import("../vendor/prism.js").then(
    () => prism.set(self.Prism),
    () => {},
  );
  return Boolean(prism.use());
}

export const languageOf = (path) => path.split(/[/.]/).at(-1);

/** For each line, its runs as pairs of a text and a colour; or nothing, if the text gets no colours. */
export function colour(lines, language) {
  const name = language.toLowerCase();
  const languages = prism.get()?.languages ?? {};
  const grammar =
    Object.hasOwn(languages, LANGUAGE_OF.get(name) ?? name) && languages[LANGUAGE_OF.get(name) ?? name];
  const text = lines.join("\n");
  if (typeof grammar !== "object" || text.length > MOST_CHARACTERS) return;
  if (lines.some((line) => line.length > LONGEST_LINE)) return;
  const runs = [[]];
  function add(token, inherited) {
    if (Array.isArray(token)) return token.forEach((each) => add(each, inherited));
    if (typeof token !== "string") {
      const own = [token.type, token.alias].flat().find((each) => COLOUR_OF.has(each));
      return add(token.content, COLOUR_OF.get(own) ?? inherited);
    }
    token.split("\n").forEach((part, index) => {
      if (index) runs.push([]);
      if (part) runs.at(-1).push([part, inherited]);
    });
  }
  add(prism.get().tokenize(text, grammar));
  return runs;
}

export const drawRuns = (runs) =>
  runs.map(([text, name]) =>
    name && name !== "plain" ? html`<span class="syntax-${name}">${visible(text)}</span>` : visible(text),
  );
