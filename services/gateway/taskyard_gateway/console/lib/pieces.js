const MOST_LINES = 40;
const MOST_CHARACTERS = 4000;

/** Adds text to a list of {text, lines}, each short enough to draw in one frame. A new one also gets `fields`. */
export function appendPieces(pieces, text, fields) {
  let piece = pieces.at(-1);
  for (let start = 0; start < text.length;) {
    if (!piece || piece.lines >= MOST_LINES || piece.text.length >= MOST_CHARACTERS) {
      if (piece) piece.last = false;
      pieces.push((piece = { ...fields, text: "", lines: 0, first: !piece, last: true }));
    }
    const newline = text.slice(start, start + MOST_CHARACTERS).indexOf("\n");
    let end = start + (newline < 0 ? MOST_CHARACTERS : newline + 1);
    if (text.codePointAt(end - 1) > 0xffff) end++; // Keeps a surrogate pair together.
    piece.text += text.slice(start, end);
    piece.lines += newline >= 0;
    start = end;
  }
  return pieces;
}
