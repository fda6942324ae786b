// Joins the parts of the labelling page, and keeps them in step with the server.
import { ask, REST, UNCHECKED } from "./common.js";
import { Advice, Editor } from "./editor.js";
import { at, isGesture } from "./intervals.js";
import { bindKeys } from "./keys.js";
import { Lanes } from "./lanes.js";
import { Recordings } from "./recordings.js";
import { chooseSimilar } from "./similar.js";
import { copying, Stage } from "./stage.js";

const POLL_MILLISECONDS = 500;
const LIST_MILLISECONDS = 2000;
const MAX_CLASS_BUTTONS = 200;
// A long recording opens on this much of its time.
const FIRST_VIEW_SECONDS = 180;

const stage = new Stage(onTime);
const editor = new Editor(stage.player, { onChange, open: (id) => open(id ?? recordings.neighbour(1, { due: true })) });
const lanes = new Lanes(editor, act);
const recordings = new Recordings();
// `id` is the recording that is wanted, which is the editor's once it has loaded.
const page = { id: "", classes: [], proposed: 0, listing: "", listed: 0, stretch: null, seen: [], faults: {}, waiting: 0, acted: 0 };
let queue = Promise.resolve();

// Runs actions one after another, so that each works on what the one before it saved.
function act(action) {
  const [id, time] = [page.id, stage.player.playing ? stage.player.time : null];
  page.waiting++;
  queue = queue.then(async () => {
    try {
      editor.pressed = id === page.id && stage.player.time > time ? time : null;
      editor.onTime();
      const steps = editor.done.length;
      await action();
      report({ action: "" });
      onChange();
      if (editor.done.length !== steps) page.listed = 0;
    } catch (error) {
      if (error instanceof Advice) byId("hint").textContent = error.message;
      else if (error.constructor === Error) report({ action: error.message });
      else reportError(error);
    }
    editor.pressed = null;
    page.waiting--;
    page.acted++;
    showSaved();
  });
  showSaved();
}

function report(faults) {
  const text = [...new Set(Object.values(Object.assign(page.faults, faults)))].filter(Boolean).join("\n");
  if (byId("problem").textContent !== text) byId("problem").textContent = text;
}

function showSaved() {
  const failed = page.faults.action;
  Object.assign(byId("saved"), { textContent: page.waiting ? "Working…" : failed ? "Not done" : "Saved", title: editor.labels?.file ?? "" });
  byId("saved").classList.toggle("mistake", Boolean(failed));
}

function onTime(time) {
  if (!editor.labels) return;
  editor.onTime();
  lanes.follow();
  if (!lanes.dragging) lanes.timeline.reveal(time);
  const { frames } = stage.player;
  byId("time").textContent = clock(time, 3) + (frames ? `, frame ${Math.max(0, bisect(frames, (each) => each > time) - 1)}` : "");
}

function onChange() {
  const { labels, selection } = editor;
  lanes.draw();
  const pieces = labels ? [...editor.pieces.values()].flat() : [];
  const proposed = pieces.some((each) => each.proposed);
  const needs = { undo: editor.done.length, redo: editor.undone.length, accept: proposed, play: Boolean(labels?.videos.length), help: true, next: true };
  for (const button of document.querySelectorAll("[data-action]")) button.disabled = !(needs[button.dataset.action] ?? labels);
  if (!labels) return void (byId("hint").textContent = "");
  const general = [
    [!pieces.some((each) => each.proposed || each.label === UNCHECKED), "All of this is checked. N goes to what is most worth labelling."],
    [!page.classes.length, "Add a class, drag along the lane over a gesture, and press the class's number."],
    [proposed, "Enter plays a proposal, and accepts it when pressed again. Or play on, and press Enter for all that has played."],
    [true, "Drag over a gesture, or press I at its start, and then press a class's number. 0 calls the other time that has played rest."],
  ].find(([holds]) => holds)[1];
  const keys = selection?.proposed ? `Enter accepts${editor.clips ? "" : ", X rejects"}, and a number gives another class.` : "A number gives it a class.";
  byId("hint").textContent = selection ? `${selection.open ? "The stretch follows the cursor" : editor.describe(selection)}. ${keys}` : general;
}

async function open(id, stretch = null) {
  if (id == null) throw new Advice("The list has no further recording.");
  if (id !== page.id) {
    Object.assign(page, { id, proposed: 0 });
    if (location.hash !== `#${encodeURIComponent(id)}`) history[location.hash ? "pushState" : "replaceState"](null, "", `#${encodeURIComponent(id)}`);
    byId("title").textContent = id;
    byId("about").textContent = byId("time").textContent = "";
    recordings.highlight(id);
    stage.say("");
    lanes.trace = [];
    editor.setLabels(null);
  }
  page.stretch = stretch;
  await update(await ask("state", { id }));
}

