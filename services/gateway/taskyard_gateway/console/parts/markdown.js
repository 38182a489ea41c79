// An agent's Markdown. The parser's tokens become elements from a fixed list, so its text is never markup,
// and nothing in it makes the browser fetch anything.
import { visible } from "../lib/format.js";
import { colour, drawRuns, useSyntax } from "../lib/syntax.js";
import { html, useMemo } from "../lib/ui.js";
import MarkdownIt from "../vendor/markdown-it.js";

const MOST_CHARACTERS = 64_000;
const TAGS = new Set("p blockquote ul ol li em strong s table thead tbody tr th td".split(" "));
const SAFE_LINK = /^(https?:\/\/|mailto:)/i;

const parser = new MarkdownIt({ html: false, linkify: true, maxNesting: 20 });
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // Or setup.py and README.md would be hosts.

/** A link to anything else, such as a file in the agent's workdir, keeps only its text. */
const link = (href, children) =>
  SAFE_LINK.test(href)
    ? html`<a href=${href} title=${href} target="_blank" rel="noopener noreferrer nofollow">${children}</a>`
    : html`<span title=${href}>${children}</span>`;

function container(token, children) {
  if (token.hidden) return children;
  if (token.tag === "a") return link(token.attrGet("href"), children);
  // The page has headings of its own, which an agent's must not pass for.
  if (token.type === "heading_open") return html`<p class="title ${token.tag}">${children}</p>`;
  if (!TAGS.has(token.tag)) return children;
  const align = /left|center|right/.exec(token.attrGet("style"))?.[0];
  const made = html`<${token.tag}
    start=${token.attrGet("start") ?? undefined}
    style=${align && { textAlign: align }}
    >${children}<//
  >`;
  return token.tag === "table" ? html`<div class="wide-table" tabindex="0">${made}</div>` : made;
}

function Code({ text, language }) {
  useSyntax();
  const runs = colour(text.split("\n"), language);
  const shown = runs?.map((line, index) => [index ? "\n" : "", drawRuns(line)]) ?? visible(text);
  return html`<pre tabindex="0"><code>${shown}</code></pre>`;
}

function leaf(token) {
  switch (token.type) {
    case "inline":
      return elements(token.children);
    case "code_inline":
      return html`<code>${visible(token.content)}</code>`;
    case "fence":
    case "code_block":
      return html`<${Code}
        text=${token.content.replace(/\n$/, "")}
        language=${token.info.trim().split(/\s/)[0]}
      />`;
    case "softbreak":
    case "hardbreak":
      return html`<br />`;
    case "hr":
      return html`<hr />`;
    case "image":
      return link(token.attrGet("src"), `Image: ${visible(token.content) || "no description"}`);
    default:
      return visible(token.content);
  }
}

function elements(tokens) {
  const open = [{ children: [] }];
  for (const token of tokens) {
    if (token.nesting > 0) {
      open.push({ token, children: [] });
    } else {
      const closed = token.nesting < 0 && open.pop();
      open.at(-1).children.push(closed ? container(closed.token, closed.children) : leaf(token));
    }
  }
  return open[0].children;
}

export const Markdown = ({ text }) =>
  useMemo(
    () =>
      text.length > MOST_CHARACTERS
        ? html`<div class="mono">${visible(text)}</div>`
        : html`<div class="markdown">${elements(parser.parse(text, {}))}</div>`,
    [text],
  );
