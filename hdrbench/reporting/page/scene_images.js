// The images of the scene that the viewer shows, and the value or the message of each under a display mode.

const TRUTH = Symbol("truth");
const VISIBILITY_MESSAGES = {
  "too-small": "This scene is too small for HDR-VDP.",
  "not-computed": "No visibility map was computed for this scene. hdrbench report --scene NAME adds it.",
};

class SceneImages {
  /** Maps a model's name, or TRUTH, to {image} once it is loaded, and otherwise to {message, hasFailed}. */
  slots = new Map();

  constructor(board, scene, onLoad) {
    Object.assign(this, {board, scene, onLoad, description: board.gallery.scenes[scene]});
    const {truth, panels} = this.description;
    if (truth) this.slots.set(TRUTH, {panel: truth});
    board.models.forEach(({name}, index) => this.slots.set(name, {panel: panels[index]}));
    this.load();
  }

  /** Request every image that is not loaded yet. */
  load() {
    for (const slot of this.slots.values()) {
      if (slot.image) continue;
      Object.assign(slot, {hasFailed: false, message: slot.panel.image ? "Loading…" : `No image: ${slot.panel.reason}.`});
      if (!slot.panel.image) continue;
      loadImage(slot.panel.image).then(
        image => Object.assign(slot, {image, message: ""}),
        () => Object.assign(slot, {hasFailed: true, message: "The image file could not be loaded."}),
      ).then(this.onLoad);
    }
  }

  get hasFailed() {
    return [...this.slots.values()].some(slot => slot.hasFailed);
  }

  get meteredStops() {
    return [...this.slots.values()].find(slot => slot.image)?.image.meteredStops ?? 0;
  }

  /**
   * Describe what the panel `name` shows in `mode`: {message}, or {image, getHeat, formatPixel}.
   * In the two map modes, the truth is shown as an exposure.
   */
  getDisplay(name, mode) {
    const {image, message} = this.slots.get(name);
    if (!image) return {message};
    if (mode === "error" && name !== TRUTH) {
      const truth = this.slots.get(TRUTH);
      if (!truth.image) return {message: `Truth: ${truth.message}`};
      return {
        image,
        getHeat: pixel => image.getError(pixel, truth.image) / MAX_DISPLAYED_ERROR,
        formatPixel: pixel => `mu-law error ${image.getError(pixel, truth.image).toFixed(3)}`,
      };
    }
    if (mode === "visibility" && name !== TRUTH) {
      if (image.visibilityReason) return {message: VISIBILITY_MESSAGES[image.visibilityReason]};
      return {
        image,
        getHeat: pixel => image.getVisibility(pixel),
        formatPixel: pixel => `detection probability ${image.getVisibility(pixel).toFixed(2)}`,
      };
    }
    const [label, values] = mode === "mu" ? ["mu-law RGB", MU_LAW_VALUES] : ["linear RGB", LINEAR_VALUES];
    const formatPixel = pixel => `${label} ${[0, 1, 2].map(channel => values[image.getCode(pixel, channel)].toPrecision(3)).join(", ")}`;
    return {image, getHeat: null, formatPixel};
  }

  /** Describe the pixel at `probe`, which is in pixels of the scored region. */
  formatReadout({image, formatPixel}, probe) {
    const {width, height, border} = this.description;
    const column = Math.floor((probe.x + 0.5) * image.width / width);
    const row = Math.floor((probe.y + 0.5) * image.height / height);
    const reduction = image.width < width || image.height < height
      ? `, averaged: ${width}×${height} is reduced to ${image.width}×${image.height}`
      : "";
    return `x ${probe.x + border}, y ${probe.y + border}${reduction}\n${formatPixel(row * image.width + column)}`;
  }
}
