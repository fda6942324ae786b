// Draws the open recording on the timeline, and turns the pointer's clicks and drags into actions.
import { percent, REST, UNCHECKED } from "./common.js";
import { isGesture } from "./intervals.js";

const REST_COLOUR = "#8f99a355";
const DOUBT_COLOUR = "#d98a3d";
const WATCHED_COLOUR = "#4f86b5";
const DRAG_PIXELS = 3;
const SNAP_PIXELS = 4;

export class Lanes {
  colours = new Map();
  trace = [];
  #drag = null;

  constructor(editor, act) {
    Object.assign(this, { editor, act });
    const describe = ({ lane, segment }) => (segment ? (this.timeline.lanes[lane].describe?.(segment) ?? "") : "");
    const options = { name: "Labels and proposals", ruler: true, wheelZooms: true, describe, onView: () => this.#showView() };
    this.timeline = new Timeline(byId("timeline"), options);
    const { canvas } = this.timeline;
    canvas.onpointerdown = (event) => event.button === 0 && editor.labels && this.#press(event);
    canvas.onpointermove = (event) => editor.labels && this.#move(event);
    canvas.onpointerup = () => this.#release();
    canvas.onpointercancel = () => this.cancel();
    byId("pan").oninput = ({ target: { valueAsNumber: start } }) => {
      this.timeline.show(start, start + this.timeline.view[1] - this.timeline.view[0]);
    };
  }

  get dragging() {
    return this.#drag != null;
  }

  cancel() {
    this.#drag = null;
    this.follow();
  }

  draw() {
    const { editor } = this;
    const describe = (each) => editor.describe(each.source);
    const drawn = (each) => {
      const rest = each.label === REST && !editor.clips;
      const pattern = each.proposed ? "dashed" : each.label === UNCHECKED ? "hatched" : undefined;
      const colour = rest ? REST_COLOUR : this.colours.get(each.label);
      return { start: each.start, end: each.end, label: rest ? "" : each.label, colour, pattern, level: each.confidence, source: each };
    };
    const lanes = [...editor.saved].flatMap(([tier, intervals]) => {
      const doubts = (editor.doubts.get(tier) ?? []).map(([start, end, level]) => ({ start, end, level, pattern: "bar", colour: DOUBT_COLOUR }));
      const proposals = editor.pieces.get(tier).filter((each) => each.proposed);
      return [
        { name: tier || "labels", tier, height: 34, segments: intervals.map(drawn), describe },
        { name: "proposals", tier, proposed: true, height: 28, segments: proposals.map(drawn), describe },
        { name: "doubt", height: 16, segments: doubts, describe: ({ level }) => `doubt ${percent(level)}` },
      ].slice(0, editor.clips ? 2 : 3);
    });
    if (this.trace.length) lanes.unshift({ name: "movement", height: 48, segments: this.trace });
    lanes.unshift({ name: "", height: 3, segments: [], describe: () => "What has just played" });
    this.timeline.update({ lanes });
    const names = lanes.map(({ name, height, tier, proposed }) => {
      const element = make("div", { title: name, className: tier === editor.tier && !proposed ? "active" : "" }, name);
      Object.assign(element.style, { height: `${height}px`, lineHeight: `${height}px` });
      return element;
    });
    byId("names-of-lanes").replaceChildren(...names);
    this.follow();
  }

  // Redraws what moves with the player.
  follow() {
    const { editor, timeline } = this;
    if (!timeline.lanes.length) return;
    const chosen = this.#drag?.preview ?? editor.selection;
    const lane = timeline.lanes.findIndex(({ tier, proposed }) => tier === chosen?.tier && !proposed === !chosen?.proposed);
    timeline.lanes[0].segments = editor.clips ? [] : [{ ...editor.watched, colour: WATCHED_COLOUR }];
    timeline.update({ cursor: editor.player.time, highlight: chosen && lane >= 0 ? { ...chosen, lane } : null });
  }

  #showView() {
    const [[first, last], [start, end]] = [this.timeline.span, this.timeline.view];
    const max = last - (end - start);
    Object.assign(byId("pan"), { min: first, max, value: start, disabled: max - first < 1e-6 });
  }

