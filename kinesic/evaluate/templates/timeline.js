// A zoomable timeline on a canvas, for the report and the labelling page. It draws only what is in view.
//
//   const timeline = new Timeline(parent, { name, ruler: true, describe: (hit) => "a tooltip" });
//   timeline.update({ span: [0, 60], lanes, cursor: 1.5, highlight: { start, end, lane } });
//   timeline.canvas.onclick = (event) => timeline.at(event);    // { time, lane, segment, edge }
//
// A lane is { name, height, segments }, with the segments in order and apart. A segment is { start, end, label,
// colour, level, pattern }. It is filled up to `level`, from 0 to 1, and `pattern` is "dashed", "hatched" or "bar".
// The wheel zooms with Ctrl, or by itself if `wheelZooms` is set, and pans sideways or with Shift.
"use strict";

const RULER_HEIGHT = 20;
const LANE_GAP = 2;
const EDGE_PIXELS = 5;
const NARROWEST_SECONDS = 0.2;
const TICK_SECONDS = [0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600];

class Timeline {
  span = [0, 1];
  view = [0, 1];
  lanes = [];
  cursor = null;
  highlight = null;
  #frame = 0;

  constructor(parent, { name = "Timeline", ruler = false, wheelZooms = false, describe = null, onView = null } = {}) {
    this.top = ruler ? RULER_HEIGHT : 0;
    this.onView = onView;
    this.canvas = Object.assign(document.createElement("canvas"), { className: "timeline", tabIndex: 0 });
    this.canvas.timeline = this;
    this.canvas.setAttribute("role", "application");
    this.canvas.setAttribute("aria-label", name);
    parent.append(this.canvas);
    new ResizeObserver(() => this.redraw()).observe(this.canvas);
    // A media query keeps its listener alive, so it holds the timeline weakly.
    const self = new WeakRef(this);
    for (const query of ["(prefers-color-scheme: dark)", "(forced-colors: active)"]) {
      matchMedia(query).addEventListener("change", Timeline.#redrawing(self));
    }
    if (describe) this.canvas.addEventListener("pointermove", (event) => (this.canvas.title = describe(this.at(event))));
    this.canvas.addEventListener("wheel", (event) => this.#wheel(event, wheelZooms), { passive: false });
  }

  static #redrawing = (reference) => () => reference.deref()?.redraw();

  update(changes) {
    Object.assign(this, changes);
    if (changes.span) this.show(...changes.span);
    if (changes.lanes) this.canvas.style.height = `${this.#topOf(this.lanes.length) - LANE_GAP}px`;
    this.redraw();
  }

  show(start, end) {
    const [first, last] = this.span;
    const length = Math.min(last - first, Math.max(NARROWEST_SECONDS, end - start));
    const from = clamp(start, first, last - length);
    this.view = [from, from + length];
    this.onView?.(this.view);
    this.redraw();
  }

  zoom(factor, around = this.cursor ?? (this.view[0] + this.view[1]) / 2) {
    const [start, end] = this.view;
    const scale = Math.min(factor, (end - start) / NARROWEST_SECONDS);
    this.show(around - (around - start) / scale, around + (end - around) / scale);
  }

  // Pans so that a stretch, or else its start, is in view.
  reveal(start, end = start) {
    const length = this.view[1] - this.view[0];
    if (start >= this.view[0] && Math.min(end, start + 0.8 * length) <= this.view[1]) return;
    this.show(start - 0.1 * length, start + 0.9 * length);
  }

  // Returns what is under the pointer. `lane` is an index, or -1 on the ruler; `edge` is "start" or "end".
  at(event) {
    const box = this.canvas.getBoundingClientRect();
    const perPixel = (this.view[1] - this.view[0]) / box.width;
    const time = clamp(this.view[0] + (event.clientX - box.left) * perPixel, ...this.span);
    const lane = this.lanes.findLastIndex((_, index) => this.#topOf(index) <= event.clientY - box.top);
    const segments = this.lanes[lane]?.segments ?? [];
    const next = segments[bisect(segments, ({ end }) => end > time)];
    const segment = next?.start <= time ? next : null;
    const reach = segment ? Math.min(EDGE_PIXELS * perPixel, (segment.end - segment.start) / 3) : 0;
    const edge = ["start", "end"].find((side) => segment && Math.abs(segment[side] - time) <= reach) ?? null;
    return { time, lane, segment, edge };
  }

  // Returns where a time of a lane is in the window.
  pointOf(time, lane) {
    const box = this.canvas.getBoundingClientRect();
    return { x: box.left + this.#x(time, box.width), y: box.top + this.#topOf(lane) + this.lanes[lane].height / 2 };
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#draw();
    });
  }

  #topOf(lane) {
    return this.lanes.slice(0, lane).reduce((sum, { height }) => sum + height + LANE_GAP, this.top);
  }

  #x(time, width) {
    return ((time - this.view[0]) / (this.view[1] - this.view[0])) * width;
  }

