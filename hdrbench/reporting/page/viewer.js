// Compares two images of one scene, with a thumbnail of every model. All share one viewport and one exposure.

const MAX_ZOOM = 64;
const LAYOUTS = ["side", "wipe", "flip"];
const MODE_DESCRIPTIONS = {
  linear: "Values are linear, relative to the white point.",
  mu: "The whole range at once, through the mu-law of PSNR-mu.",
  error: "The absolute difference from the truth after the mu-law, averaged over R, G and B.",
  visibility: "HDR-VDP-2.2's probability that an observer sees a difference from the truth.",
};

class Viewer {
  root = document.getElementById("viewer");
  stage = this.root.querySelector(".stage");
  panels = [...this.root.querySelectorAll(".panel")];
  controls = this.root.querySelector(".controls").elements;
  toolbar = this.root.querySelector(".toolbar").elements;
  images = null;
  probe = null;
  frameRequest = null;

  constructor(state) {
    this.state = state;
    for (const name of ["versus", "mode", "layout"]) {
      this.controls[name].onchange = () => state.navigate({[name]: this.controls[name].value});
    }
    this.controls.model.onchange = () => this.selectModel(this.controls.model.value);
    this.controls.scene.onchange = () => this.selectScene(this.controls.scene.value);
    const {stops, wipe, flip, zoomIn, zoomOut, reset} = this.toolbar;
    stops.oninput = () => state.adjust({stops: stops.value});
    wipe.oninput = () => state.adjust({wipe: wipe.valueAsNumber});
    flip.onclick = () => this.flip();
    zoomIn.onclick = () => this.zoomBy(ZOOM_STEP);
    zoomOut.onclick = () => this.zoomBy(1 / ZOOM_STEP);
    reset.onclick = () => this.setViewport(1, 0, 0);
    this.root.querySelector("[name=retry]").onclick = () => {
      this.images.load();
      this.requestPaint();
    };
    for (const frame of this.root.querySelectorAll(".frame")) attachGestures(frame, this);
  }

  /** Show another model on the same scene, with the same viewport and exposure. */
  selectModel(model) {
    this.state.navigate({model, scene: this.scene ?? ""});
  }

  selectScene(scene) {
    this.state.navigate({scene, stops: "", zoom: 1, x: 0, y: 0});
  }

  flip() {
    const {layout, flipped} = this.state.values;
    this.state.adjust({layout: "flip", flipped: layout === "flip" && flipped ? 0 : 1});
  }

  get viewport() {
    const {zoom, x, y} = this.state.values;
    return clampViewport(zoom, x, y);
  }

  setViewport(zoom, x, y) {
    this.state.adjust(clampViewport(zoom, x, y));
  }

  /** Zoom so that the image point at `centre`, a position in the frame, stays where it is. */
  zoomBy(factor, centre = {x: 0.5, y: 0.5}) {
    const {zoom, x, y} = this.viewport;
    const newZoom = clamp(zoom * factor, 1, MAX_ZOOM);
    const shrinkage = 1 / zoom - 1 / newZoom;
    this.setViewport(newZoom, x + centre.x * shrinkage, y + centre.y * shrinkage);
  }

  panBy(dx, dy) {
    const {zoom, x, y} = this.viewport;
    if (zoom > 1) this.setViewport(zoom, x + dx / zoom, y + dy / zoom);
  }

  placeProbe(position) {
    const {zoom, x, y} = this.viewport;
    const {width, height} = this.images.description;
    this.probe = {
      x: clamp(Math.floor((x + position.x / zoom) * width), 0, width - 1),
      y: clamp(Math.floor((y + position.y / zoom) * height), 0, height - 1),
    };
    this.renderProbe();
  }

  /** Move the probe by whole pixels, and pan if it leaves the frame. */
  moveProbe(dx, dy) {
    if (!this.probe) this.placeProbe({x: 0.5, y: 0.5});
    const {width, height} = this.images.description;
    this.probe = {x: clamp(this.probe.x + dx, 0, width - 1), y: clamp(this.probe.y + dy, 0, height - 1)};
    const {x, y} = this.getProbePosition();
    this.panBy(x - clamp(x, 0.05, 0.95), y - clamp(y, 0.05, 0.95));
    this.renderProbe();
  }

