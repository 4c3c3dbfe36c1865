const CELLS_IN_A_STEP = 2000;
// By key: how many cells down, and how many to the right.
const MOVES = {
  ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1],
  PageUp: [-10, 0], PageDown: [10, 0], Home: [0, -Infinity], End: [0, Infinity],
};

const letter = (at) => (at < 26 ? String.fromCharCode(65 + at) : String(at + 1));
const placeKey = (row, config, column) => `${row}-${config}-${column}`;
const cellAt = new Map(data.cells.map((cell) => [placeKey(cell.row, cell.config, cell.column), cell]));

const compact = digits({ notation: "compact" });

function brief(number) {
  if (number >= 1e6) return Number.isFinite(number) ? number.toExponential(0).replace("+", "") : "\u221e";
  if (number && number < 0.1) return "<0.1";
  return compact(number < 1 ? number.toFixed(1) : number);
}

const percent = (share) => (share && share < 0.01 ? "<1%" : `${Math.floor(share * 100)}%`);

// What a cell can show. A measure has the upper ends of its shades.
const VIEWS = {
  "": { label: "Findings" },
  units: {
    label: "Error units",
    meaning: "The largest:",
    field: "units",
    steps: [0, 1, 8, 64, 256],
    text: brief,
    none: "no verdict",
  },
  runs: {
    label: "Runs that differed",
    meaning: "Repeats known to differ from the first run:",
    field: "share",
    steps: [0, 0.05, 0.25, 0.5, 0.75],
    text: percent,
    none: "not compared",
  },
};

/** A cell's class and text. One that has only gaps keeps its own mark in every view. */
function look(cell, view) {
  if (!view.field || !cell.ok) return [cell.mark, marks.get(cell.mark).symbol];
  if (cell[view.field] === undefined) return ["unmeasured", "\u00b7"];
  const value = Number(cell[view.field]);
  return [`heat${view.steps.filter((step) => value > step).length}`, view.text(value)];
}

function legend(view) {
  const entry = (sample, text) => make("li", {}, sample, text);
  const present = Map.groupBy(data.cells.filter((cell) => !view.field || !cell.ok), (cell) => cell.mark);
  const meaning = (mark) => distinct(present.get(mark).flatMap((cell) => cellLabel(cell).split(", "))).join(", ");
  const shade = (at, text) => entry(make(`span.mark.heat${at}`), text);
  const shades = view.field && [
    entry(null, view.meaning),
    view.steps.map((step, at) => shade(at, (at ? "up to " : "") + view.text(step))),
    shade(view.steps.length, "more"),
    entry(make("span.mark", {}, "\u00b7"), view.none),
  ];
  const partly = data.cells.some((cell) => cell.ok && cell.gaps);
  return [
    shades,
    data.marks.filter(({ name }) => present.has(name)).map(({ name }) => entry(symbol(name), meaning(name))),
    partly && entry(make("span.mark.waived.partly"), "has gaps too"),
  ];
}

function columnKey() {
  const entry = ({ name, hardware, role }, at) =>
    make(
      "li",
      { title: hardware },
      data.columns.length > 1 && make("span.letter", {}, letter(at)),
      name,
      role && make(role === "suspect" ? "span.badge.suspect.is-error" : "span.faint", {}, role),
    );
  return make("ul.key.columns", {}, data.columns.map(entry));
}

/** The workloads that pass the filters, worst first. Each has its worst cell that fits the search. */
function rowsInView(view) {
  const places = ({ row, config, columns }) => columns.map((column) => placeKey(row, config, column));
  const named = new Set(sought() ? findingsInView(data.findings).flatMap(places) : []);
  const isNamed = (cell) => named.has(placeKey(cell.row, cell.config, cell.column));
  const notable = (cell) => cell.gaps || rank(cell) < marks.get("rounding").rank;
  const measure = (cell) => Number(cell[view.field] ?? -1);
  const graver = (a, b) => measure(b) - measure(a) || rank(a) - rank(b) || !a.gaps - !b.gaps;
  const cells = data.cells.filter((cell) => inView(cell) && (cellFits(cell) || isNamed(cell)));
  return [...Map.groupBy(cells, (cell) => cell.row)]
    .filter(([, cells]) => !chosen.has("notable") || cells.some(notable))
    .map(([row, cells]) => ({ row, worst: cells.reduce((a, b) => (graver(b, a) < 0 ? b : a)) }))
    .sort((a, b) => graver(a.worst, b.worst) || a.row - b.row);
}

function heatHead(configs, columns) {
  const between = () => make("td.between", { "aria-hidden": true });
  const config = (at) => make("th", { colspan: columns.length, scope: "colgroup" }, data.configs[at]);
  const device = (at) => {
    const { name, role } = data.columns[at];
    const kind = role === "suspect" ? "th.suspect.is-error" : "th.faint";
    return make(kind, { scope: "col", title: name, "aria-label": name }, letter(at));
  };
  const line = (cells) => make("tr", {}, make("td"), configs.map((at) => [between(), cells(at)]));
  return make("thead", {}, line(config), data.columns.length > 1 && line(() => columns.map(device)));
}