  #hit(event) {
    const hit = this.timeline.at(event);
    const { tier, proposed } = this.timeline.lanes[hit.lane] ?? {};
    const piece = hit.segment?.source;
    const onScale = tier == null || this.editor.clips;
    const selected = piece && !proposed && isGesture(piece) && piece === this.editor.selection;
    // Only a gesture has edges to drag. Beside one, a drag selects, since the next label often starts there.
    const kind = onScale ? "scrub" : hit.edge && isGesture(piece) ? "boundary" : selected ? "move" : "stretch";
    return { ...hit, tier, proposed, piece, kind };
  }

  // Returns a boundary that is within a few pixels, or else the start of a frame.
  #snapped(time, tier, except = null) {
    const { editor, timeline } = this;
    const reach = (SNAP_PIXELS * (timeline.view[1] - timeline.view[0])) / timeline.canvas.clientWidth;
    const edges = [editor.labels.span[0], ...editor.saved.get(tier).map(({ end }) => end)];
    const near = edges.filter((edge) => edge !== except && Math.abs(edge - time) <= reach);
    const frame = clamp(editor.player.snap(time), ...editor.labels.span);
    return near.sort((a, b) => Math.abs(a - time) - Math.abs(b - time))[0] ?? frame;
  }

  #press(event) {
    this.timeline.canvas.setPointerCapture(event.pointerId);
    this.#drag = { ...this.#hit(event), x: event.clientX, labels: this.editor.labels };
    if (this.#drag.kind === "scrub") this.editor.seek(this.#drag.time);
  }

  #move(event) {
    const { editor, timeline } = this;
    const drag = this.#drag;
    const cursors = { scrub: "default", boundary: "col-resize", move: "grab", stretch: "text" };
    timeline.canvas.style.cursor = cursors[(drag ?? this.#hit(event)).kind];
    if (!drag || (!drag.preview && drag.kind !== "scrub" && Math.abs(event.clientX - drag.x) < DRAG_PIXELS)) return;
    const { time } = timeline.at(event);
    const { kind, piece, edge, tier } = drag;
    if (kind === "scrub") return editor.seek(time);
    if (kind === "move") {
      drag.to = editor.player.snap(Math.max(0, piece.start + time - drag.time));
      drag.preview = { ...piece, start: drag.to, end: piece.end + drag.to - piece.start };
    } else {
      drag.to = this.#snapped(time, tier, kind === "boundary" ? piece[edge] : null);
      const other = kind === "boundary" ? piece[edge === "start" ? "end" : "start"] : this.#snapped(drag.time, tier);
      if (kind === "boundary") drag.to = edge === "start" ? Math.min(drag.to, other) : Math.max(drag.to, other);
      const span = { start: Math.min(other, drag.to), end: Math.max(other, drag.to), tier };
      drag.preview = kind === "boundary" ? { ...piece, ...span } : { ...span, stretch: true };
    }
    editor.seek(drag.to);
  }

  #release() {
    const { editor } = this;
    const drag = this.#drag;
    this.#drag = null;
    if (!drag || drag.kind === "scrub") return;
    const { kind, piece, preview, tier } = drag;
    this.act(async () => {
      // What was pressed on is gone if an earlier edit was still on its way.
      if (drag.labels !== editor.labels && !(preview && kind === "stretch")) return editor.select(null);
      if (!preview) {
        editor.seek(drag.time);
        editor.tier = tier;
        editor.select(piece && (piece.proposed || isGesture(piece)) ? piece : null);
      } else if (kind === "boundary") await editor.moveBoundary(tier, piece[drag.edge], drag.to, drag);
      else if (kind === "move") await editor.move(drag.to - piece.start, piece);
      else editor.select(preview);
    });
  }
}
