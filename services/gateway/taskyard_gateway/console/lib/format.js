// Numbers, times and names as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const whole = new Intl.NumberFormat("en");
const dated = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const planned = new Intl.DateTimeFormat(undefined, {
  weekday: "short",
  year: "numeric",
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
  timeZoneName: "short",
});
const timed = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "m"],
  [1, "s"],
];

export const exact = (number) => whole.format(number);
export const count = (number) => (number < 10_000 ? whole : compact).format(number);
export const plural = (number, noun) => `${exact(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;
export const shortId = (id) => id.slice(0, 8);
export const dateTime = (time) => dated.format(new Date(time));
export const dateAndMinute = (time) => planned.format(new Date(time));
export const clock = (time) => timed.format(new Date(time));
export const tokens = (usage) => Number(usage?.input_tokens ?? 0) + Number(usage?.output_tokens ?? 0);

export function dollars(amount) {
  const digits = amount > 0 && amount < 0.01 ? 4 : 2;
  return `$${amount.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: digits })}`;
}

/** Tokens that cost nothing had no price. */
export const priced = (amount, used) => (used && !amount ? "No prices" : dollars(amount));

export function bytes(size) {
  const step = Math.min(3, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${Number((size / 1000 ** step).toFixed(1))} ${["B", "kB", "MB", "GB"][step]}`;
}

/** Such as "340 ms" or "2m 5s". */
export function span(seconds, parts = 2) {
  if (seconds < 1) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  if (seconds < 10 && parts > 1) return `${Number(seconds.toFixed(1))}s`;
  const first = UNITS.findIndex(([size]) => seconds >= size);
  const amounts = UNITS.map(([size, unit], index) => [
    Math.floor((index > first ? seconds % UNITS[index - 1][0] : seconds) / size),
    unit,
  ]);
  return amounts
    .slice(first, first + parts)
    .filter(([amount]) => amount)
    .map((each) => each.join(""))
    .join(" ");
}

export const between = (from, to) => ((to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000;

export function relative(time) {
  const seconds = between(time);
  if (Math.abs(seconds) < 5) return "now";
  return seconds > 0 ? `${span(seconds, 1)} ago` : `in ${span(-seconds, 1)}`;
}

/** FAILURE_CODE_VERIFY_FAILED, less its two-word prefix, is "Verify failed". */
export function words(name, prefixWords = 2) {
  const text = name.split("_").slice(prefixWords).join(" ").toLowerCase();
  return text.charAt(0).toUpperCase() + text.slice(1);
}

// Direction overrides and invisible characters could make a reader approve other words than those that run.
const HIDDEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f\u200b\u202a-\u202e\u2066-\u2069\u{e0000}-\u{e007f}]/gu;

export const visible = (text) =>
  text.replace(HIDDEN, (found) => `‹U+${found.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}›`);

export const firstLine = (text) => visible(text.trimStart().slice(0, 200).split("\n", 1)[0]);
export const listed = (text, separator = ",") =>
  text
    .split(separator)
    .map((each) => each.trim())
    .filter(Boolean);