// Takes in the server's state, and asks for whatever that shows to have changed.
async function update(state) {
  const { id } = page;
  document.title = `${id} · ${state.name} · kinesic`;
  editor.clips = state.clips;
  showClasses(state.classes);
  showWork(state.workers);
  report({ files: state.fault ?? "", server: "" });
  byId("notice").textContent = state.notice;
  if (state.copying != null) stage.say(copying(state.copying));
  if (lanes.dragging) return;
  const first = !editor.labels;
  if (state.version && state.version !== editor.labels?.version) {
    const labels = await ask("labels", { id });
    if (labels.version !== editor.labels?.version) editor.setLabels(labels);
    if (first) begin(labels);
  }
  if (editor.labels && state.proposed !== page.proposed) {
    const proposals = await ask("proposals", { id });
    if (lanes.dragging) return;
    page.proposed = state.proposed;
    editor.setProposals(proposals);
    byId("lanes").dataset.change = proposals.change;
  }
  byId("lanes").dataset.proposed = page.proposed;
  if (editor.labels && page.stretch) {
    editor.playAround(page.stretch);
    const { start, end } = editor.selection;
    lanes.timeline.show(start - (end - start), end + (end - start));
    page.stretch = null;
  }
  if (String(state.listing) !== page.listing && Date.now() > page.listed + LIST_MILLISECONDS) {
    Object.assign(page, { listing: String(state.listing), listed: Date.now() });
    recordings.set(await ask("recordings"));
  }
}

// Shows a recording that has just been opened, from its first unchecked moment.
function begin(labels) {
  const { start } = editor.saved.get(editor.tier).find((each) => each.label === UNCHECKED) ?? { start: labels.span[0] };
  byId("about").textContent = [...labels.about, labels.test && "for testing, so it gets no proposals"].filter(Boolean).join(" · ");
  lanes.timeline.update({ span: labels.span });
  lanes.timeline.show(start - FIRST_VIEW_SECONDS / 10, start + 0.9 * FIRST_VIEW_SECONDS);
  editor.watched = { start, end: start };
  editor.seek(start);
  showVideo();
}

async function showVideo() {
  const { labels } = editor;
  if ((await stage.show(labels)) && editor.selection && !editor.selection.open) editor.select(editor.selection, { play: true });
  if (labels.videos.length) return;
  const trace = await ask("movement", { id: labels.id }).catch(() => []);
  if (labels.id === page.id) lanes.trace = trace.map(([start, end, level]) => ({ start, end, level, pattern: "bar", colour: "#4f86b5" }));
  lanes.draw();
}

function showClasses(classes) {
  if (JSON.stringify(classes) === page.spelt) return;
  Object.assign(page, { spelt: JSON.stringify(classes), classes: classes.map(([name]) => name) });
  lanes.colours = new Map(classes);
  const button = (label, name, colour, key) => {
    const swatch = make("i", { className: "swatch" });
    swatch.style.background = colour;
    const onclick = () => act(() => editor.labels && editor.label(label));
    const remove = () => act(() => ask("classes/remove", {}, label));
    return make(
      "div",
      { className: "row" },
      make("button", { title: name, onclick }, swatch, make("span", {}, name), key < 10 ? make("kbd", {}, key) : ""),
      make("button", { className: "remove", title: `Remove ${name}, if no label has it`, disabled: !key, onclick: remove }, "×"),
    );
  };
  const buttons = classes.slice(0, MAX_CLASS_BUTTONS).map(([name, colour], index) => button(name, name, colour, index + 1));
  byId("classes").replaceChildren(...buttons, editor.clips ? "" : button(REST, "rest", "#8f99a355", 0));
  byId("names").replaceChildren(...page.classes.map((value) => make("option", { value })));
  onChange();
}

function showWork(workers) {
  const busy = workers.filter(({ share }) => share != null);
  const parts = busy.flatMap(({ text, share }) => [text, make("progress", { value: share, ariaLabel: text })]);
  byId("work").replaceChildren(...(busy.length ? parts : workers.filter(({ failed }) => !failed).map(({ text }) => text)));
  report({ workers: workers.filter(({ failed }) => failed).map(({ text }) => text).join("\n") });
}

