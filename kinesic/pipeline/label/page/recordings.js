// The list of recordings. Only the rows that are in view are elements, so its length costs nothing.
import { percent } from "./common.js";

const ROW_PIXELS = 26;
const PROGRESS = { none: "not checked", part: "partly checked", all: "checked" };

export class Recordings {
  all = [];
  #shown = [];
  #open = null;

  constructor() {
    byId("find").oninput = byId("order").onchange = () => this.#arrange();
    byId("list").onscroll = () => this.#draw();
    new ResizeObserver(() => this.#draw()).observe(byId("list"));
  }

  // Takes rows of [id, progress, doubt].
  set(rows) {
    this.all = rows;
    const checked = rows.filter(([, progress]) => progress === "all").length;
    byId("totals").textContent = `${checked.toLocaleString("en")} of ${rows.length.toLocaleString("en")} checked`;
    this.#arrange();
  }

  highlight(id) {
    this.#open = id;
    const [list, top] = [byId("list"), ROW_PIXELS * this.#shown.findIndex(([each]) => each === id)];
    if (top >= 0) list.scrollTop = clamp(list.scrollTop, top + ROW_PIXELS - list.clientHeight, top);
    this.#draw();
  }

  // Returns the id after or before the open one. With `due`, it is the next that is unfinished, going round.
  neighbour(direction, { due = false } = {}) {
    const at = this.#shown.findIndex(([id]) => id === this.#open);
    if (!due) return this.#shown[at + direction]?.[0];
    const others = [...this.#shown.slice(at + 1), ...this.#shown.slice(0, Math.max(0, at))];
    return others.find(([, progress]) => progress !== "all")?.[0];
  }

  #arrange() {
    const [wanted, order] = [byId("find").value.trim().toLowerCase(), byId("order").value];
    const kept = ([id, progress]) => order !== "due" || progress !== "all" || id === this.#open;
    this.#shown = this.all.filter((row) => row[0].toLowerCase().includes(wanted) && kept(row));
    const doubt = ([, progress, share]) => (progress === "all" ? -2 : (share ?? -1));
    if (order === "doubt") this.#shown.sort((a, b) => doubt(b) - doubt(a));
    byId("rows").style.height = `${ROW_PIXELS * this.#shown.length}px`;
    this.#draw();
  }

  #draw() {
    const { scrollTop, clientHeight } = byId("list");
    const first = Math.max(0, Math.floor(scrollTop / ROW_PIXELS) - 5);
    const rows = this.#shown.slice(first, first + Math.ceil(clientHeight / ROW_PIXELS) + 10);
    const holder = byId("rows");
    // Links are reused, so that none is replaced under the pointer or loses the focus.
    while (holder.children.length > rows.length) holder.lastChild.remove();
    while (holder.children.length < rows.length) holder.append(make("a", {}, make("i", {}), make("span", {}), make("small", {})));
    rows.forEach(([id, progress, doubt], index) => {
      const link = holder.children[index];
      const [mark, name, share] = link.children;
      Object.assign(link, { href: `#${encodeURIComponent(id)}`, title: `${id}: ${PROGRESS[progress]}` });
      link.style.top = `${ROW_PIXELS * (first + index)}px`;
      link.ariaCurrent = id === this.#open ? "true" : null;
      [mark.className, name.textContent] = [progress, id];
      share.textContent = doubt == null || progress === "all" ? "" : `${percent(doubt)} doubt`;
    });
  }
}