  #wheel(event, wheelZooms) {
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
    if (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY)) {
      const shift = (sideways / this.canvas.clientWidth) * (this.view[1] - this.view[0]);
      this.show(this.view[0] + shift, this.view[1] + shift);
    } else if (event.ctrlKey || wheelZooms) {
      this.zoom(Math.exp(clamp(-event.deltaY, -100, 100) / 250), this.at(event).time);
    } else return;
    event.preventDefault();
  }

  #draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (!width) return;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = this.canvas.getContext("2d");
    const { color: ink, caretColor: accent, fontFamily } = getComputedStyle(this.canvas);
    context.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(context, { font: `12px ${fontFamily}`, textBaseline: "middle" });
    const fill = (colour, alpha, ...box) => {
      Object.assign(context, { fillStyle: colour, globalAlpha: alpha }).fillRect(...box);
      context.globalAlpha = 1;
    };
    const pen = { context, width, ink, fill };
    if (this.top) this.#drawRuler(pen);
    this.lanes.forEach((lane, index) => this.#drawLane(pen, lane, this.#topOf(index)));
    if (this.highlight) {
      const { start, end, lane } = this.highlight;
      const [left, right] = [start, end].map((time) => clamp(this.#x(time, width), -4, width + 4));
      const [top, tall] = lane == null ? [this.top, height - this.top] : [this.#topOf(lane), this.lanes[lane].height];
      Object.assign(context, { strokeStyle: ink, lineWidth: 2 });
      context.strokeRect(left, top + 1, Math.max(1, right - left), tall - 2);
    }
    if (this.cursor != null) fill(accent, 1, this.#x(this.cursor, width) - 1, 0, 2, height);
  }

  #drawRuler({ context, width, ink, fill }) {
    const [start, end] = this.view;
    const step = TICK_SECONDS.find((seconds) => (seconds / (end - start)) * width >= 70) ?? (end - start) / 4;
    for (let tick = Math.ceil(start / step); tick * step <= end; tick++) {
      const x = this.#x(tick * step, width);
      fill(ink, 0.4, x, 4, 1, RULER_HEIGHT - 6);
      context.globalAlpha = 0.75;
      context.fillText(clock(tick * step, step < 0.1 ? 2 : step < 1 ? 1 : 0), x + 4, RULER_HEIGHT / 2);
    }
  }

  #drawLane(pen, { segments, height }, top) {
    pen.fill(pen.ink, 0.07, 0, top, pen.width, height);
    let [painted, tallest] = [-1, 0];
    for (let index = bisect(segments, ({ end }) => end > this.view[0]); index < segments.length; index++) {
      const segment = segments[index];
      if (segment.start >= this.view[1]) break;
      const [left, right] = [segment.start, segment.end].map((time) => clamp(this.#x(time, pen.width), -2, pen.width + 2));
      // Of the segments that share a pixel, the first is drawn, and any taller bar.
      const { pattern, level, colour } = segment;
      if (right <= painted && !(pattern === "bar" && level > tallest)) continue;
      [painted, tallest] = [Math.max(right, left + 1), level];
      if (pattern === "bar") pen.fill(colour, 1, left, top + height * (1 - level), painted - left, height * level);
      else this.#drawSegment(pen, segment, left, top, Math.max(1, right - left - (right - left > 4)), height);
    }
  }

  #drawSegment({ context, ink, fill }, { label, colour = ink, level = 1, pattern }, left, top, width, height) {
    if (pattern === "hatched") {
      Object.assign(context, { strokeStyle: ink, lineWidth: 1, globalAlpha: 0.25 }).beginPath();
      for (let x = Math.floor((left - height) / 8) * 8; x < left + width; x += 8) {
        const [from, to] = [Math.max(x, left), Math.min(x + height, left + width)];
        if (from >= to) continue;
        context.moveTo(from, top + height - (from - x));
        context.lineTo(to, top + height - (to - x));
      }
      context.stroke();
      context.globalAlpha = 1;
      return;
    }
    const dashed = pattern === "dashed";
    if (level < 1) fill(colour, dashed ? 0.15 : 0.3, left, top, width, height);
    fill(colour, dashed ? 0.4 : 1, left, top + height * (1 - level), width, height * level);
    if (dashed && width > 4) {
      Object.assign(context, { strokeStyle: colour, lineWidth: 1.5 }).setLineDash([4, 3]);
      context.strokeRect(left + 0.75, top + 0.75, width - 1.5, height - 1.5);
      context.setLineDash([]);
    }
    if (!label || width < 16 || height < 14) return;
    // A name that is cut says so, or G15 would read as G1.
    const fits = (text) => context.measureText(text).width <= width - 7;
    const letters = [...label];
    const cut = (count) => `${letters.slice(0, count).join("")}…`;
    const text = fits(label) ? label : cut(bisect([...letters.keys()], (index) => !fits(cut(index + 1))));
    if (text === "…") return;
    // The canvas gives any opaque colour back as #rrggbb, from which black or white is chosen.
    context.fillStyle = colour;
    const [red, green, blue] = [1, 3, 5].map((at) => parseInt(context.fillStyle.slice(at, at + 2), 16));
    context.fillStyle = dashed || level < 0.6 ? ink : 0.3 * red + 0.59 * green + 0.11 * blue > 135 ? "#000" : "#fff";
    context.fillText(text, Math.max(left, 0) + 4, top + height / 2 + 1);
  }
}
