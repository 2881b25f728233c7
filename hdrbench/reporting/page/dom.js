// Helpers for building elements. Text is always inserted as text nodes, never parsed as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const NO_VALUE = "–";

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function appendSvgElement(parent, tag, attributes = {}, text = "") {
  const element = parent.appendChild(document.createElementNS(SVG_NAMESPACE, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

/** Fill a select with `options`, which are [value, label] pairs. An unchanged list is not rebuilt. */
function setOptions(select, options, selectedValue) {
  const signature = JSON.stringify(options);
  if (select.optionSignature !== signature) {
    select.optionSignature = signature;
    select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  }
  select.value = selectedValue;
}

function clamp(value, minimum, maximum) {
  return Math.min(Math.max(value, minimum), maximum);
}

/** Format a score of the page's data, which is a number, "Infinity" or null. */
function formatScore(score, metric) {
  if (score === null || score === undefined) return NO_VALUE;
  return Number.isFinite(score) ? score.toFixed(metric.decimals) : score.replace("Infinity", "inf");
}

/** Compare two numbers for sorting in `direction` (1 or -1). NaN sorts last in both directions. */
function compareNumbers(first, second, direction) {
  return Number.isNaN(first) - Number.isNaN(second) || direction * (first - second) || 0;
}
