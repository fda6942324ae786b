// Draws the recordings a page at a time, and shows the moment that is clicked. Names only ever become text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const FIRST_PAGE = data.clips ? 12 : 8;
const NEXT_PAGES = 50;
const MAX_FRAMES = 6;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const nameOf = (segment) => data.classes[segment[2]][0];
const percent = (value) => (value == null ? "–" : `${Math.round(value)}%`);
const range = (start, end) => `${start.toFixed(1)}–${end.toFixed(1)} s`;
const cell = (content, className = "") => make("td", { className }, content);

function lane(recording, side) {
  const [first, last] = recording.span;
  const element = make("div", { className: `lane ${side}` });
  for (const segment of recording[side]) {
    const [start, end] = [Math.max(first, segment[0]), Math.min(last, segment[1])];
    if (end <= start) continue;
    const confidence = segment[3];
    const sure = confidence == null ? "" : `, ${percent(confidence)} sure`;
    const title = `${side} ${nameOf(segment)}, ${range(start, end)}${sure}`;
    const button = make("button", { title, onclick: () => show(recording, start, end, title) });
    button.style.left = `${(100 * (start - first)) / (last - first)}%`;
    button.style.width = `${(100 * (end - start)) / (last - first)}%`;
    button.style.setProperty("--colour", data.classes[segment[2]][1]);
    button.style.setProperty("--sure", `${confidence ?? 100}%`);
    element.append(button);
  }
  return element;
}

function timeline(recording) {
  const details = Object.entries(recording.scores).map(([name, value]) => `${name} ${value.toFixed(1)}`);
  if (recording.subject) details.unshift(`subject ${recording.subject}`);
  details.push(range(...recording.span));
  const heading = make("p", {}, make("b", {}, recording.id), make("span", {}, details.join("  ·  ")));
  return make("div", { className: "recording" }, heading, lane(recording, "truth"), lane(recording, "predicted"));
}

// The button lets a keyboard reach the row; its click bubbles up.
function clickableRow(id, onclick, ...cells) {
  return make("tr", { className: "clickable", onclick }, cell(make("button", { className: "link" }, id)), ...cells);
}

function clipRow(clip) {
  const [truth, predicted] = [nameOf(clip.truth[0]), nameOf(clip.predicted[0])];
  return clickableRow(
    clip.id,
    () => show(clip, ...clip.span, `${truth}, predicted ${predicted}`),
    cell(clip.subject ?? "–"),
    cell(truth),
    cell(predicted, clip.scores.accuracy === 0 ? "mistake" : ""),
    cell(percent(clip.predicted[0][3]), "number"),
  );
}

function reviewRow(item) {
  const recording = data.recordings[item.row];
  const row = clickableRow(
    recording.id,
    () => show(recording, item.start, item.end, `${item.truth}, predicted ${item.predicted}`),
    ...(data.clips ? [] : [cell(range(item.start, item.end))]),
    cell(item.reason),
    cell(item.truth),
    cell(item.predicted),
    cell(percent(item.confidence == null ? null : 100 * item.confidence), "number"),
  );
  if (item.file) row.append(cell(make("a", { href: `./review/${encodeURIComponent(item.file)}` }, "ELAN")));
  return row;
}

function framesOf(recording, start, end) {
  if (!recording.frames.length) {
    return make("p", { className: "note" }, "The report has no video that this browser plays, and no frames, of this recording.");
  }
  const distance = ([time]) => Math.abs(time - (start + end) / 2);
  const inside = recording.frames.filter(([time]) => start <= time && time < end);
  const step = Math.ceil(inside.length / MAX_FRAMES);
  const nearest = recording.frames.reduce((best, frame) => (distance(frame) < distance(best) ? frame : best));
  const figures = (inside.length ? inside.filter((_, index) => index % step === 0) : [nearest]).map(([time, src]) => {
    const caption = `${time.toFixed(1)} s${inside.length ? "" : ", the nearest frame"}`;
    return make("figure", {}, make("img", { src, alt: caption }), make("figcaption", {}, caption));
  });
  return make("div", { className: "frames" }, ...figures);
}

function show(recording, start, end, caption) {
  const stage = byId("stage");
  byId("caption").textContent = `${recording.id}: ${caption}`;
  byId("moment").hidden = false;
  if (!recording.video) return stage.replaceChildren(framesOf(recording, start, end));
  // The fragment makes the browser start and stop at the segment's ends.
  const src = `${recording.video}#t=${start.toFixed(3)},${end.toFixed(3)}`;
  const video = make("video", { src, controls: true, muted: true, autoplay: true, playsInline: true });
  // A file whose sound alone can be decoded loads without an error, and has no width.
  video.onerror = video.onloadedmetadata = () => {
    if (video.isConnected && (video.error || !video.videoWidth)) stage.replaceChildren(framesOf(recording, start, end));
  };
  stage.replaceChildren(video);
}

function hide() {
  byId("moment").hidden = true;
  byId("stage").replaceChildren();
}

let found = [];

function extend(count) {
  const list = byId("recordings");
  const shown = list.childElementCount;
  list.append(...found.slice(shown, shown + count).map(data.clips ? clipRow : timeline));
  const left = found.length - list.childElementCount;
  byId("more").hidden = !left;
  byId("more").textContent = `Show more (${left.toLocaleString("en")} left)`;
}

function search() {
  const wanted = byId("find").value.trim().toLowerCase();
  const matches = (text) => text?.toLowerCase().includes(wanted);
  const classes = data.classes.map(([name]) => matches(name));
  const hasClass = (segments) => segments.some((segment) => classes[segment[2]]);
  found = data.recordings.filter(
    (each) => matches(each.id) || matches(each.subject) || hasClass(each.truth) || hasClass(each.predicted),
  );
  byId("recordings").replaceChildren();
  extend(FIRST_PAGE);
}

byId("find").oninput = search;
byId("more").onclick = () => extend(NEXT_PAGES);
byId("close").onclick = hide;
document.addEventListener("keydown", (event) => event.key === "Escape" && hide());
byId("review")?.append(...data.review.map(reviewRow));
search();
