// The keys, by the name of their action, with the words of the help. Buttons name the same actions.

const KEYS = [
  ["Space", "play", "Play or pause"],
  ["← →", "back forward", "One frame back or on"],
  ["Shift+← Shift+→", "backSecond forwardSecond", "One second back or on"],
  ["Home End", "home end", "Go to the start or the end"],
  [", .", "slower faster", "Slower or faster"],
  ["M", "mute", "Sound off or on"],
  ["I O", "markStart markEnd", "Start or end a stretch at the cursor"],
  ["Ctrl+A", "selectAll", "Select the whole recording"],
  ["J K", "before after", "Play the gesture or proposal before or after"],
  ["↑ ↓", "tierUp tierDown", "The tier above or below"],
  ["1–9", "", "Give a class to the selection, or to what has played since the last label"],
  ["0", "", "Call its unchecked time rest"],
  ["C", "name", "Type a class, new or not"],
  ["Enter", "accept", "Accept the proposals that are selected, or that have just played"],
  ["X", "reject", "Reject: the selection is rest"],
  ["Delete Backspace", "clear clear", "Make the selection unchecked again"],
  ["S", "split", "Split at the cursor"],
  ["Shift+I Shift+O", "moveStart moveEnd", "Move the selection's start or end to the cursor"],
  ["Shift+J Shift+K", "nudgeBack nudgeOn", "Move the selection by a frame"],
  ["Ctrl+Z", "undo", "Undo"],
  ["Ctrl+Y Ctrl+Shift+Z", "redo redo", "Redo"],
  ["N", "next", "Go to what is most worth labelling"],
  ["L", "similar", "Show stretches like the selection"],
  ["PageUp PageDown", "previous following", "The recording before or after"],
  ["- +", "zoomOut zoomIn", "Zoom"],
  ["Escape", "deselect", "Select nothing"],
  ["?", "help", "Show these keys"],
];
const SPELLINGS = { " ": "Space", ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", "=": "+" };
const ACTIONS = new Map(KEYS.flatMap(([keys, names]) => keys.split(" ").map((key, n) => [key, names.split(" ")[n]])));
// Only these repeat while their key is held, so that no proposal is accepted unseen.
const REPEATING = /^(back|forward|zoom|nudge)/;

// Calls `onAction` with an action's name, and `onDigit` with a number.
export function bindKeys(onAction, onDigit) {
  for (const [keys, , words] of KEYS) {
    byId("keys").append(make("dt", {}, ...keys.split(" ").flatMap((key) => [make("kbd", {}, key), " "])), make("dd", {}, words));
  }
  for (const button of document.querySelectorAll("[data-action]")) {
    const [keys, , words] = KEYS.find(([, names]) => names.split(" ").includes(button.dataset.action));
    Object.assign(button, { title: `${words} (${keys})`, onclick: () => onAction(button.dataset.action) });
  }
  // A control that was clicked gives the keys back. One that was reached with Tab keeps those that work it.
  document.addEventListener("click", ({ target, detail }) => detail && target.closest("button, a")?.blur());
  document.addEventListener("change", ({ target }) => target.matches("select:hover, #pan") && target.blur());
  document.addEventListener("keydown", (event) => {
    const { target, key } = event;
    if (document.querySelector("dialog[open]") || event.altKey || event.isComposing) return;
    if (key === "Escape") target.blur();
    if (target.matches("input, select")) return;
    if (target.matches("button, a") && (key === "Enter" || key === " ")) return;
    const control = event.ctrlKey || event.metaKey;
    // The place of a digit's key counts, since some layouts need Shift for the digit itself.
    const digit = !control && (/^\d$/.test(key) ? key : !event.shiftKey && event.code.match(/^Digit(\d)$/)?.[1]);
    const name = SPELLINGS[key] ?? (key.length === 1 ? key.toUpperCase() : key);
    const shift = event.shiftKey && /^[A-Z←→]/.test(name);
    const action = ACTIONS.get(`${control ? "Ctrl+" : ""}${shift ? "Shift+" : ""}${name}`);
    if (!digit && !action) return;
    event.preventDefault();
    if (event.repeat && !REPEATING.test(action)) return;
    if (digit) onDigit(Number(digit));
    else onAction(action);
  });
}
