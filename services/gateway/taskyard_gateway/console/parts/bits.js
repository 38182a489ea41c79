// The small pieces that every view is made of.
import { dateTime, relative } from "../lib/format.js";
import { hrefWith } from "../lib/router.js";
import { html, shared } from "../lib/ui.js";
import { Advice } from "./advice.js";
import { Icon, IconButton } from "./icon.js";
import { attempt } from "./toasts.js";

export const menuOpen = shared(false);

export const Badge = ({ tone, icon, label }) =>
  html`<span class="badge ${tone}"
    >${icon ? html`<${Icon} name=${icon} />` : html`<i class="dot" />`}${label}</span
  >`;

export const When = ({ time }) =>
  time && html`<time datetime=${time} title=${dateTime(time)}>${relative(time)}</time>`;

export const Copy = ({ text, what }) =>
  navigator.clipboard &&
  html`<${IconButton}
    name="copy"
    label="Copy ${what}"
    onClick=${() => attempt(() => navigator.clipboard.writeText(text), `Copied ${what}`)}
  />`;

export const Header = ({ title, children }) =>
  html`<header class="bar">
    <span class="narrow-only"
      ><${IconButton} name="menu" label="Menu" onClick=${() => menuOpen.set(true)}
    /></span>
    <h1>${title}</h1>
    ${children}
  </header>`;

const unbrokenFlag = (text, index) => (index % 2 ? html`<span class="unbroken">${text}</span>` : text);

export const Empty = ({ icon, title, command, children }) =>
  html`<div class="empty">
    ${icon && html`<${Icon} name=${icon} />`}
    <strong>${title}</strong>
    <p>${children}</p>
    ${command && html`<code>${command.split(/(--\S+)/).map(unbrokenFlag)}</code>`}
  </div>`;

/** What stands in for a query's data until there is some. */
export const Pending = ({ error }) =>
  error
    ? html`<p class="notice bad" role="alert"><${Advice} text=${error.message} /></p>`
    : html`<p class="loading">Loading…</p>`;

/** Pairs of a name and a value. One with no value is left out. */
export const Facts = ({ of }) =>
  html`<dl class="facts">
    ${of
      .filter(([, value]) => value)
      .map(
        ([name, value]) =>
          html`<div>
            <dt>${name}</dt>
            <dd>${value}</dd>
          </div>`,
      )}
  </dl>`;

export const Tabs = ({ label, parameter, tabs, current }) =>
  html`<nav class="tabs" aria-label=${label}>
    ${tabs.map(
      ({ id, name, note }) =>
        html` <a href=${hrefWith({ [parameter]: id })} aria-current=${id === current ? "true" : null}>
          ${name}${note ? html`<small>${note}</small>` : ""}
        </a>`,
    )}
  </nav>`;

/** Columns are pairs of a heading and a function of the row. On a phone each row becomes a card. */
export const Table = ({ columns, rows, rowKey }) =>
  html`<table class="table">
    <thead>
      <tr>
        ${columns.map(([name]) => html`<th>${name || html`<span class="unseen">Actions</span>`}</th>`)}
      </tr>
    </thead>
    <tbody>
      ${rows.map(
        (row) =>
          html`<tr key=${row[rowKey]}>
            ${columns.map(([name, cell]) => html`<td data-name=${name}><div>${cell(row)}</div></td>`)}
          </tr>`,
      )}
    </tbody>
  </table>`;

export const Meter = ({ share }) =>
  html`<span class="meter" aria-hidden="true"
    ><i style=${{ width: `${Math.min(100, 100 * share || 0)}%` }}
  /></span>`;

/** An output, scrolled to its end, which is where a program says what went wrong. */
export const Tail = ({ children }) =>
  html`<div class="text mono tail" tabindex="0"><div>${children}</div></div>`;
