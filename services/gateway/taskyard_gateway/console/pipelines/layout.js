// Places a pipeline's stages and subtasks in rows, each below all that it waits for.
export const BOX = { width: 184, height: 78 };
const GAP = { x: 16, y: 36 };
const [PLAN, MERGE, DELIVER] = ["STAGE_PLAN", "STAGE_MERGE", "STAGE_DELIVER"];

/** The id of any other box is its stage. */
export const subtaskId = (name) => `subtask ${name}`;

/** Gives boxes of {id, stage, subtask, after, x, y}, the curves between them, and the size of it all. */
export function layOut({ manifest, spec }) {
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
  // A curve that skips a row gets an empty place in it, so that it does not pass behind a box.
  const ways = boxes.flatMap((box) =>
    parentsOf(box).map((parent) => {
      const way = [parent];
      for (let depth = parent.depth + 1; depth < box.depth; depth++) {
        parent.lanes ??= [];
        if (!parent.lanes[depth]) rows[depth].push((parent.lanes[depth] = { lane: true, above: way.at(-1) }));
        way.push(parent.lanes[depth]);
      }
      return [...way, box];
    }),
  );

  const widthOf = (place) => (place.lane ? 8 : BOX.width);
  const middleOf = (place) => place.x + widthOf(place) / 2;
  const rowWidth = (row) => row.reduce((sum, place) => sum + widthOf(place) + GAP.x, -GAP.x);
  const width = Math.max(...rows.map(rowWidth));
  rows.forEach((row, depth) => {
    const pull = (place) =>
      (place.lane ? [place.above] : parentsOf(place)).reduce(
        (sum, each, _, all) => sum + middleOf(each) / all.length,
        0,
      );
    let x = (width - rowWidth(row)) / 2;
    for (const place of row.toSorted((a, b) => pull(a) - pull(b))) {
      Object.assign(place, { x, y: depth * (BOX.height + GAP.y) });
      x += widthOf(place) + GAP.x;
    }
  });

  function curve(from, to) {
    const bend = to.y - GAP.y / 2;
    const through = to.lane ? `v${BOX.height}` : "";
    return `M${middleOf(from)} ${to.y - GAP.y}C${middleOf(from)} ${bend} ${middleOf(to)} ${bend} ${middleOf(to)} ${to.y}${through}`;
  }
  const curves = new Set(ways.flatMap((way) => way.slice(1).map((to, index) => curve(way[index], to))));
  return { boxes, path: [...curves].join(""), width, height: rows.length * (BOX.height + GAP.y) - GAP.y };
}
