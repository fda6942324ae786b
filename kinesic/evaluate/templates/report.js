// The report's lists. What they show is all in the page's address, so Back, reloading and links need nothing more.
"use strict";

const PAGE_SIZE = { timelines: 10, cards: 18 };
const form = byId("filters");
const FILTERS = [...form.elements].map(({ name }) => name);
const panel = new MomentPanel(pick);
const counted = (number) => number.toLocaleString("en");

// The moments that pass the filters, and the anchors of those on this page: { moment, element, timeline }.
let [found, anchors] = [[], []];

const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const listName = () => (Object.hasOwn(LISTS, state().show) ? state().show : "recordings");
const drawsTimelines = () => listName() === "recordings" && !data.clips;
const pageSize = () => PAGE_SIZE[drawsTimelines() ? "timelines" : "cards"];

// Returns the address of the present list with some changes, on its first page and with no moment open.
function address(changes = {}) {
  const all = { ...state(), page: "", open: "", from: "", to: "", ...changes };
  return `#${new URLSearchParams(Object.entries(all).filter(([, value]) => value !== ""))}`;
}

function go(hash, { replace = false } = {}) {
  history[replace || hash === location.hash ? "replaceState" : "pushState"](null, "", hash);
  render();
}

// Returns a test of moments. All filters are exact, but for an id that no recording has, which may be a part of one.
function filter({ id = "", truth, predicted, ...rest }) {
  const text = id.trim();
  const named = data.recordings.filter((each) => [text, `${text} (${each.tier})`].includes(each.id));
  const candidates = named.length ? named : data.recordings.filter((each) => each.id.toLowerCase().includes(text.toLowerCase()));
  const keys = FILTERS.filter((key) => rest[key]);
  const recordings = new Set(candidates.filter((each) => keys.every((key) => each[key] === rest[key])));
  const fits = (moment) => (!truth || moment.truth === truth) && (!predicted || moment.predicted === predicted);
  const has = (moment, side, label) => !label || piecesIn(moment, side).some((piece) => piece.label === label);
  return (moment) => {
    if (!recordings.has(moment.recording)) return false;
    if ("truth" in moment) return fits(moment);
    if (truth && predicted && truth !== predicted) return moment.recording.mistakes.some(fits);
    return has(moment, "truth", truth) && has(moment, "predicted", predicted);
  };
}

function timelineRow(moment) {
  const { recording } = moment;
  const details = Object.entries(recording.scores).map(([name, value]) => `${name} ${value.toFixed(1)}`);
  if (recording.subject) details.unshift(`subject ${recording.subject}`);
  const spans = [...details, range(moment)].map((text) => make("span", {}, text));
  const element = make("div", { className: "recording" }, make("p", {}, make("b", {}, recording.id), ...spans));
  const anchor = { moment, element };
  const name = `${recording.id}: Enter shows the first mistake, and the arrow keys step`;
  anchor.timeline = new RecordingTimeline(element, { name }, (picked) => pick(picked, anchor));
  const wanted = SIDES.map((side) => state()[side]).filter(Boolean);
  anchor.timeline.update({ recording, span: recording.span, lanes: lanesOf(recording, wanted) });
  return anchor;
}

function card(moment) {
  const { recording, truth, predicted, confidence } = moment;
  const frames = framesIn(moment);
  const picture = frames.length ? [make("img", { src: frames[frames.length >> 1][1], alt: "" })] : [];
  // A gesture can be unmatched though both sides have its class.
  const agreed = { missed: "merged with another", extra: "split from another" }[listName()] ?? "right";
  const verb = truth === "?" ? make("small", {}, "predicted") : make("small", { className: "mistake" }, "taken for");
  const outcome = truth === predicted ? [make("small", {}, agreed)] : [verb, " ", chip(predicted)];
  const where = [data.clips ? recording.subject && `subject ${recording.subject}` : range(moment), ...sure(confidence)];
  const element = make(
    "button",
    { type: "button", className: "card", onclick: () => pick(moment, anchor) },
    ...picture,
    make("span", {}, chip(truth), make("br"), ...outcome),
    make("small", {}, recording.id),
    make("small", {}, where.filter(Boolean).join(", ")),
  );
  const anchor = { moment, element };
  return anchor;
}

function showFilters(now) {
  for (const control of form.elements) {
    const value = now[control.name] ?? "";
    if (control.options && ![...control.options].some((option) => option.value === value)) control.add(new Option(value, value));
    if (control.value !== value) control.value = value;
    control.parentElement.hidden = !value && control.options?.length < 3;
  }
  Object.assign(byId("clear"), { hidden: !FILTERS.some((key) => now[key]), href: `#show=${listName()}` });
}

