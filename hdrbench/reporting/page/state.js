// The view is stored in the fragment of the address, so it can be shared, reloaded and restored by Back.

const DEFAULT_STATE = Object.freeze({
  board: "",
  condition: "",
  sort: "", // a column key; a leading "-" puts the worst first
  model: "",
  versus: "", // a model name, or "" for the truth
  scene: "",
  mode: "linear",
  layout: "side",
  wipe: 50, // percent of the width
  flipped: 0,
  stops: "", // "" exposes the scene automatically
  zoom: 1,
  x: 0, // the top left corner of the view, as fractions of the image's size
  y: 0,
  metric: "",
  cost: "",
  search: "",
  order: "", // the model whose scores sort the scene table; a leading "+" is best first and "-" worst first
  page: 0,
  theme: "",
});

// Browsers limit the rate of history updates, so those of a drag are delayed until it pauses.
const ADDRESS_DELAY_MS = 150;

class ViewState {
  #timer = null;

  constructor(onChange) {
    this.onChange = onChange;
    this.values = ViewState.parse(location.hash);
    addEventListener("popstate", () => {
      clearTimeout(this.#timer);
      this.#timer = null;
      this.values = ViewState.parse(location.hash);
      onChange();
    });
  }

  static parse(fragment) {
    const values = {...DEFAULT_STATE};
    for (const [key, text] of new URLSearchParams(fragment.slice(1))) {
      if (typeof DEFAULT_STATE[key] === "string") values[key] = text;
      else if (typeof DEFAULT_STATE[key] === "number" && Number.isFinite(Number(text))) values[key] = Number(text);
    }
    return values;
  }

  /** Apply `changes` as a new history entry. */
  navigate(changes) {
    if (this.#timer !== null) this.#replaceAddress();
    Object.assign(this.values, changes);
    if (this.#formatFragment() !== (location.hash || "#")) history.pushState(null, "", this.#formatFragment());
    this.onChange();
  }

  /** Apply `changes` within the current history entry. For continuous input such as a slider. */
  adjust(changes) {
    Object.assign(this.values, changes);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#replaceAddress(), ADDRESS_DELAY_MS);
    this.onChange();
  }

  #replaceAddress() {
    clearTimeout(this.#timer);
    this.#timer = null;
    history.replaceState(null, "", this.#formatFragment());
  }

  #formatFragment() {
    const entries = Object.entries(this.values).filter(([key, value]) => value !== DEFAULT_STATE[key]);
    const round = value => typeof value === "number" ? Number(value.toFixed(5)) : value;
    return `#${new URLSearchParams(entries.map(([key, value]) => [key, round(value)]))}`;
  }
}