  getProbePosition() {
    const {zoom, x, y} = this.viewport;
    const {width, height} = this.images.description;
    return {x: ((this.probe.x + 0.5) / width - x) * zoom, y: ((this.probe.y + 0.5) / height - y) * zoom};
  }

  render({board, metric, values}) {
    const findModel = name => board.models.find(model => model.name === name);
    const model = findModel(values.model) ?? board.models[0];
    const defaultVersus = board.hasTruth ? TRUTH : (findModel("input") ?? board.models.at(-1)).name;
    const modes = board.hasTruth ? Object.keys(MODE_DESCRIPTIONS) : ["linear", "mu"];
    const scenes = listViewerScenes(board, model);
    const scene = board.scenes.includes(values.scene) ? values.scene : scenes.keys().next().value;
    const sceneIndex = board.scenes.indexOf(scene);
    Object.assign(this, {board, metric, scene, sceneIndex, mode: modes.includes(values.mode) ? values.mode : "linear"});
    this.panelNames = [model.name, findModel(values.versus)?.name ?? defaultVersus];

    const modelOptions = board.models.map(({name}) => [name, name]);
    const [, versus] = this.panelNames;
    setOptions(this.controls.model, modelOptions, model.name);
    setOptions(this.controls.versus, [...(board.hasTruth ? [["", "Truth"]] : []), ...modelOptions], versus === TRUTH ? "" : versus);
    if (scene !== undefined && !scenes.has(scene)) scenes.set(scene, "no images");
    setOptions(this.controls.scene, [...scenes].map(([name, label]) => [name, formatSceneOption(board, model, name, label)]), scene);
    for (const option of this.controls.mode.options) option.disabled = !modes.includes(option.value);
    this.controls.mode.value = this.mode;
    this.controls.layout.value = this.stage.dataset.layout = LAYOUTS.includes(values.layout) ? values.layout : "side";

    if (!Object.hasOwn(board.gallery.scenes, scene)) this.images = null;
    else if (this.images?.board !== board || this.images.scene !== scene) this.openScene();
    this.root.hidden = false;
    this.root.querySelector(".controls").hidden = Boolean(board.gallery.reason);
    this.root.querySelector(".comparison").hidden = this.root.querySelector(".footnote").hidden = !this.images;
    this.requestPaint();
  }

  openScene() {
    this.images = new SceneImages(this.board, this.scene, () => this.requestPaint());
    this.probe = null;
    const {width, height} = this.images.description;
    this.root.style.setProperty("--aspect", width / height);
    const thumbnails = this.board.models.map(({name}) => createElement(
      "button",
      {type: "button", value: name, onclick: () => this.selectModel(name)},
      createElement("canvas"), name, createElement("small"),
    ));
    this.root.querySelector(".thumbnails").replaceChildren(...thumbnails);
  }

  /** Paint once before the next frame, however many changes arrive until then. */
  requestPaint() {
    this.frameRequest ??= requestAnimationFrame(() => {
      this.frameRequest = null;
      this.renderMessage();
      if (this.images) this.paint();
    });
  }

  renderMessage() {
    let text = "";
    if (this.board.gallery.reason) text = `No images: ${this.board.gallery.reason}.`;
    else if (this.scene === undefined) text = "No images: no scene has a score.";
    else if (!this.images) text = `This report has no images of this scene. To add them, run: hdrbench report --scene ${quoteForShell(this.scene)}`;
    else if (this.images.hasFailed) text = "Some image files could not be loaded. The viewer directory must be beside this page.";
    const message = this.root.querySelector(".message");
    message.hidden = !text;
    message.firstElementChild.textContent = text;
    message.lastElementChild.hidden = !this.images?.hasFailed;
  }

