// Two charts of one metric: every model's mean with its interval, and the means against a cost.

const DOT_RADIUS = 5;
const AXIS_HEIGHT = 40;
const MIN_CHART_HEIGHT = 300;
const CHART_ROW_HEIGHT = 24;
const COST_TITLES = {
  seconds_per_megapixel: "Seconds per megapixel",
  macs_per_pixel: "Multiply-accumulates per pixel",
  parameters: "Parameters",
};

class Charts {
  root = document.getElementById("charts");
  controls = this.root.querySelector("form").elements;

  constructor(state) {
    this.controls.metric.onchange = () => state.navigate({metric: this.controls.metric.value});
    this.controls.cost.onchange = () => state.navigate({cost: this.controls.cost.value});
  }

  render({board, condition, metric, values}) {
    this.root.hidden = !metric;
    if (!metric) return;
    const cost = board.costs.find(({key}) => key === values.cost) ?? board.costs[0];
    setOptions(this.controls.metric, board.metrics.map(({key, label}) => [key, label]), metric.key);
    setOptions(this.controls.cost, board.costs.map(({key}) => [key, COST_TITLES[key]]), cost.key);

    const points = [];
    const omissions = [];
    for (const model of board.models) {
      const {mean, interval} = condition.statistics[model.name][metric.key] ?? {};
      if (Number.isFinite(mean)) points.push({model, mean, interval, cost: model.costs[cost.key]});
      else omissions.push(`${model.name} (${model.status || (mean ? "infinite mean" : "no mean")})`);
    }
    points.sort((first, second) => metric.sign * (second.mean - first.mean));
    const height = Math.max(MIN_CHART_HEIGHT, CHART_ROW_HEIGHT * points.length + AXIS_HEIGHT);
    const hasBothKinds = new Set(points.map(({model}) => model.kind)).size > 1;
    const colourNote = hasBothKinds ? "Blue models take several frames, and orange ones a single frame." : "";
    drawIntervalChart(resetChart("interval-chart", height, colourNote, omissions), points, metric);

    const costedPoints = points.filter(point => point.cost > 0);
    const uncostedNames = points.filter(point => !(point.cost > 0)).map(({model}) => model.name);
    if (uncostedNames.length) omissions.push(`${uncostedNames.join(", ")} (${cost.label} is unknown or 0)`);
    const frontierNote = costedPoints.length > 1 ? "The dashed line is the best quality within each cost." : "";
    drawCostChart(resetChart("cost-chart", height, frontierNote, omissions), costedPoints, metric, COST_TITLES[cost.key]);
  }
}

function resetChart(id, height, note, omissions) {
  const svg = document.querySelector(`#${id} svg`);
  svg.replaceChildren();
  svg.setAttribute("height", height);
  svg.nextElementSibling.textContent = `${note} ${omissions.length ? `Not plotted: ${omissions.join("; ")}.` : ""}`;
  return {svg, width: svg.getBoundingClientRect().width, height};
}

/** Return a linear scale from `values`, padded within the metric's range, to the pixels `start` to `end`. */
function createScale(values, metric, start, end) {
  const [minimum, maximum] = [Math.min(...values), Math.max(...values)];
  const padding = 0.08 * (maximum - minimum) || 10 ** (2 - metric.decimals);
  const low = Math.min(minimum, Math.max(minimum - padding, Number(metric.range[0])));
  const high = Math.max(maximum, Math.min(maximum + padding, Number(metric.range[1])));
  const roughStep = (high - low) / clamp(Math.abs(end - start) / 45, 3, 8);
  const step = [1, 2, 5, 10].map(factor => factor * 10 ** Math.floor(Math.log10(roughStep))).find(size => size >= roughStep);
  const ticks = [];
  for (let index = Math.ceil(low / step); index * step <= high + step * 1e-9; index++) {
    ticks.push(Number((index * step).toPrecision(8)));
  }
  return {ticks, toPixel: value => start + (end - start) * (value - low) / (high - low)};
}

function formatAxisTitle(metric) {
  return `${metric.label} (${metric.sign > 0 ? "higher" : "lower"} is better)`;
}

function appendAxisText(svg, x, y, text, attributes = {}) {
  return appendSvgElement(svg, "text", {class: "axis-text", x, y, "text-anchor": "middle", ...attributes}, text);
}

/** Append the group of one model, with a tooltip and its name. A name wider than `maxWidth` loses its middle. */
function appendMark(svg, {model, mean}, metric, maxWidth) {
  const group = appendSvgElement(svg, "g", {class: "mark", "data-kind": model.kind});
  appendSvgElement(group, "title", {}, `${model.name}: ${formatScore(mean, metric)}`);
  const label = appendSvgElement(group, "text", {}, model.name);
  for (let kept = Math.min(model.name.length >> 1, 40); kept > 1 && label.getComputedTextLength() > maxWidth; kept--) {
    label.textContent = `${model.name.slice(0, kept)}…${model.name.slice(-kept)}`;
  }
  return {group, label, labelWidth: label.getComputedTextLength()};
}

