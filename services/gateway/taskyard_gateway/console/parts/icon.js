import { html } from "../lib/ui.js";

export const LOGO = import.meta.resolve("../icon.svg");

const RING = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2z";
const BELL = "M3 11.5h10c-1-1-1.3-2.5-1.3-5a3.7 3.7 0 0 0-7.4 0c0 2.5-.3 4-1.3 5zM6.8 13.8h2.4";
const PATHS = {
  tasks: "M2.5 4h11M2.5 8h11M2.5 12h7",
  overview: "M3 13.5v-5M8 13.5v-11M13 13.5v-8",
  waiting: `${RING}M8 5v3l2 1.5`,
  running: `${RING}M6.8 5.8v4.4L10.3 8z`,
  approval: `${RING}M6.5 6v4M9.5 6v4`,
  question: `${RING}M6.3 6.5a1.7 1.7 0 1 1 2.5 1.5c-.5.3-.8.6-.8 1.1M8 11.2h.01`,
  completed: `${RING}M5.5 8.2l1.8 1.8 3.2-3.7`,
  failed: `${RING}M6 6l4 4M10 6l-4 4`,
  cancelled: `${RING}M4 12l8-8`,
  pipelines: "M6 2h4v3H6zM2 11h4v3H2zM10 11h4v3h-4zM8 5v3M4 11V8h8v3",
  schedules: "M2.5 3.5h11v10h-11zM2.5 7h11M5.5 2v3M10.5 2v3",
  nodes: "M2.5 3h11v4h-11zM2.5 9h11v4h-11zM5 5h.01M5 11h.01",
  tokens: "M5 8a2.75 2.75 0 1 0 0 5.5A2.75 2.75 0 0 0 5 8zM7 8.8L13 3M11 5l2 2",
  secrets: "M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2",
  participants: "M8 2.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5zM3 13.5c.5-4.5 9.5-4.5 10 0",
  members:
    "M6 3a2.2 2.2 0 1 0 0 4.4A2.2 2.2 0 0 0 6 3zM1.5 13c.5-4 8.5-4 9 0M10.5 3.2a2.2 2.2 0 0 1 0 4M12.5 10.2c1.2.5 1.8 1.4 2 2.8",
  webhooks: "M14 2L2 7l5 2 2 5zM14 2L7 9",
  bell: BELL,
  muted: `${BELL}M2.5 2.5l11 11`,
  guidance: "M8 4.5c-1.5-1.3-3.5-1.5-6-1.5v9c2.5 0 4.5.2 6 1.5 1.5-1.3 3.5-1.5 6-1.5V3c-2.5 0-4.5.2-6 1.5zv9",
  inbox: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.8h3l1-1.8H14",
  tree: "M2.5 3h6M4.5 3v9.5h3M4.5 7.8h3M10 7.8h3.5M10 12.5h3.5",
  plus: "M8 3v10M3 8h10",
  close: "M4 4l8 8M12 4l-8 8",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.5 10.5l3 3",
  chevron: "M6 4l4 4-4 4",
  down: "M8 3v10M4 9l4 4 4-4",
  copy: "M5.5 5.5h8v8h-8zM2.5 10.5v-8h8",
  theme: "M13.5 9.5a5.8 5.8 0 1 1-7-7 5 5 0 0 0 7 7z",
  keyboard: "M1.5 4h13v8h-13zM4 6.5h.01M6.7 6.5h.01M9.3 6.5h.01M12 6.5h.01M5 9.5h6",
  leave: "M6.5 2.5h-4v11h4M6.5 8h7M11 5.5L13.5 8 11 10.5",
  widen: "M9.5 2.5h4v4M6.5 13.5h-4v-4M13.5 2.5L9.5 6.5M2.5 13.5l4-4",
};

export const Icon = ({ name }) =>
  html`<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;

export const IconButton = ({ name, label, ...props }) =>
  html`<button type="button" class="quiet square" aria-label=${label} title=${label} ...${props}>
    <${Icon} name=${name} />
  </button>`;
