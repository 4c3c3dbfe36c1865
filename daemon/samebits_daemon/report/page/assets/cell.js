// The panel beside the heat map, which shows the selected cell.

const findingsByRow = Map.groupBy(data.findings, (finding) => finding.row);

/** A cell that has only gaps says how they ended. */
function cellLabel(cell) {
  const own = (cell.gaps ?? []).filter((gap) => gapMark(gap) === cell.mark);
  return own.length ? gapWords(own) : marks.get(cell.mark).label;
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
  const isBroken = (gap) => gapMark(gap) === "broken";
  const all = [...gaps.filter(isBroken), ...findings, ...gaps.filter((gap) => !isBroken(gap))];
  const cards = (items) => paged(items, 5, (item) => (item.id ? findingCard(item) : gapCard(item)));
  // What was searched for stands alone, so that nobody copies another finding's command.
  const parts = Map.groupBy(all, (item) => (item.id ? findingFits(item) : gapFits(item, cell)));
  const [first, rest] = parts.has(true) ? [parts.get(true), parts.get(false)] : [all];
  return [
    heading,
    figures({
      observations: `${whole(cell.ok)} of ${whole(cell.ok + sum(gaps, (gap) => gap.count))} ok`,
      runs: cell.ok && cell.runs,
      "largest error": cell.units !== undefined && `${figure(cell.units)} units`,
    }),
    !cell.findings && cell.ok && make("p", {}, data.judged ? "No finding in what ran." : "Not judged."),
    cards(first),
    rest && fold(`${whole(rest.length)} more here, which the search does not match`, () => cards(rest)),
    unlisted(cell.findings - findings.length),
  ];
}

/** Scrolls the least that shows both the cell and its panel. */
function keepInView(element, detail) {
  const box = (each) => each.getBoundingClientRect();
  const overhang = (start, end, least, most) => Math.min(start - least, Math.max(end - most, 0));
  const sheet = element.closest(".sheet");
  const [cell, frame] = [box(element), box(sheet)];
  // The names of the rows and columns stay in place, and cover what is scrolled under them.
  const [left, top] = [box(element.parentElement.firstChild).right, box(sheet.querySelector("thead")).bottom];
  sheet.scrollBy(
    overhang(cell.left, cell.right + 8, left, frame.left + sheet.clientWidth),
    overhang(cell.top, cell.bottom + 8, top, frame.top + sheet.clientHeight),
  );
  const filters = byId("filters");
  const ceiling = getComputedStyle(filters).position === "sticky" ? filters.offsetHeight : 0;
  const panel = box(detail);
  scrollBy(0, overhang(Math.min(frame.top, panel.top), Math.max(box(element).bottom, panel.bottom) + 8, ceiling, innerHeight));
}
