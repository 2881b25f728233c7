// Shows and sorts the leaderboard tables, which the template has already rendered.

class LeaderboardTables {
  constructor(state, showModel) {
    this.sections = [...document.querySelectorAll(".board")];
    this.tabs = [...document.querySelectorAll("#boards a")];
    document.querySelectorAll(".board tbody tr").forEach((row, index) => { row.dataset.index = index; });
    for (const button of document.querySelectorAll(".conditions button")) {
      button.onclick = () => state.navigate({condition: button.value, page: 0});
    }
    for (const button of document.querySelectorAll(".board tbody button")) {
      button.onclick = () => showModel(button.value);
    }
    for (const header of document.querySelectorAll(".board thead th")) {
      const {key} = header.dataset;
      header.onclick = () => state.navigate({sort: (state.values.sort || "rank") === key ? `-${key}` : key});
    }
  }

  render({boardIndex, conditionIndex, values}) {
    this.sections.forEach((section, index) => {
      section.hidden = index !== boardIndex;
      this.tabs[index].ariaCurrent = index === boardIndex ? "page" : null;
    });
    const section = this.sections[boardIndex];
    const conditions = section.querySelectorAll(".condition");
    conditions.forEach((element, index) => { element.hidden = index !== conditionIndex; });
    section.querySelectorAll(".conditions button").forEach((button, index) => {
      button.ariaPressed = index === conditionIndex;
    });
    sortTable(conditions[conditionIndex].querySelector("table"), values.sort);
  }
}

/** Sort each section of `table` by the column `sort`, best first. A quoted row stays below its measured row. */
function sortTable(table, sort) {
  const headers = [...table.tHead.rows[0].cells];
  const columnIndex = Math.max(0, headers.findIndex(header => header.dataset.key === sort.replace(/^-/, "")));
  const direction = ("descending" in headers[columnIndex].dataset) === sort.startsWith("-") ? 1 : -1;
  headers.forEach((header, index) => {
    header.ariaSort = index !== columnIndex || !sort ? null : direction > 0 ? "ascending" : "descending";
  });
  const getValue = row => {
    const text = columnIndex ? row.cells[columnIndex].dataset.value : row.querySelector(".rank").textContent;
    return Number.parseFloat(text?.replace("inf", "Infinity"));
  };
  for (const body of table.tBodies) {
    const rows = [...body.querySelectorAll("tr:not(.section-heading)")];
    const groups = [];
    for (const row of rows.toSorted((first, second) => first.dataset.index - second.dataset.index)) {
      if (row.classList.contains("quoted") && groups.length) groups.at(-1).push(row);
      else groups.push([row]);
    }
    const sortedRows = groups.sort(([first], [second]) => compareNumbers(getValue(first), getValue(second), direction)).flat();
    if (sortedRows.some((row, index) => row !== rows[index])) body.append(...sortedRows);
  }
}
