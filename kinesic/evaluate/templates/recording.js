// The report's data, and how one recording is read and drawn. Names only ever become text nodes.
//
// A moment is { recording, start, end }. One of a list also has `truth`, `predicted` and `confidence`.
"use strict";

const data = JSON.parse(byId("data").textContent);
const COLOURS = new Map(data.classes);
const WRONG_COLOUR = "#d9503a";
const SIDES = ["truth", "predicted"];

function chip(label) {
  const swatch = make("i", { className: "swatch" });
  swatch.style.background = COLOURS.get(label) ?? "transparent";
  return make("span", { className: "chip" }, swatch, make("bdi", {}, label));
}

const labelOf = (code) => data.classes[code][0];
const range = ({ start, end }) => [start, end].map((time) => clock(time, end - start < 1 ? 2 : 1)).join("–");
const sure = (confidence) => (confidence == null ? [] : [`${confidence}% sure`]);
const whole = (recording) => ({ recording, start: recording.span[0], end: recording.span[1] ?? Infinity });

const LISTS = Object.fromEntries(
  Object.entries(data.lists).map(([name, rows]) => [
    name,
    rows.map(([row, start, end, truth, predicted, confidence]) => ({
      recording: data.recordings[row],
      start,
      end: end ?? Infinity,
      truth: labelOf(truth),
      predicted: labelOf(predicted),
      confidence,
    })),
  ]),
);
LISTS.recordings = data.recordings.map((recording) => {
  recording.mistakes = [];
  if (!data.clips) return whole(recording);
  const [[truth], [predicted]] = [recording.truth, recording.predicted];
  return { ...whole(recording), truth: labelOf(truth[2]), predicted: labelOf(predicted[2]), confidence: predicted[3] };
});
for (const mistake of LISTS.mistakes) mistake.recording.mistakes.push(mistake);
for (const { mistakes } of data.recordings) mistakes.sort((one, other) => one.start - other.start);

function framesIn({ recording: { frames }, start, end }) {
  return frames.slice(bisect(frames, ([time]) => time >= start), bisect(frames, ([time]) => time >= end));
}

// Returns what one side has during a moment, with its gaps as background, less what is too brief to hold a frame.
function piecesIn({ recording, start, end }, side) {
  const segments = recording[side];
  if (data.clips) return [{ start, end, label: labelOf(segments[0][2]), confidence: segments[0][3] }];
  const pieces = [];
  let reached = start;
  const add = (until, label, confidence) => {
    const piece = { start: reached, end: Math.min(until, end), label, confidence };
    if (piece.end > reached) pieces.push(piece);
    reached = Math.max(reached, piece.end);
  };
  for (let index = bisect(segments, (each) => each[1] > start); segments[index]?.[0] < end; index++) {
    const [from, to, code, confidence] = segments[index];
    add(from, "background");
    add(to, labelOf(code), confidence);
  }
  add(end, "background");
  const lasting = pieces.filter((piece) => piece.end - piece.start > 0.5 / recording.rate + 0.001);
  return lasting.length ? lasting : pieces;
}

// Returns the stretch that holds a time, over which neither side changes, or the one `step` away from it.
function stretchAt(recording, time, step = 0) {
  const { start: first, end: last } = whole(recording);
  const sliver = 0.5 / recording.rate;
  recording.edges ??= SIDES.flatMap((side) => recording[side].flatMap(([start, end]) => [start, end]))
    .filter((edge) => first < edge && edge < last - sliver)
    .sort((one, other) => one - other)
    .reduce((edges, edge) => (edge - edges.at(-1) > sliver && edges.push(edge), edges), [first])
    .concat(last);
  const { edges } = recording;
  const index = clamp(bisect(edges, (edge) => edge > time) - 1 + step, 0, edges.length - 2);
  return { recording, start: edges[index], end: edges[index + 1] };
}

// Returns the lanes of a recording. With `wanted` classes, the others are pale.
function lanesOf(recording, wanted = []) {
  const lane = (side, height) => ({
    name: side,
    height,
    segments: recording[side]
      .map(([start, end, code, confidence]) => {
        const [label, colour] = data.classes[code];
        const level = wanted.length && !wanted.includes(label) ? 0 : (confidence ?? 100) / 100;
        return { start, end, label, colour, level, pattern: label === "?" ? "hatched" : null };
      })
      .filter(({ label }) => label !== "background"),
  });
  const wrong = recording.mistakes.map(({ start, end }) => ({ start, end, colour: WRONG_COLOUR }));
  return [lane("truth", 20), lane("predicted", 24), { name: "mistakes", height: 5, segments: wrong }];
}

// A timeline on which a click or a key picks a moment, and hands it to `onPick`.
class RecordingTimeline extends Timeline {
  recording = null;

  constructor(parent, options, onPick) {
    super(parent, { ...options, describe: (hit) => this.#describe(hit) });
    this.canvas.onclick = (event) => onPick(this.#momentAt(this.at(event)));
    this.canvas.onkeydown = (event) => {
      const { recording, highlight } = this;
      const middle = highlight && (highlight.start + highlight.end) / 2;
      const step = (by) => onPick(highlight ? stretchAt(recording, middle, by) : stretchAt(recording, this.view[0]));
      const open = () => onPick(highlight ?? recording.mistakes[0] ?? stretchAt(recording, 0));
      const zoom = (factor) => this.zoom(factor, middle ?? undefined);
      const action = {
        ArrowLeft: () => step(-1),
        ArrowRight: () => step(1),
        Enter: open,
        " ": open,
        "+": () => zoom(2),
        "=": () => zoom(2),
        "-": () => zoom(0.5),
      }[event.key];
      if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      // Browsers limit how often an address may change.
      if (!event.repeat) action();
    };
  }

  #momentAt({ time, segment }) {
    const { recording, span } = this;
    if (!segment) return stretchAt(recording, time);
    return { recording, start: Math.max(segment.start, span[0]), end: Math.min(segment.end, span[1]) };
  }

  #describe({ time }) {
    const stretch = stretchAt(this.recording, time);
    const [[truth], [predicted]] = SIDES.map((side) => piecesIn(stretch, side));
    return [range(stretch), `truth ${truth.label}`, `predicted ${predicted.label}`, ...sure(predicted.confidence)].join(", ");
  }
}