function drawIntervalChart({svg, width, height}, points, metric) {
  svg.ariaLabel = `Mean ${metric.label} of each model`;
  if (!points.length) return;
  const grid = appendSvgElement(svg, "g");
  const marks = points.map(point => appendMark(svg, point, metric, 0.4 * width));
  const left = Math.max(...marks.map(mark => mark.labelWidth)) + 16;
  const bottom = height - AXIS_HEIGHT;
  const scale = createScale(points.flatMap(point => point.interval ?? point.mean), metric, left, width - 16);
  for (const tick of scale.ticks) {
    const x = scale.toPixel(tick);
    appendSvgElement(grid, "line", {class: "grid-line", x1: x, x2: x, y1: 0, y2: bottom});
    appendAxisText(grid, x, bottom + 15, tick);
  }
  appendAxisText(grid, (left + width) / 2, height - 5, formatAxisTitle(metric));
  points.forEach(({mean, interval}, index) => {
    const {group, label} = marks[index];
    const y = bottom * (index + 0.5) / points.length;
    label.setAttribute("y", y + 4);
    const [x1, x2] = (interval ?? [mean, mean]).map(scale.toPixel);
    appendSvgElement(group, "line", {class: "interval", x1, x2, y1: y, y2: y});
    appendSvgElement(group, "circle", {cx: scale.toPixel(mean), cy: y, r: DOT_RADIUS});
  });
}

function drawCostChart({svg, width, height}, points, metric, costTitle) {
  svg.ariaLabel = `${metric.label} against ${costTitle.toLowerCase()}`;
  if (!points.length) return;
  const bounds = {left: 58, right: width - 2, top: 0, bottom: height - AXIS_HEIGHT};
  const grid = appendSvgElement(svg, "g");
  const scale = createScale(points.map(point => point.mean), metric, bounds.bottom - 8, bounds.top + 12);
  for (const tick of scale.ticks) {
    const y = scale.toPixel(tick);
    appendSvgElement(grid, "line", {class: "grid-line", x1: bounds.left, x2: bounds.right, y1: y, y2: y});
    appendAxisText(grid, bounds.left - 6, y + 4, tick, {"text-anchor": "end"});
  }
  appendAxisText(grid, -bounds.bottom / 2, 10, formatAxisTitle(metric), {transform: "rotate(-90)"});

  const exponents = points.map(point => Math.log10(point.cost));
  const [first, last] = [Math.floor(Math.min(...exponents) - 0.1), Math.ceil(Math.max(...exponents) + 0.1)];
  const toX = exponent => bounds.left + (bounds.right - 20 - bounds.left) * (exponent - first) / (last - first);
  const tickFormat = new Intl.NumberFormat("en", {notation: "compact", maximumSignificantDigits: 1});
  for (let exponent = first; exponent <= last; exponent++) {
    const x = toX(exponent);
    appendSvgElement(grid, "line", {class: "grid-line", x1: x, x2: x, y1: bounds.top, y2: bounds.bottom});
    appendAxisText(grid, x, bounds.bottom + 15, tickFormat.format(10 ** exponent));
  }
  appendAxisText(grid, (bounds.left + bounds.right) / 2, height - 5, `${costTitle} (log scale)`);

  const dots = points.map((point, index) => ({
    ...appendMark(svg, point, metric, 0.35 * width),
    x: toX(exponents[index]),
    y: scale.toPixel(point.mean),
  }));
  drawFrontier(grid, dots);
  for (const [dot, {anchor, left, top}] of layOutLabels(dots, bounds)) {
    dot.label.setAttribute("x", left);
    dot.label.setAttribute("y", top + LABEL_HEIGHT - 3.5);
    appendSvgElement(dot.group, "line", {class: "leader", x1: dot.x, y1: dot.y, x2: anchor.x, y2: anchor.y});
    appendSvgElement(dot.group, "circle", {cx: dot.x, cy: dot.y, r: DOT_RADIUS});
  }
}

/** Draw the Pareto frontier of `dots`, which are sorted best first, as a staircase. */
function drawFrontier(parent, [best, ...others]) {
  let [path, lowestCost] = [`M${best.x},${best.y}`, best.x];
  for (const {x, y} of others) {
    if (x < lowestCost) [path, lowestCost] = [`${path}V${y}H${x}`, x];
  }
  appendSvgElement(parent, "path", {class: "frontier", d: path});
}
