// Places a pipeline's stages and subtasks in rows, each below all that it waits for.
export const BOX = { width: 184, height: 78 };
const GAP = { x: 16, y: 36 };
const PADDING = 10;
const [PLAN, MERGE, DELIVER] = ["STAGE_PLAN", "STAGE_MERGE", "STAGE_DELIVER"];

/** The id of any other box is its stage. */
export const subtaskId = (name) => `subtask ${name}`;

/**
 * Gives boxes of {id, stage, subtask, after, x, y}, the curves between them, and the size of it all.
 * A row that is wider than `room` wraps within a frame, and its curves join the frame in place of each box.
 */
export function layOut({ manifest, spec }, room) {
  const subtasks = manifest?.subtasks ?? [];
  const needed = new Set(subtasks.flatMap((each) => each.after));
  const last = subtasks.filter((each) => !needed.has(each.name)).map((each) => subtaskId(each.name));
  const boxes = [
    { id: PLAN, stage: PLAN, after: [] },
    ...subtasks.map((subtask) => ({
      id: subtaskId(subtask.name),
      subtask,
      after: subtask.after.length ? subtask.after.map(subtaskId) : [PLAN],
    })),
    { id: MERGE, stage: MERGE, after: last.length ? last : [PLAN] },
    ...(spec.into ? [{ id: DELIVER, stage: DELIVER, after: [MERGE] }] : []),
  ];
  const byId = new Map(boxes.map((box) => [box.id, box]));
  const parentsOf = (box) => box.after.map((id) => byId.get(id));
  const depthOf = (box) => (box.depth ??= 1 + Math.max(-1, ...parentsOf(box).map(depthOf)));

  const rows = [];
  for (const box of boxes) (rows[depthOf(box)] ??= []).push(box);
  const columns = Math.max(2, Math.floor((room - 2 * PADDING + GAP.x) / (BOX.width + GAP.x)));
  const lines = rows.map((row) => framed(row, columns));
  // A curve that skips a row gets an empty place in it, so that it does not pass behind a box.
  const ways = boxes.flatMap((box) =>
    parentsOf(box).map((parent) => {
      const way = [parent];
      for (let depth = parent.depth + 1; depth < box.depth; depth++) {
        const lanes = ((parent.frame ?? parent).lanes ??= []);
        if (!lanes[depth]) lines[depth].push((lanes[depth] = { lane: true, above: way.at(-1) }));
        way.push(lanes[depth]);
      }
      return [...way, box];
    }),
  );

  const lineWidth = (line) => line.reduce((sum, place) => sum + widthOf(place) + GAP.x, -GAP.x);
  const width = Math.max(...lines.map(lineWidth));
  const pull = (place) =>
    (place.lane ? [place.above] : (place.members ?? [place]).flatMap(parentsOf)).reduce(
      (sum, each, _, all) => sum + middleOf(each) / all.length,
      0,
    );
  let y = 0;
  for (const line of lines) {
    const height = Math.max(...line.map((place) => place.height ?? BOX.height));
    let x = (width - lineWidth(line)) / 2;
    for (const place of line.toSorted((a, b) => pull(a) - pull(b))) {
      Object.assign(place, { x, y, height });
      place.members?.forEach((box, index) => {
        box.x = x + PADDING + (index % columns) * (BOX.width + GAP.x);
        box.y = y + PADDING + Math.floor(index / columns) * (BOX.height + PADDING);
      });
      x += widthOf(place) + GAP.x;
    }
    y += height + GAP.y;
  }

  function curve(from, to) {
    const { y: top } = to.frame ?? to;
    const [bend, through] = [top - GAP.y / 2, to.lane ? `v${to.height}` : ""];
    return `M${middleOf(from)} ${top - GAP.y}C${middleOf(from)} ${bend} ${middleOf(to)} ${bend} ${middleOf(to)} ${top}${through}`;
  }
  const curves = new Set(ways.flatMap((way) => way.slice(1).map((to, index) => curve(way[index], to))));
  const frames = lines.flat().filter((place) => place.members);
  return { boxes, frames, path: [...curves].join(""), width, height: y - GAP.y };
}

const widthOf = (place) => (place.lane ? 8 : (place.width ?? BOX.width));
const middleOf = (place) => (place.frame ? middleOf(place.frame) : place.x + widthOf(place) / 2);

/** The row, with one frame in place of its boxes if they are too many. */
function framed(members, columns) {
  if (members.length <= columns) return members;
  const frame = {
    members,
    width: columns * (BOX.width + GAP.x) - GAP.x + 2 * PADDING,
    height: Math.ceil(members.length / columns) * (BOX.height + PADDING) + PADDING,
  };
  for (const box of members) box.frame = frame;
  return [frame];
}