function render() {
  const [now, name, size] = [state(), listName(), pageSize()];
  const passes = filter(now);
  panel.close();
  showFilters(now);
  for (const tab of byId("tabs").children) {
    const own = LISTS[tab.dataset.show].filter(passes);
    Object.assign(tab, { href: address({ show: tab.dataset.show }), ariaCurrent: tab.dataset.show === name ? "page" : null });
    tab.lastChild.textContent = counted(own.length);
    if (tab.ariaCurrent) [found, byId("about").textContent] = [own, tab.dataset.note];
  }
  // Where a report has reached its limit of frames, the mistakes that have one come first.
  const framed = new Set(["recordings", "review"].includes(name) ? [] : found.filter((each) => framesIn(each).length));
  if (framed.size && framed.size < found.length) {
    found = [...framed, ...found.filter((each) => !framed.has(each))];
    byId("about").append(` The ${counted(framed.size)} that have a frame in this report lead the list.`);
  }
  const pages = Math.ceil(found.length / size);
  const page = clamp(parseInt(now.page) || 1, 1, pages);
  const first = (page - 1) * size;
  anchors = found.slice(first, first + size).map(drawsTimelines() ? timelineRow : card);
  byId("list").className = drawsTimelines() ? "" : "cards";
  byId("list").replaceChildren(...anchors.map(({ element }) => element));
  if (!data.clips) byId("colours").hidden = !drawsTimelines();
  const shown = `${counted(first + 1)}–${counted(first + anchors.length)} of ${counted(found.length)}`;
  byId("status").textContent = found.length ? shown : "There are none.";
  Object.assign(byId("earlier"), { hidden: page <= 1, href: address({ page: page - 1 }) });
  Object.assign(byId("later"), { hidden: page >= pages, href: address({ page: page + 1 }) });
  reopen(now);
}

function reopen({ open, from, to }) {
  const own = anchors.filter(({ moment }) => moment.recording.id === open);
  const [start, end] = [Number(from), Number(to)];
  const anchor = own.find(({ moment }) => moment.start === start && moment.end === end) ?? own[0];
  if (anchor) pick(start < end ? { recording: anchor.moment.recording, start, end } : anchor.moment, anchor);
}

function pick(moment, anchor, keepZoom = false) {
  const place = { page: state().page ?? "", open: moment.recording.id, from: moment.start, to: moment.end };
  history.replaceState(null, "", address(place));
  const alone = drawsTimelines() ? !mistakesOf(moment.recording).length : found.length < 2;
  for (const id of ["previous", "next"]) byId(id).hidden = alone;
  byId("next").textContent = drawsTimelines() ? "Next mistake" : "Next";
  panel.open(moment, anchor, keepZoom);
}

const mistakesOf = (recording) => recording.mistakes.filter(filter(state()));

// Goes to the recording's next mistake, or to the next card. Both go round.
function step(by) {
  const { moment, anchor } = panel;
  if (drawsTimelines()) {
    const own = mistakesOf(moment.recording);
    const index = by > 0 ? bisect(own, ({ start }) => start > moment.start) : bisect(own, ({ start }) => start >= moment.start) - 1;
    return pick(own.at(index % own.length), anchor);
  }
  const index = (found.indexOf(anchor.moment) + by + found.length) % found.length;
  if (!anchors.some((each) => each.moment === found[index])) go(address({ page: Math.floor(index / pageSize()) + 1 }));
  pick(found[index], anchors[index % pageSize()]);
  byId(by > 0 ? "next" : "previous").focus();
}

function closePanel() {
  const { anchor } = panel;
  if (!anchor) return;
  history.replaceState(null, "", address({ page: state().page ?? "" }));
  panel.close();
  (anchor.timeline?.canvas ?? anchor.element).focus();
}

// Follows a link to a list, and brings that list and the focus into view.
function follow(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.hash || "#");
  if (link.closest("#tabs")) return;
  byId("explorer").scrollIntoView();
  (anchors[0]?.timeline?.canvas ?? anchors[0]?.element ?? form.elements.id).focus({ preventScroll: true });
}

const inOrder = new Intl.Collator("en", { numeric: true }).compare;
for (const select of form.querySelectorAll("select")) {
  const values = SIDES.includes(select.name) ? COLOURS.keys() : data.recordings.map((each) => each[select.name]);
  for (const value of [...new Set(values)].filter(Boolean).sort(inOrder)) select.add(new Option(value, value));
}
form.addEventListener("submit", (event) => event.preventDefault());
for (const control of form.elements) {
  const changed = () => address({ [control.name]: control.value });
  if (control.options) control.onchange = () => go(changed());
  // A whole typed word is one step back.
  else control.oninput = () => go(changed(), { replace: Boolean(state().id) });
}
byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
byId("close").onclick = closePanel;
document.addEventListener("keydown", (event) => event.key === "Escape" && closePanel());
document.addEventListener("click", follow);
addEventListener("popstate", render);
render();
if (location.hash && !panel.moment && performance.getEntriesByType("navigation")[0]?.type === "navigate") {
  byId("explorer").scrollIntoView();
}