// An answer is dropped if an action has finished since it was asked for, because it may be older than the page.
async function poll() {
  const { id, acted } = page;
  try {
    const state = await ask("state", { id });
    await (queue = queue.then(() => acted === page.acted && update(state)).catch((error) => report({ server: error.message })));
  } catch (error) {
    report({ server: error.message });
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

async function goToDoubt() {
  const found = await ask("next", {}, page.seen);
  page.seen = found ? [...page.seen, [found.id, found.start]] : [];
  await (found ? open(found.id, found) : open(recordings.neighbour(1, { due: true })));
}

function showSimilar() {
  const under = at(editor.pieces.get(editor.tier), editor.cursor);
  const example = editor.selection ?? (isGesture(under) ? under : null);
  if (!(example?.start < example?.end)) throw new Advice("First select the stretch to look for.");
  stage.player.pause();
  chooseSimilar(page.id, example, page.classes).then((edits) => edits.length && act(() => editor.save(edits)));
}

const frameSeconds = () => (stage.player.frames?.length > 1 ? stage.player.frames[1] - stage.player.frames[0] : 0.04);
const PAGE_ACTIONS = {
  help: () => byId("help").showModal(),
  next: goToDoubt,
  previous: () => open(recordings.neighbour(-1)),
  following: () => open(recordings.neighbour(1)),
  undo: () => editor.undo(),
  redo: () => editor.redo(),
};
const RECORDING_ACTIONS = {
  play: () => editor.togglePlay(),
  back: () => editor.step(-1),
  forward: () => editor.step(1),
  backSecond: () => editor.seek(stage.player.time - 1),
  forwardSecond: () => editor.seek(stage.player.time + 1),
  home: () => editor.seek(0),
  end: () => editor.seek(Infinity),
  slower: () => stage.changeSpeed(-1),
  faster: () => stage.changeSpeed(1),
  mute: () => (stage.player.video.muted = !stage.player.video.muted),
  markStart: () => editor.markStart(),
  markEnd: () => editor.markEnd(),
  selectAll: () => editor.selectAll(),
  before: () => editor.walk(-1),
  after: () => editor.walk(1),
  tierUp: () => editor.changeTier(-1),
  tierDown: () => editor.changeTier(1),
  accept: () => editor.accept(),
  reject: () => editor.reject(),
  clear: () => editor.clear(),
  split: () => editor.split(),
  moveStart: () => editor.moveEdge("start"),
  moveEnd: () => editor.moveEdge("end"),
  nudgeBack: () => editor.move(-frameSeconds()),
  nudgeOn: () => editor.move(frameSeconds()),
  similar: showSimilar,
  zoomIn: () => lanes.timeline.zoom(2),
  zoomOut: () => lanes.timeline.zoom(0.5),
  deselect: () => {
    lanes.cancel();
    editor.watched = { start: editor.cursor, end: editor.cursor };
    editor.select(null);
  },
};

bindKeys(
  (name) => {
    if (name === "name") byId("name").focus(); // At once, or the next letters would be taken for keys.
    else act(PAGE_ACTIONS[name] ?? (() => editor.labels && RECORDING_ACTIONS[name]()));
  },
  (digit) =>
    act(() => {
      const label = digit ? page.classes[digit - 1] : editor.clips ? undefined : REST;
      if (label == null) throw new Advice(`No class has the number ${digit}. Press C to add one.`);
      return editor.labels && editor.label(label);
    }),
);
byId("adding").onsubmit = (event) => {
  event.preventDefault();
  const [field, name] = [byId("name"), byId("name").value.trim()];
  field.value = "";
  field.blur();
  act(async () => {
    if (!name) return;
    const [before, { name: known }] = [page.classes, await ask("classes", {}, name)];
    await update(await ask("state", { id: page.id }));
    // A clip is always selected, so a new class is only added.
    if (editor.selection && (!editor.clips || before.includes(known))) await editor.label(known);
  });
};
byId("stream").onchange = () => editor.labels && showVideo();
addEventListener("beforeunload", (event) => page.waiting && event.preventDefault());

const idInAddress = () => new URLSearchParams(`id=${location.hash.slice(1)}`).get("id");
addEventListener("hashchange", () => {
  document.activeElement.blur(); // The keys now belong to the recording.
  act(() => open(idInAddress() || null));
});
act(async () => {
  try {
    recordings.set(await ask("recordings"));
    const known = recordings.all.some(([id]) => id === idInAddress());
    await open(known ? idInAddress() : (recordings.neighbour(1, { due: true }) ?? recordings.all[0][0]));
  } finally {
    poll();
  }
});
