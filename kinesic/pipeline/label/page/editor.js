// The open recording, its selection, and every action on them. It shows only what the server has saved.
import { ask, between, percent, REST, UNCHECKED } from "./common.js";
import { at, cut, holding, isGesture, movedBoundary, shifted, within, withProposals } from "./intervals.js";

// Shorter playing than this is a slip of the finger, and not a stretch that was watched.
const WATCHED_SECONDS = 0.05;
// A step of up to this much leaves nothing unseen.
const STEP_SECONDS = 0.25;

// Says what an action needs first. It is shown as a hint, and not as a fault.
export class Advice extends Error {}

export class Editor {
  labels = null;
  clips = false;
  tier = "";
  // By tier: the saved intervals, those with the proposals among them, and the model's doubt.
  saved = new Map();
  pieces = new Map();
  doubts = new Map();
  // A saved interval, a proposal, or a `stretch`, which follows the cursor while it is `open`.
  selection = null;
  // What has played without a jump.
  watched = { start: 0, end: 0 };
  // The player's time when the present action was asked for, if it has moved on since.
  pressed = null;
  undone = [];
  done = [];
  #fresh = new Map();
  #shown = new Map();

  constructor(player, { onChange, open }) {
    Object.assign(this, { player, onChange, open });
  }

  // The cursor as a boundary. On the last frame, it is the end, which no frame starts at.
  get cursor() {
    const [start, end] = this.labels.span;
    const time = this.pressed ?? this.player.time;
    return time >= this.player.snap(end - 0.002) ? end : Math.max(start, time);
  }

  // What Accept and the rest class act on.
  get target() {
    const [start, end] = [this.watched.start, Math.min(this.watched.end, this.pressed == null ? Infinity : this.cursor)];
    return this.selection ?? (end - start > WATCHED_SECONDS ? { start, end, tier: this.tier, stretch: true } : null);
  }

