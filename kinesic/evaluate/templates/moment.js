// The panel that shows one moment. It opens after the item that was picked, so it covers nothing and is the next Tab.
"use strict";

const MAX_FRAMES = 3;
const MAX_PIECES = 6;
const CONTEXT_SECONDS = 3;

class MomentPanel {
  element = byId("moment");
  moment = null;
  // The listed item's element, and its timeline if it has one.
  anchor = null;
  #url = null;
  #loading = false;

  constructor(onPick) {
    const options = { name: "Around this moment", ruler: true };
    this.detail = new RecordingTimeline(byId("detail"), options, (moment) => onPick(moment, this.anchor, true));
    byId("detail").prepend(this.detail.canvas);
    const onTime = (time) => {
      const { pace, offset } = this.moment?.recording.video ?? {};
      if (pace) this.#update({ cursor: offset + time / pace });
    };
    this.player = new Player(byId("stage"), { controls: true, muted: true, onTime });
    const zoom = (factor) => this.detail.zoom(factor, (this.moment.start + this.moment.end) / 2);
    byId("zoom-in").onclick = () => zoom(2);
    byId("zoom-out").onclick = () => zoom(0.5);
    byId("replay").onclick = () => this.#play();
  }

  // `keepZoom` leaves the panel's own timeline at its scale.
  open(moment, anchor, keepZoom = false) {
    const { recording, start, end } = moment;
    this.#place(anchor);
    this.moment = moment;
    byId("caption").textContent = data.clips ? recording.id : `${recording.id}, ${range(moment)}`;
    for (const side of SIDES) byId(side).replaceChildren(...this.#pieces(side));
    byId("frames").replaceChildren(...this.#frames());
    if (data.clips) {
      byId("then").replaceChildren(...recording.next.map(([label, percent]) => this.#line(label, [`${percent}%`])));
      byId("then").hidden = byId("then").previousElementSibling.hidden = !recording.next.length;
    } else {
      if (this.detail.recording !== recording) this.detail.update({ recording, span: recording.span, lanes: lanesOf(recording) });
      const margin = Math.max(CONTEXT_SECONDS, (end - start) / 2);
      if (!keepZoom) this.detail.show(start - margin, end + margin);
      for (const timeline of this.#timelines) timeline.reveal(start, end);
      this.#update({ highlight: { recording, start, end }, cursor: null });
      Object.assign(byId("elan"), { hidden: !recording.elan, href: `./review/${encodeURIComponent(recording.elan)}` });
    }
    this.#play();
    // Where both cannot be in view, what has the focus wins.
    const focused = this.element.contains(document.activeElement) ? [document.activeElement] : [];
    for (const each of [this.element, anchor.element, ...focused]) each.scrollIntoView({ block: "nearest" });
  }

  close() {
    this.#leave();
    this.player.unload();
    [this.moment, this.anchor, this.#url, this.#loading, this.element.hidden] = [null, null, null, false, true];
    byId("explorer").append(this.element);
  }

  get #timelines() {
    return [this.detail, this.anchor?.timeline].filter(Boolean);
  }

  #update(changes) {
    for (const timeline of this.#timelines) timeline.update(changes);
  }

  #leave() {
    this.#update({ highlight: null, cursor: null });
    this.anchor?.element.removeAttribute("aria-current");
  }

  // Moves the panel, while the picked item stays where it is on the screen and the focus where it was.
  #place(anchor) {
    if (anchor === this.anchor) return;
    const [focused, top] = [document.activeElement, anchor.element.getBoundingClientRect().top];
    this.#leave();
    this.anchor = anchor;
    anchor.element.setAttribute("aria-current", "true");
    anchor.element.after(this.element);
    this.element.hidden = false;
    focused.focus({ preventScroll: true });
    scrollBy(0, anchor.element.getBoundingClientRect().top - top);
  }

  #line(label, details) {
    return make("div", {}, chip(label), make("small", {}, details.join(", ")));
  }

  #pieces(side) {
    const pieces = piecesIn(this.moment, side);
    const longest = pieces.toSorted((one, other) => other.end - other.start - (one.end - one.start)).slice(0, MAX_PIECES);
    const lines = pieces
      .filter((piece) => longest.includes(piece))
      .map((piece) => this.#line(piece.label, [...(pieces.length > 1 ? [range(piece)] : []), ...sure(piece.confidence)]));
    const more = pieces.length - lines.length;
    return more ? [...lines, make("small", {}, `and ${more} briefer`)] : lines;
  }

  #frames() {
    const inside = framesIn(this.moment);
    const count = Math.min(MAX_FRAMES, inside.length);
    if (!count) return [make("p", { className: "note" }, "The report has no video that plays here, and no frame of this moment.")];
    return Array.from({ length: count }, (_, index) => {
      const [time, src] = inside[Math.floor(((index + 0.5) * inside.length) / count)];
      return make("figure", {}, make("img", { src, alt: "" }), make("figcaption", {}, clock(time, 2)));
    });
  }

  async #play() {
    const { moment, player } = this;
    const { video } = moment.recording;
    // A video may start after its recording does.
    const { url = null, pace, offset } = moment.end > video?.offset ? video : {};
    const show = (plays) => ([player.video.hidden, byId("replay").hidden, byId("frames").hidden] = [!plays, !plays, plays]);
    if (url !== this.#url || !url) {
      [this.#url, this.#loading] = [url, url ? player.load(url) : player.unload()];
      show(Boolean(url));
    }
    const playable = Boolean(await this.#loading);
    if (moment !== this.moment) return;
    show(playable);
    if (playable) player.play(Math.max(0, moment.start - offset) * pace, (moment.end - offset) * pace);
  }
}
