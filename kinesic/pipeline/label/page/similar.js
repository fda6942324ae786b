// Shows stretches like one as clips that play, and gives those that are chosen one class.
import { address, ask, between, FROM_PROPOSAL } from "./common.js";

// Returns the edits that were asked for once the dialog closes, which may be none.
export async function chooseSimilar(id, example, classes) {
  const [dialog, holder, note, choice] = ["similar", "hits", "similar-note", "similar-class"].map(byId);
  const boxes = () => [...holder.querySelectorAll("input")];
  const count = () => {
    const chosen = boxes().filter(({ checked }) => checked).length;
    Object.assign(byId("apply"), { disabled: !chosen || !choice.value, textContent: `Label ${chosen}` });
  };
  choice.replaceChildren(...classes.map((name) => make("option", { value: name, selected: name === example.label }, name)));
  byId("tick-all").onclick = () => {
    const all = boxes().every(({ checked }) => checked);
    for (const box of boxes()) box.checked = !all;
    count();
  };
  [dialog.onchange, dialog.returnValue, note.textContent] = [count, "", "Searching…"];
  count();
  dialog.showModal();
  const closed = new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  let [hits, wanted] = [[], true];
  ask("similar", { id, start: example.start, end: example.end, tier: example.tier }).then(
    (found) => {
      if (!wanted) return;
      hits = found;
      note.textContent = hits.length ? "Unchecked stretches, the most alike first. Choose those that are right." : "No unchecked stretch is like it.";
      holder.replaceChildren(...hits.map(card));
      boxes()[0]?.focus();
    },
    (error) => wanted && (note.textContent = error.message),
  );
  await closed;
  wanted = false;
  const chosen = dialog.returnValue === "apply" ? hits.filter((_, index) => boxes()[index].checked) : [];
  holder.replaceChildren();
  return [...Map.groupBy(chosen, (hit) => hit.id)].map(([id, own]) => ({
    id,
    version: own[0].version,
    intervals: own.map(({ start, end }) => ({ start, end, label: choice.value, tier: example.tier, cells: FROM_PROPOSAL })),
  }));
}

function card(hit) {
  const src = address("media/clip", { id: hit.id, start: hit.start, end: hit.end });
  const video = hit.video ? make("video", { src, autoplay: true, loop: true, muted: true, playsInline: true }) : "";
  return make("label", {}, video, make("input", { type: "checkbox" }), `${hit.id}, ${between(hit)}`);
}