  setLabels(labels) {
    if (labels?.id !== this.labels?.id) [this.#fresh, this.#shown, this.doubts] = [new Map(), new Map(), new Map()];
    if (labels?.id !== this.labels?.id || !this.selection?.stretch) this.selection = null;
    [this.labels, this.saved] = [labels, new Map(labels?.tiers)];
    if (labels && !this.saved.has(this.tier)) this.tier = labels.tiers[0][0];
    this.#combine();
  }

  setProposals({ segments, doubts }) {
    [this.#fresh, this.doubts] = [Map.groupBy(segments, ({ tier }) => tier), new Map(doubts)];
    this.#combine();
  }

  select(selection, { play = false } = {}) {
    this.selection = selection;
    this.tier = selection?.tier ?? this.tier;
    if (play) {
      this.#jumped(selection.start);
      this.player.play(selection.start, selection.end, { loop: this.clips });
    }
    this.#combine();
  }

  seek(time) {
    const [start, end] = this.labels.span;
    this.player.pause();
    this.#jumped(this.player.snap(clamp(time, start, end)));
    this.player.seek(clamp(time, start, end - 0.002));
  }

  // Follows the player.
  onTime() {
    if (!this.labels) return;
    const { cursor, player, watched } = this;
    if (cursor - watched.end <= STEP_SECONDS + player.playing * player.video.playbackRate) watched.end = Math.max(watched.end, cursor);
    else this.watched = { start: cursor, end: cursor };
    const { anchor, open } = this.selection ?? {};
    if (open) Object.assign(this.selection, { start: Math.min(anchor, this.cursor), end: Math.max(anchor, this.cursor) });
  }

  togglePlay() {
    if (this.player.playing) return this.player.pause();
    const { selection } = this;
    const chosen = selection?.stretch && !selection.open && selection.start <= this.cursor && this.cursor <= selection.end;
    const [start, end] = chosen ? [selection.start, selection.end] : this.labels.span;
    const from = this.cursor >= this.player.snap(end - 0.002) ? start : this.cursor;
    if (!chosen && !selection?.open) this.select(null);
    this.#jumped(from);
    this.player.play(from, end);
  }

  step(frames) {
    this.player.step(frames);
    this.seek(this.player.time);
  }

  markStart() {
    const { cursor, tier } = this;
    this.select({ start: cursor, end: cursor, anchor: cursor, tier, stretch: true, open: true });
  }

  markEnd() {
    if (!this.selection?.stretch) throw new Advice("Press I where the stretch starts, and then O where it ends.");
    const anchor = this.selection.anchor ?? this.selection.start;
    const [start, end] = [anchor, this.cursor].sort((a, b) => a - b);
    this.select({ ...this.selection, start, end, open: false });
  }

  selectAll() {
    this.select({ start: this.labels.span[0], end: this.labels.span[1], tier: this.tier, stretch: true });
  }

  // Selects and plays a stretch, widened so that it cuts no gesture.
  playAround(stretch) {
    const gestures = within(this.pieces.get(this.tier), stretch).filter(isGesture);
    const [start, end] = [Math.min(stretch.start, gestures[0]?.start ?? Infinity), Math.max(stretch.end, gestures.at(-1)?.end ?? 0)];
    this.select({ start, end, tier: this.tier, stretch: true }, { play: true });
  }

  // Selects and plays the next or the previous gesture or proposal.
  walk(direction) {
    const items = this.pieces.get(this.tier).filter((each) => each.proposed || isGesture(each));
    const { start, end } = this.selection ?? { start: this.cursor, end: this.cursor };
    const found = direction > 0 ? items.find((each) => each.end > end) : items.findLast((each) => each.start < start);
    if (!found) throw new Advice(`No gesture or proposal comes ${direction > 0 ? "after" : "before"} this.`);
    this.select(found, { play: true });
  }

  changeTier(direction) {
    const tiers = [...this.saved.keys()];
    this.tier = tiers[clamp(tiers.indexOf(this.tier) + direction, 0, tiers.length - 1)];
    this.select(this.selection?.stretch ? Object.assign(this.selection, { tier: this.tier }) : null);
  }

  // Gives the selection a class. With none, it labels what has just played, or else the gesture at the cursor.
  async label(label) {
    const [saved, { target, cursor }] = [this.saved.get(this.tier), this];
    if (label === REST && !this.clips && (!target || target.stretch)) {
      if (!target) throw new Advice("0 calls rest what is selected or has just played. Play on, or select a stretch.");
      const gaps = within(saved, target).filter((each) => each.label === UNCHECKED);
      return this.#paint(gaps.map((gap) => ({ ...cut(gap, target), label })), "That is all checked. To make labels rest, reject them.");
    }
    const last = at(saved, cursor - 0.002);
    const played = target && last.label === UNCHECKED ? cut(last, { start: this.watched.start, end: cursor }) : null;
    const chosen = this.selection ?? played ?? this.#under();
    // A clip whose class is changed has nothing left of its proposal.
    const cells = this.clips && label !== chosen.label ? [] : chosen.cells;
    await this.#paint([{ ...chosen, label, cells }]);
    await this.#goOn(chosen);
  }

  async accept() {
    const { target } = this;
    const proposals = this.pieces.get(this.tier).filter((each) => each.proposed);
    if (!proposals.length) throw new Advice("There are no proposals here to accept.");
    // A gesture that has only begun to play is left for later, since its halves would count as two.
    const whole = (each) => this.selection || !isGesture(each) || (each.start > target.start - 0.1 && each.end < target.end + 0.1);
    const chosen = target ? within(proposals, target).filter(whole) : [];
    const slight = (each) => !isGesture(each) && Math.min(each.end, target.end) - Math.max(each.start, target.start) < STEP_SECONDS;
    if (!this.selection && chosen.every(slight)) {
      return this.select(proposals.find((each) => each.end > this.cursor) ?? proposals[0], { play: true });
    }
    const parts = chosen.map((each) => (this.selection || !isGesture(each) ? cut(each, target) : each));
    await this.#paint(parts, "The selection holds no proposal.");
    await this.#goOn(target);
  }

  async reject() {
    if (this.clips) throw new Advice("Give the clip its right class, or go on to the next with Page Down.");
    const chosen = this.selection ?? this.#under();
    if (chosen.proposed && chosen.label === REST) throw new Advice("Select what happens in this rest, and give that a class.");
    await this.#paint([{ ...chosen, label: REST, cells: chosen.proposed ? chosen.cells : [] }]);
    await this.#goOn(chosen);
  }

  clear() {
    return this.#paint([{ ...(this.selection ?? this.#under()), label: UNCHECKED, cells: [] }]);
  }

  // Splits a gesture in two, which accepts it if it is a proposal, and selects the second half.
  async split() {
    const { cursor } = this;
    const whole = at(this.pieces.get(this.tier), cursor);
    if (this.clips || whole.start === cursor || whole.end === cursor || !isGesture(whole)) {
      throw new Advice("To split a gesture, put the cursor inside it.");
    }
    await this.#paint([whole, { ...whole, start: cursor }]);
    this.select(at(this.saved.get(this.tier), cursor + 1e-5));
  }

  async moveBoundary(tier, from, to, { proposed }) {
    if (from !== to) await this.#paint(movedBoundary((proposed ? this.pieces : this.saved).get(tier), from, to));
  }

  async moveEdge(side) {
    const chosen = this.#segment();
    const moved = { ...chosen, [side]: this.cursor };
    if (moved.start >= moved.end) throw new Advice("A segment must start before it ends.");
    await this.moveBoundary(chosen.tier, chosen[side], moved[side], chosen);
    this.select(at(this.pieces.get(chosen.tier), (moved.start + moved.end) / 2));
  }

  async move(seconds, chosen = this.#segment()) {
    const [first, last] = this.labels.span;
    const shift = clamp(seconds, first - chosen.start, last - chosen.end);
    if (!shift) return;
    await this.#paint(shifted(this.saved.get(chosen.tier), chosen, shift));
    this.select(at(this.saved.get(chosen.tier), shift + (chosen.start + chosen.end) / 2));
  }

  // Saves edits, each { id, version, intervals }, as one step that can be undone.
  async save(edits) {
    this.done.push(await this.#send(edits));
    this.undone = [];
  }

  async undo(from = this.done, to = this.undone) {
    if (!from.length) throw new Advice(`There is nothing to ${from === this.done ? "undo" : "redo"}.`);
    const edits = from.at(-1);
    if (edits.length === 1 && edits[0].id !== this.labels?.id) await this.open(edits[0].id);
    try {
      to.push(await this.#send(edits));
      from.pop();
    } catch (error) {
      if (error.conflict) from.pop(); // It would undo someone else's work too.
      throw error;
    }
  }

  redo() {
    return this.undo(this.undone, this.done);
  }

  describe(each) {
    const name = { [REST]: this.clips ? REST : "rest", [UNCHECKED]: "not checked" };
    const what = each.stretch ? "Stretch" : Object.hasOwn(name, each.label) ? name[each.label] : each.label;
    const notes = each.proposed ? [`proposed, ${percent(each.confidence)} sure`] : (each.cells ?? []).map((cell) => cell.join(": "));
    return [what, between(each), ...notes].join(", ");
  }

  #segment() {
    if (this.clips || !this.selection || this.selection.stretch) throw new Advice("First select a gesture or a proposal.");
    return this.selection;
  }

  // Returns the labelled gesture that holds the cursor, or ends at it. A proposal has to be selected.
  #under() {
    const found = [this.cursor, this.cursor - 0.002].map((time) => at(this.saved.get(this.tier), time)).find(isGesture);
    if (!found) throw new Advice("First select a stretch: drag along the lane, or press I at its start.");
    return found;
  }

  #jumped(time) {
    this.pressed = null;
    if (time < this.watched.start - 0.002 || time > this.watched.end + STEP_SECONDS) this.watched = { start: time, end: time };
  }

  // New proposals wait wherever the old ones are selected or have been watched, so what is accepted is what was seen.
  #combine() {
    const { start, end } = this.watched;
    for (const [tier, intervals] of this.saved) {
      const seen = [this.selection?.tier === tier && this.selection, end - start > WATCHED_SECONDS && this.watched];
      const shown = holding(this.#shown.get(tier) ?? [], this.#fresh.get(tier) ?? [], seen.filter(Boolean));
      this.#shown.set(tier, shown);
      this.pieces.set(tier, withProposals(intervals, shown));
    }
    if (this.clips && this.labels) this.selection = this.pieces.get(this.tier)[0];
    this.onChange();
  }

  async #paint(intervals, otherwise = "The selection is empty. Move the cursor to where it ends.") {
    const real = intervals.filter(({ start, end }) => start < end);
    if (!real.length) throw new Advice(otherwise);
    await this.save([{ id: this.labels.id, version: this.labels.version, intervals: real }]);
  }

  async #send(edits) {
    const { undo, labels } = await ask("edits", this.labels ? { id: this.labels.id } : {}, edits);
    this.selection = null;
    this.setLabels(labels);
    return undo;
  }

  // After a proposal comes the next one, and after a clip the next clip.
  async #goOn(after) {
    if (this.clips) return this.open(null);
    const next = after.proposed && this.pieces.get(after.tier).find((each) => each.proposed && each.end > after.end + 1e-5);
    if (next) this.select(next, { play: true });
  }
}
