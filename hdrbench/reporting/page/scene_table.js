// A searchable table of every model's score on every scene. Only one page of rows is in the document.

const SCENES_PER_PAGE = 12;

class SceneTable {
  root = document.getElementById("scenes");
  controls = this.root.querySelector("form").elements;
  previousButton = this.root.querySelector("[name=previous]");
  nextButton = this.root.querySelector("[name=next]");

  constructor(state, showScene) {
    Object.assign(this, {state, showScene});
    this.controls.search.oninput = () => state.adjust({search: this.controls.search.value, page: 0});
    this.controls.metric.onchange = () => state.navigate({metric: this.controls.metric.value});
  }

  render(view) {
    const {board, metric, values} = view;
    this.root.hidden = false;
    this.controls.search.value = values.search;
    this.controls.metric.parentElement.hidden = !metric;
    setOptions(this.controls.metric, board.metrics.map(({key, label}) => [key, label]), metric?.key);

    const models = metric ? board.models : [];
    const sceneIndices = selectScenes(view);
    const lastPage = Math.max(0, Math.ceil(sceneIndices.length / SCENES_PER_PAGE) - 1);
    const page = clamp(Math.floor(values.page), 0, lastPage);
    const start = page * SCENES_PER_PAGE;
    const pageIndices = sceneIndices.slice(start, start + SCENES_PER_PAGE);
    this.renderHeader(models, metric, values.order);
    this.root.querySelector("tbody").replaceChildren(...pageIndices.map(index => this.createRow(board, models, metric, index)));

    const range = `${start + 1} to ${start + pageIndices.length} of ${sceneIndices.length}.`;
    const legend = board.gallery.reason ? "" : " Blue scenes have images.";
    this.root.querySelector(".pager span").textContent = pageIndices.length ? range + legend : "No scene matches.";
    this.previousButton.disabled = page === 0;
    this.nextButton.disabled = page === lastPage;
    this.previousButton.onclick = () => this.state.adjust({page: page - 1});
    this.nextButton.onclick = () => this.state.adjust({page: page + 1});
  }

  renderHeader(models, metric, order) {
    const head = this.root.querySelector("thead");
    const focusedIndex = [...head.querySelectorAll("button")].indexOf(document.activeElement);
    const headers = models.map(({name}) => {
      const onclick = () => this.state.navigate({order: (order === `+${name}` ? "-" : "+") + name, page: 0});
      const header = createElement("th", {scope: "col"}, createElement("button", {type: "button", onclick}, name));
      if (order.slice(1) === name) header.ariaSort = order.startsWith("+") === metric.sign > 0 ? "descending" : "ascending";
      return header;
    });
    head.replaceChildren(createElement("tr", {}, createElement("th", {scope: "col"}, "Scene"), ...headers));
    head.querySelectorAll("button")[focusedIndex]?.focus();
  }

  createRow(board, models, metric, sceneIndex) {
    const scene = board.scenes[sceneIndex];
    const className = Object.hasOwn(board.gallery.scenes, scene) ? "has-images" : "";
    const button = createElement("button", {type: "button", className, onclick: () => this.showScene(scene)}, scene);
    const scores = models.map(model => model.scores[metric.key][sceneIndex]);
    const merits = scores.map(score => score === null ? -Infinity : metric.sign * Number(score));
    const bestMerit = Math.max(...merits);
    const cells = scores.map((score, index) => {
      const isBest = score !== null && models.length > 1 && merits[index] === bestMerit;
      return createElement("td", {className: isBest ? "best" : ""}, formatScore(score, metric));
    });
    const name = createElement("th", {scope: "row"}, createElement("div", {className: "model-name"}, button));
    return createElement("tr", {}, name, ...cells);
  }
}

/** Return the indices of the scenes that are in the condition and match the search, in the selected order. */
function selectScenes({board, condition, metric, values}) {
  const query = values.search.trim().toLowerCase();
  const indices = (condition.sceneIndices ?? [...board.scenes.keys()]).filter(index => board.scenes[index].toLowerCase().includes(query));
  const scores = board.models.find(({name}) => name === values.order.slice(1))?.scores[metric?.key];
  if (!scores) return indices;
  const direction = values.order.startsWith("+") ? -metric.sign : metric.sign;
  return indices.sort((first, second) => compareNumbers(Number(scores[first] ?? NaN), Number(scores[second] ?? NaN), direction));
}
