// A line of work: all the commits and files that merging it brings.
import { exact, plural, shortId, visible } from "../lib/format.js";
import { html } from "../lib/ui.js";

/** Of a result or a line. Older nodes only list the files, with both names of a rename. */
export const fileCount = (change) => change.file_count || change.files_changed.length;

export const Commits = ({ line: { commits, commit_count } }) =>
  html`<ol class="commits" aria-label="Commits">
    ${commits.map(
      ({ sha, subject, author }) =>
        html`<li><code>${shortId(sha)}</code><span>${visible(subject)}</span><small>${visible(author)}</small></li>`,
    )}
    ${commit_count > commits.length && html`<li><small>and ${exact(commit_count - commits.length)} older</small></li>`}
  </ol>`;

export function Gains({ line, title }) {
  const files = line.files_changed;
  return html`<section>
    <h3>${title} ${plural(line.commit_count, "commit")} and ${plural(fileCount(line), "changed file")}</h3>
    <${Commits} line=${line} />
    ${files.length > 0 && html`<div class="text mono">${visible(files.join("\n"))}</div>`}
  </section>`;
}
