// Bar charts made of plain elements, so that they follow the theme and the width with no measuring.
import { html, useState } from "../lib/ui.js";

/** A round number that holds a value, and whose half is whole. */
export function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10]
    .map((step) => step * unit)
    .find((top) => top >= value && top % 2 === 0);
}

/** Series are {name, tone, of(period)}. They are stacked, or drawn over each other with `overlaid`. */
export function TimeChart({
  title,
  periods,
  series,
  show,
  when,
  overlaid,
  least,
  empty,
  top: topFor = ceiling,
}) {
  const [pointed, point] = useState(null);
  const heightOf = (period) =>
    series.map(({ of }) => of(period)).reduce((a, b) => (overlaid ? Math.max(a, b) : a + b));
  const top = topFor(Math.max(least, ...periods.map(heightOf)));
  const period = periods[pointed];
  if (!periods.some(heightOf)) return html`<${Ranking} title=${title} bars=${[]} empty=${empty} />`;
  return html`<section class="card">
    <header>
      <h2>${title}</h2>
      <p class="legend">
        ${period && html`<b>${when(period)}</b>`}
        ${series.map(({ name, tone, of }) => html`<span><i class="dot ${tone}" />${period ? `${show(of(period))} ${name.toLowerCase()}` : name}</span>`)}
      </p>
    </header>
    <div class="chart" aria-hidden="true">
      <div class="y-axis"><span>${show(top)}</span><span>${show(top / 2)}</span><span>0</span></div>
      <div class="plot ${overlaid ? "overlaid" : ""}" onPointerLeave=${() => point(null)}>
        ${periods.map(
          (each, index) =>
            html`<div onPointerEnter=${() => point(index)}>
              ${series.map(({ tone, of }) => of(each) > 0 && html`<i class=${tone} style=${{ height: `${(100 * of(each)) / top}%` }} />`)}
            </div>`,
        )}
      </div>
      <div class="x-axis">
        ${[0, periods.length >> 1, -1].map((index) => html`<span>${when(periods.at(index))}</span>`)}
      </div>
    </div>
    <div class="unseen">
      <table>
        <caption>
          ${title}
        </caption>
        <tr>
          <th>From</th>
          ${series.map(({ name }) => html`<th>${name}</th>`)}
        </tr>
        ${periods.filter(heightOf).map(
          (each) =>
            html`<tr>
              <td>${when(each)}</td>
              ${series.map(({ of }) => html`<td>${show(of(each))}</td>`)}
            </tr>`,
        )}
      </table>
    </div>
  </section>`;
}

/** Bars are {name, value, text, note, href}, and are shown largest first. */
export function Ranking({ title, bars, tone, empty }) {
  const most = Math.max(...bars.map((bar) => bar.value)) || 1;
  return html`<section class="card">
    <header><h2>${title}</h2></header>
    ${!bars.length && html`<p class="about">${empty}</p>`}
    <ul class="ranking">
      ${bars
        .toSorted((a, b) => b.value - a.value)
        .map(
          ({ name, value, text, note, href }) =>
            html`<li key=${name}>
              <span>${href ? html`<a href=${href}>${name}</a>` : name}</span> <small>${note}</small>
              <b>${text}</b>
              <i class=${tone} style=${{ width: `${(100 * value) / most}%` }} />
            </li>`,
        )}
    </ul>
  </section>`;
}