function heatTable(rows, view, detail) {
  const configs = [...data.configs.keys()].filter(allowsConfig);
  const columns = [...data.columns.keys()].filter(allowsColumn);
  const step = Math.max(5, Math.min(60, Math.floor(CELLS_IN_A_STEP / configs.length / columns.length)));
  const drawn = []; // the cells' elements, by row and then from the left
  const body = make("tbody");
  let selected;

  const select = (element) => {
    selected?.setAttribute("tabindex", -1);
    selected?.removeAttribute("aria-selected");
    selected = element;
    element.setAttribute("tabindex", 0);
    element.setAttribute("aria-selected", true);
    fill(detail, cellDetail(...element.dataset.place.split("-").map(Number)));
    detail.scrollTop = 0;
  };
  const drawCell = (row, config, column) => {
    const place = placeKey(row, config, column);
    const cell = cellAt.get(place);
    const [kind, text] = cell ? look(cell, view) : ["unmeasured", ""];
    const partly = cell?.ok && cell.gaps;
    const says = partly && cell.mark === "broken" ? `some ${cellLabel(cell)}` : cell ? cellLabel(cell) : "no observation";
    const besides = partly && cell.mark !== "broken" ? `, some ${gapWords(cell.gaps)}` : "";
    const measured = view.field && cell?.ok ? `, ${text}` : "";
    const title = `${data.workloads[row]} under ${data.configs[config]} on ${data.columns[column].name}: ${says}${besides}${measured}`;
    const attributes = { role: "gridcell", tabindex: -1, "data-place": place, title, "aria-label": title };
    return make(`td.${kind}${partly ? ".partly" : ""}`, attributes, text);
  };
  const grow = () => {
    for (const { row } of rows.slice(drawn.length, drawn.length + step)) {
      const cells = configs.map((config) => columns.map((column) => drawCell(row, config, column)));
      const name = make("th", { scope: "row" }, make("div", {}, data.workloads[row]));
      body.append(make("tr", {}, name, cells.map((some) => [make("td.between", { "aria-hidden": true }), some])));
      drawn.push(cells.flat());
    }
  };
  const remember = (step) => {
    const [row, config, column] = selected.dataset.place.split("-");
    choose({ workload: data.workloads[row], under: data.configs[config], on: data.columns[column].name }, step);
  };
  const onkeydown = (event) => {
    if (!MOVES[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    const y = selected.parentElement.sectionRowIndex;
    const [down, right] = MOVES[event.key];
    while (y + down >= drawn.length && drawn.length < rows.length) grow();
    const at = (items, index) => items[Math.max(0, Math.min(index, items.length - 1))];
    select(at(at(drawn, y + down), drawn[y].indexOf(selected) + right));
    selected.focus({ preventScroll: true });
    keepInView(selected, detail);
  };
  // Not while a key is held down: browsers limit how often the address may change.
  const onkeyup = (event) => {
    if (!MOVES[event.key] && event.key !== "Tab") return;
    remember("keys");
    keepInView(selected, detail);
  };
  const onfocusin = ({ target }) => target !== selected && select(target);
  const onclick = ({ target }) => {
    if (!target.dataset.place) return;
    select(target);
    remember();
    keepInView(target, detail);
  };

  grow();
  const { row, config, column } = rows[0].worst;
  const place = chosenPlace();
  const wanted = rows.findIndex((each) => each.row === place[0]);
  while (drawn.length <= wanted) grow();
  const find = (y, key) => drawn[y]?.find((element) => element.dataset.place === key);
  select(find(wanted, placeKey(...place)) ?? find(0, placeKey(row, config, column)));
  const attributes = { role: "grid", "aria-labelledby": "map-title", onkeydown, onkeyup, onfocusin, onclick };
  return { table: make("table.heat", attributes, heatHead(configs, columns), body), grow, selected };
}

function setUpMap(root) {
  // Firefox would make the scrolling sheet a stop for the Tab key, before its selected cell.
  const [sheet, key, tally] = [make("div.sheet", { tabindex: -1 }), make("ul.key.legend"), make("output")];
  const detail = make("aside.card.detail", { "aria-label": "The selected cell", tabindex: 0 });
  const draw = () => {
    const name = Object.hasOwn(VIEWS, chosen.get("view")) ? chosen.get("view") : "";
    const rows = rowsInView(VIEWS[name]);
    for (const button of views) button.setAttribute("aria-pressed", button.value === name);
    notable.setAttribute("aria-pressed", chosen.has("notable"));
    tally.textContent = `${whole(rows.length)} of ${count(data.workloads.length, "workload")}, worst first`;
    fill(key, legend(VIEWS[name]));
    detail.hidden = !rows.length;
    sheet.onscroll = null;
    if (!rows.length) {
      fill(sheet, empty("No workload fits the filters."));
      fill(detail);
      return 0;
    }
    const { table, grow, selected } = heatTable(rows, VIEWS[name], detail);
    fill(sheet, table);
    const growIfNearEnd = () => {
      while (sheet.scrollTop + 2 * sheet.clientHeight > sheet.scrollHeight && table.tBodies[0].rows.length < rows.length) grow();
    };
    const [cell, corner] = [selected, table].map((each) => each.getBoundingClientRect());
    sheet.scrollTo(cell.right - corner.left + 16 - sheet.clientWidth, cell.top - corner.top - sheet.clientHeight / 2);
    sheet.onscroll = growIfNearEnd;
    growIfNearEnd();
    return rows.length;
  };
  const change = (name, value) => {
    choose({ [name]: value, ...NO_CELL });
    draw();
  };
  const views = Object.entries(VIEWS).map(([value, { label }]) =>
    make("button", { value, onclick: () => change("view", value) }, label),
  );
  const onclick = () => change("notable", chosen.has("notable") ? "" : "1");
  const notable = make("button", { onclick, name: "notable" }, "Needs attention");
  const tools = make("div.tools", {}, make("div.switch", { role: "group", "aria-label": "Show" }, views), notable, tally);
  fill(root, tools, make("div.beside", {}, make("div.card", {}, columnKey(), sheet, key), detail));
  return draw;
}
