const CELLS_IN_A_STEP = 2000;

const letter = (at) => (at < 26 ? String.fromCharCode(65 + at) : String(at + 1));
const placeKey = (row, config, column) => `${row}-${config}-${column}`;
const cellAt = new Map(data.cells.map((cell) => [placeKey(cell.row, cell.config, cell.column), cell]));
const findingsByRow = Map.groupBy(data.findings, (finding) => finding.row);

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

/** A cell's class and text. One that did not run keeps its own mark in every view. */
function look(cell, view) {
  if (!view.field || !cell.ok) return [cell.mark, marks.get(cell.mark).symbol];
  if (cell[view.field] === undefined) return ["unmeasured", "\u00b7"];
  const value = Number(cell[view.field]);
  return [`heat${view.steps.filter((step) => value > step).length}`, view.text(value)];
}

function legend(view) {
  const entry = (sample, text) => make("li", {}, sample, text);
  const present = new Set(data.cells.filter((cell) => !view.field || !cell.ok).map((cell) => cell.mark));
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
    data.marks.filter(({ name }) => present.has(name)).map(({ name, label }) => entry(symbol(name), label)),
    partly && entry(make("span.mark.waived.partly"), "some did not run"),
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

function cellDetail(row, config, column) {
  const cell = cellAt.get(placeKey(row, config, column));
  const { name, hardware } = data.columns[column];
  const heading = [
    make("h3", {}, cell && symbol(cell.mark), data.workloads[row]),
    make("p.caption", {}, `under ${data.configs[config]} on ${name}`, make("br"), hardware),
  ];
  if (!cell) return [heading, make("p", {}, "No observation was recorded here.")];
  const gaps = cell.gaps ?? [];
  const own = (finding) => finding.config === config && finding.columns.includes(column);
  const findings = (findingsByRow.get(row) ?? []).filter(own);
  return [
    heading,
    figures({
      observations: `${whole(cell.ok)} of ${whole(cell.ok + sum(gaps, (gap) => gap.count))} ok`,
      runs: cell.runs,
      "largest error": cell.units !== undefined && `${figure(cell.units)} units`,
    }),
    !cell.findings && cell.ok && make("p", {}, data.judged ? "No finding in what ran." : "Not judged."),
    gaps.filter((gap) => gapMark(gap) === "broken").map(gapCard),
    paged(findings, 5, findingCard, "finding"),
    unlisted(cell.findings - findings.length),
    gaps.filter((gap) => gapMark(gap) !== "broken").map(gapCard),
  ];
}

/** The workloads that pass the filters, worst first, each as its cells. */
function rowsInView(view) {
  const text = sought();
  const named = new Set(text ? findingsInView(data.findings).map((finding) => finding.row) : []);
  const fits = (row) => named.has(row) || data.workloads[row].toLowerCase().includes(text);
  const notable = (cell) => cell.gaps || rank(cell) < marks.get("rounding").rank;
  const measure = (cell) => Number(cell[view.field] ?? -1);
  const graver = (a, b) => measure(b) - measure(a) || rank(a) - rank(b) || !a.gaps - !b.gaps;
  return [...Map.groupBy(data.cells.filter(inView), (cell) => cell.row)]
    .filter(([row, cells]) => fits(row) && (!chosen.has("notable") || cells.some(notable)))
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
  const configs = [...data.configs.keys()].filter((at) => allows("config", at));
  const columns = [...data.columns.keys()].filter((at) => allows("device", at));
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
    const says = (cell ? marks.get(cell.mark).label : "no observation") + (partly ? ", some did not run" : "");
    const measured = view.field && cell?.ok ? `, ${text}` : "";
    const title = `${data.workloads[row]} under ${data.configs[config]} on ${data.columns[column].name}: ${says}${measured}`;
    const attributes = { role: "gridcell", tabindex: -1, "data-place": place, title, "aria-label": title };
    return make(`td.${kind}${partly ? ".partly" : ""}`, attributes, text);
  };
  const grow = () => {
    for (const { row } of rows.slice(drawn.length, drawn.length + step)) {
      const cells = configs.map((config) => columns.map((column) => drawCell(row, config, column)));
      const name = make("th", { scope: "row", title: data.workloads[row] }, make("div", {}, data.workloads[row]));
      body.append(make("tr", {}, name, cells.map((some) => [make("td.between", { "aria-hidden": true }), some])));
      drawn.push(cells.flat());
    }
  };
  const onkeydown = (event) => {
    const y = selected.parentElement.sectionRowIndex;
    const x = drawn[y].indexOf(selected);
    const last = drawn[y].length - 1;
    const moves = {
      ArrowUp: [y - 1, x], ArrowDown: [y + 1, x], ArrowLeft: [y, x - 1], ArrowRight: [y, x + 1],
      PageUp: [y - 10, x], PageDown: [y + 10, x], Home: [y, 0], End: [y, last],
    };
    if (!moves[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [toY, toX] = moves[event.key];
    if (toY >= drawn.length) grow();
    const clamp = (value, most) => Math.max(0, Math.min(value, most));
    drawn[clamp(toY, drawn.length - 1)][clamp(toX, last)].focus();
  };
  const onfocusin = ({ target }) => {
    select(target);
    choose("cell", target.dataset.place);
  };

  grow();
  const { row, config, column } = rows[0].worst;
  const wanted = rows.findIndex((each) => chosen.get("cell")?.startsWith(`${each.row}-`));
  while (drawn.length <= wanted) grow();
  const find = (y, place) => drawn[y]?.find((element) => element.dataset.place === place);
  select(find(wanted, chosen.get("cell")) ?? find(0, placeKey(row, config, column)));
  const attributes = { role: "grid", "aria-labelledby": "map-title", onkeydown, onfocusin };
  return { table: make("table.heat", attributes, heatHead(configs, columns), body), grow, selected };
}

function setUpMap(root) {
  const [sheet, key, tally] = [make("div.sheet"), make("ul.key.legend"), make("output")];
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
    if (!rows.length) return fill(sheet, empty("No workload fits the filters."));
    const { table, grow, selected } = heatTable(rows, VIEWS[name], detail);
    fill(sheet, table);
    const growIfNearEnd = () => {
      while (sheet.scrollTop + 2 * sheet.clientHeight > sheet.scrollHeight && table.tBodies[0].rows.length < rows.length) grow();
    };
    const below = selected.getBoundingClientRect().top - table.getBoundingClientRect().top;
    sheet.scrollTop = below - sheet.clientHeight / 2;
    sheet.onscroll = growIfNearEnd;
    growIfNearEnd();
  };
  const change = (name, value) => {
    choose(name, value);
    choose("cell", "");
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
