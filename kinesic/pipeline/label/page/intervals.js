// Works out what an action paints. An interval is { start, end, label, tier, cells }, and may be `proposed`.
import { FROM_PROPOSAL, REST, UNCHECKED } from "./common.js";

// A proposal's part of unchecked time is not shown unless it is longer than this.
const SLIVER_SECONDS = 1e-4;

export const isGesture = ({ label }) => label !== REST && label !== UNCHECKED;
export const overlap = (a, b) => a.start < b.end && b.start < a.end;
export const cut = (each, { start, end }) => ({ ...each, start: Math.max(each.start, start), end: Math.min(each.end, end) });
export const at = (intervals, time) => intervals[Math.min(intervals.length - 1, bisect(intervals, ({ end }) => end > time))];

// Returns those of some intervals, in order and apart, that overlap a stretch.
export function within(intervals, { start, end }) {
  return intervals.slice(bisect(intervals, (each) => each.end > start), bisect(intervals, (each) => each.start >= end));
}

// Puts proposals in place of the unchecked time that they cover.
export function withProposals(intervals, proposals) {
  return intervals.flatMap((gap) => {
    if (gap.label !== UNCHECKED) return [gap];
    const pieces = [];
    let reached = gap.start;
    for (const each of withoutRemnants(within(proposals, gap), gap)) {
      const piece = cut(each, { start: reached, end: gap.end });
      if (piece.end - piece.start < SLIVER_SECONDS) continue;
      if (piece.start - reached < SLIVER_SECONDS) piece.start = reached;
      else pieces.push({ ...gap, start: reached, end: piece.start });
      if (gap.end - piece.end < SLIVER_SECONDS) piece.end = gap.end;
      pieces.push({ ...piece, proposed: true, cells: FROM_PROPOSAL });
      reached = piece.end;
    }
    return reached < gap.end ? [...pieces, { ...gap, start: reached }] : pieces;
  });
}

// A proposed gesture that is mostly labelled already would count twice, so its neighbour takes what is left of it.
function withoutRemnants(proposals, gap) {
  const length = ({ start, end }) => end - start;
  const isRemnant = (each) => isGesture(each) && 2 * length(cut(each, gap)) < length(each);
  const kept = [...proposals];
  if (kept.length > 1 && isRemnant(kept[0])) kept.splice(0, 2, { ...kept[1], start: gap.start });
  if (kept.length > 1 && isRemnant(kept.at(-1))) kept.splice(-2, 2, { ...kept.at(-2), end: gap.end });
  return kept;
}

// Keeps the old proposals that overlap some stretches, and takes the new ones everywhere else.
export function holding(old, fresh, stretches) {
  const held = old.filter((each) => stretches.some((stretch) => overlap(each, stretch)));
  const edges = [-Infinity, ...held.flatMap(({ start, end }) => [start, end]), Infinity];
  const gaps = Array.from({ length: held.length + 1 }, (_, n) => ({ start: edges[2 * n], end: edges[2 * n + 1] }));
  const others = gaps.flatMap((gap) => (gap.start < gap.end ? within(fresh, gap).map((each) => cut(each, gap)) : []));
  return [...held, ...others].sort((a, b) => a.start - b.start);
}

// Moves the boundary at `from` to `to`. The side that grows takes the time, and proposed gestures beside it are accepted.
export function movedBoundary(intervals, from, to) {
  const nothing = { start: from, end: from, label: UNCHECKED, tier: intervals[0].tier };
  const [left, right] = ["end", "start"].map((side) => intervals.find((each) => each[side] === from) ?? nothing);
  const [growing, shrinking] = to < from ? [right, left] : [left, right];
  // Rest and unchecked time grow only over their neighbour.
  const gained = cut({ start: Math.min(from, to), end: Math.max(from, to) }, shrinking);
  const whole = { start: Math.min(growing.start, to), end: Math.max(growing.end, to) };
  const accepted = shrinking.proposed && isGesture(shrinking) ? [shrinking] : [];
  return [...accepted, { ...growing, ...(isGesture(growing) ? whole : gained) }];
}

// Moves a label. The time that it leaves is rest, unless it borders on unchecked time.
export function shifted(intervals, label, seconds) {
  const behind = intervals.find((each) => (seconds > 0 ? each.end === label.start : each.start === label.end));
  const left = { ...label, label: behind?.label === UNCHECKED ? UNCHECKED : REST, cells: [] };
  return [left, { ...label, start: label.start + seconds, end: label.end + seconds }];
}