  paint() {
    const {values} = this.state;
    const requestedStops = Number.parseFloat(values.stops);
    const stops = Number.isFinite(requestedStops) ? requestedStops : this.images.meteredStops;
    this.renderToolbar(stops);
    const toneCurve = createToneCurve(this.mode, stops);
    const canvases = [...this.root.querySelectorAll("canvas")];
    // All sizes are read before any is set, so that the page is laid out once.
    const sizes = new Map(canvases.map(canvas => [canvas, canvas.getBoundingClientRect()]));
    const paintCanvas = (canvas, name) => {
      const {image, getHeat, message = ""} = this.images.getDisplay(name, this.mode);
      canvas.width = Math.max(1, sizes.get(canvas).width * devicePixelRatio); // also clears the canvas
      canvas.height = Math.max(1, sizes.get(canvas).height * devicePixelRatio);
      if (image) paintImage(canvas, image, this.viewport, toneCurve, getHeat);
      return message;
    };
    this.panels.forEach((panel, index) => {
      const name = this.panelNames[index];
      panel.classList.toggle("is-covered", Boolean(values.flipped) === (index === 0));
      panel.querySelector("b").textContent = name === TRUTH ? "Truth" : name;
      panel.querySelector("figcaption span").textContent = name === TRUTH || !this.metric ? "" : `${this.metric.label} ${this.formatSceneScore(name)}`;
      panel.querySelector(".placeholder").textContent = paintCanvas(panel.querySelector("canvas"), name);
    });
    for (const button of this.root.querySelectorAll(".thumbnails button")) {
      button.ariaPressed = button.value === this.panelNames[0];
      button.title = paintCanvas(button.querySelector("canvas"), button.value);
      button.querySelector("small").textContent = this.metric ? this.formatSceneScore(button.value) : "";
    }
    this.renderProbe();
  }

  formatSceneScore(modelName) {
    const model = this.board.models.find(({name}) => name === modelName);
    return formatScore(model.scores[this.metric.key][this.sceneIndex], this.metric);
  }

  renderToolbar(stops) {
    const {toolbar, stage, mode, viewport} = this;
    toolbar.stops.value = stops;
    toolbar.stops.disabled = mode === "mu";
    toolbar.stopsText.value = `${stops > 0 ? "+" : ""}${stops} stops`;
    toolbar.wipe.value = this.state.values.wipe;
    toolbar.wipe.parentElement.hidden = stage.dataset.layout !== "wipe";
    toolbar.flip.hidden = stage.dataset.layout !== "flip";
    toolbar.reset.textContent = `${viewport.zoom.toFixed(1)}×`;
    stage.style.setProperty("--wipe", `${toolbar.wipe.value}%`);
    stage.classList.toggle("is-zoomed", viewport.zoom > 1);
    const colourBar = stage.querySelector(".colour-bar");
    colourBar.hidden = mode !== "error" && mode !== "visibility";
    colourBar.lastElementChild.textContent = mode === "error" ? `≥ ${MAX_DISPLAYED_ERROR}` : "1";
    const clipNote = this.board.hasClips ? "This is the middle image of a clip; scores are of the whole clip. " : "";
    this.root.querySelector(".mode-description").textContent = clipNote + MODE_DESCRIPTIONS[mode];
  }

  renderProbe() {
    this.panels.forEach((panel, index) => {
      const display = this.images.getDisplay(this.panelNames[index], this.mode);
      const marker = panel.querySelector(".probe");
      marker.hidden = !(this.probe && display.image);
      panel.querySelector("output").value = marker.hidden ? "" : this.images.formatReadout(display, this.probe);
      if (marker.hidden) return;
      const {x, y} = this.getProbePosition();
      Object.assign(marker.style, {left: `${100 * x}%`, top: `${100 * y}%`});
    });
  }
}

function clampViewport(zoom, x, y) {
  const clampedZoom = clamp(zoom, 1, MAX_ZOOM);
  return {zoom: clampedZoom, x: clamp(x, 0, 1 - 1 / clampedZoom), y: clamp(y, 0, 1 - 1 / clampedZoom)};
}

/** Return a Map from each scene with images to its label. The notable scenes of `model` are first, worst first. */
function listViewerScenes(board, model) {
  const hasImages = scene => Object.hasOwn(board.gallery.scenes, scene);
  const scenes = new Map(model.notableScenes.filter(([scene]) => hasImages(scene)));
  for (const scene of board.scenes.filter(hasImages)) {
    if (!scenes.has(scene)) scenes.set(scene, "");
  }
  return scenes;
}

/** Format an entry of the scene menu, with the score of the first metric, by which the scenes are labelled. */
function formatSceneOption(board, model, scene, label) {
  const [metric] = board.metrics;
  const score = metric && formatScore(model.scores[metric.key][board.scenes.indexOf(scene)], metric);
  return (label ? `${label}: ` : "") + scene + (metric ? ` (${metric.label} ${score})` : "");
}

function quoteForShell(text) {
  return /^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
