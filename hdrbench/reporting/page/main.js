// Connects the components to the view state. Each is rendered only when a value that it depends on has changed.

const boards = JSON.parse(document.getElementById("data").textContent);
const state = new ViewState(renderPage);
const viewer = new Viewer(state);
const themeSelect = document.getElementById("theme");
const components = [
  {component: new LeaderboardTables(state, showModel), keys: ["board", "condition", "sort"]},
  {component: viewer, keys: Object.keys(DEFAULT_STATE)},
  {component: new Charts(state), keys: ["board", "condition", "metric", "cost"]},
  {component: new SceneTable(state, showScene), keys: ["board", "condition", "metric", "search", "order", "page"]},
];

function showModel(model) {
  viewer.selectModel(model);
  viewer.root.scrollIntoView();
}

function showScene(scene) {
  viewer.selectScene(scene);
  viewer.root.scrollIntoView();
}

/** Resolve the names in the address. An unknown one selects the default. */
function resolveView(values) {
  const boardIndex = Math.max(0, boards.findIndex(({id}) => id === values.board));
  const board = boards[boardIndex];
  const conditionIndex = Math.max(0, board.conditions.findIndex(({name}) => name === values.condition));
  const metric = board.metrics.find(({key}) => key === values.metric) ?? board.metrics[0];
  return {values, boardIndex, board, conditionIndex, condition: board.conditions[conditionIndex], metric};
}

function renderPage() {
  document.documentElement.dataset.theme = themeSelect.value = state.values.theme;
  if (!boards.length) return;
  const view = resolveView(state.values);
  for (const entry of components) {
    const signature = JSON.stringify([innerWidth, ...entry.keys.map(key => state.values[key])]);
    if (signature !== entry.signature) entry.component.render(view);
    entry.signature = signature;
  }
}

document.querySelectorAll("#boards a").forEach((tab, index) => {
  tab.onclick = event => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    state.navigate({...DEFAULT_STATE, board: boards[index].id, theme: state.values.theme});
  };
});
for (const form of document.forms) form.onsubmit = event => event.preventDefault();
themeSelect.onchange = () => state.adjust({theme: themeSelect.value});
addEventListener("resize", renderPage);
renderPage();
