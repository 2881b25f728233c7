// Places the labels of a scatter plot so that they cover neither each other nor any dot.

const LABEL_HEIGHT = 15;
const DOT_CLEARANCE = 7;
const LABEL_DISTANCES = [12, 20, 30, 42, 56, 72, 92, 116, 144, 180, 230, 300];
const LABEL_ANGLES = Array.from({length: 24}, (_, index) => index * Math.PI / 12);
// The cost of a position is its distance in pixels, plus these penalties.
const OVERLAP_PENALTY = 10000;
const CROSSING_PENALTY = 150;
const AMBIGUITY_PENALTY = 30;

function boxesOverlap(first, second) {
  return first.left < second.right && second.left < first.right && first.top < second.bottom && second.top < first.bottom;
}

function measureDistanceToBox({x, y}, box) {
  return Math.hypot(x - clamp(x, box.left, box.right), y - clamp(y, box.top, box.bottom));
}

function segmentCrossesBox(start, end, box) {
  const stepCount = Math.ceil(Math.hypot(end.x - start.x, end.y - start.y) / 3);
  for (let step = 1; step < stepCount; step++) {
    const point = {x: start.x + (end.x - start.x) * step / stepCount, y: start.y + (end.y - start.y) * step / stepCount};
    if (measureDistanceToBox(point, box) === 0) return true;
  }
  return false;
}

function createCandidate(dot, distance, angle) {
  const [dx, dy] = [Math.cos(angle), Math.sin(angle)];
  const anchor = {x: dot.x + distance * dx, y: dot.y + distance * dy};
  // The label extends away from its dot: to the right of an anchor on the right, and centred above one on top.
  const left = anchor.x - dot.labelWidth * (1 - clamp(4 * dx, -1, 1)) / 2;
  const top = anchor.y - LABEL_HEIGHT * (1 - clamp(1.2 * dy, -1, 1)) / 2;
  return {dot, anchor, left, top, right: left + dot.labelWidth, bottom: top + LABEL_HEIGHT, cost: distance + 4 * Math.abs(dy) - dx};
}

function computePenalty(label, dots, otherLabels, bounds) {
  const isInside = label.left >= bounds.left && label.right <= bounds.right && label.top >= bounds.top && label.bottom <= bounds.bottom;
  let penalty = isInside ? 0 : 10 * OVERLAP_PENALTY;
  for (const dot of dots) {
    const distance = measureDistanceToBox(dot, label);
    if (distance < DOT_CLEARANCE) penalty += OVERLAP_PENALTY;
    if (dot === label.dot) continue;
    if (distance < 2 * DOT_CLEARANCE) penalty += AMBIGUITY_PENALTY;
    const dotBox = {left: dot.x - 4, right: dot.x + 4, top: dot.y - 4, bottom: dot.y + 4};
    if (segmentCrossesBox(label.dot, label.anchor, dotBox)) penalty += CROSSING_PENALTY;
  }
  for (const other of otherLabels) {
    if (boxesOverlap(label, other)) penalty += OVERLAP_PENALTY;
    if (segmentCrossesBox(label.dot, label.anchor, other)) penalty += CROSSING_PENALTY;
    if (segmentCrossesBox(other.dot, other.anchor, label)) penalty += CROSSING_PENALTY;
  }
  return penalty;
}

/**
 * Choose the cheapest position for each label, starting with the most crowded dot.
 * `dots` have x, y and labelWidth. Returns a Map from each dot to its label's box and the end of its leader line.
 */
function layOutLabels(dots, bounds) {
  const measureCrowding = dot => dots.reduce((sum, other) => sum + 1 / (10 + Math.hypot(dot.x - other.x, dot.y - other.y)), 0);
  const labels = new Map();
  for (const dot of dots.toSorted((first, second) => measureCrowding(second) - measureCrowding(first))) {
    const otherLabels = [...labels.values()];
    let best = null;
    for (const distance of LABEL_DISTANCES) {
      if (best && best.cost < distance) break;
      for (const angle of LABEL_ANGLES) {
        const candidate = createCandidate(dot, distance, angle);
        candidate.cost += computePenalty(candidate, dots, otherLabels, bounds);
        if (!best || candidate.cost < best.cost) best = candidate;
      }
    }
    labels.set(dot, best);
  }
  return labels;
}
