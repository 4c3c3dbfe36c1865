const gapMark = (gap) => data.statuses[gap.status].mark;
const gapWords = (gaps) => distinct(gaps.map((gap) => gap.status)).join(", ");
const gapAdvice = (gap) => make("p.advice", {}, data.statuses[gap.status].advice);
const gapReason = (gap) => data.reasons[gap.reason] || "no reason was recorded";

function gapCard(gap) {
  const title = make("strong", {}, `${count(gap.count, "observation")} ${gap.status}`);
  return make(
    "article.gap",
    {},
    make("header", {}, symbol(gapMark(gap)), title, make("span.caption", {}, `first: ${gap.first}`)),
    make("p.reason", {}, gapReason(gap)),
    gapAdvice(gap),
  );
}

/** One row for each status and reason, those that broke first. Returns how many gaps they hold. */
function drawGaps(root) {
  const all = data.cells.flatMap((cell) => (cell.gaps ?? []).map((gap) => ({ ...gap, cell })));
  const found = all.filter((gap) => inView(gap.cell) && gapFits(gap, gap.cell));
  const groups = [...Map.groupBy(found, (gap) => `${gap.status} ${gap.reason}`).values()]
    .map((gaps) => ({ gaps, mark: gapMark(gaps[0]), total: sum(gaps, (gap) => gap.count) }))
    .sort((a, b) => rank(a) - rank(b) || b.total - a.total);
  const place = ({ cell, count: number, first }) =>
    make(
      "p",
      {},
      make("strong", {}, data.workloads[cell.row]),
      ` under ${data.configs[cell.config]}: ${whole(number)}`,
      make("span.faint", {}, ` (first: ${first})`),
    );
  const row = ({ gaps, mark, total }) => {
    const names = someOf(distinct(gaps.map((gap) => data.workloads[gap.cell.row])), 2);
    const summary = [
      symbol(mark),
      make("span.kind", {}, gaps[0].status),
      make("span.what", {}, make("strong", {}, names), make("span.faint.cut", {}, gapReason(gaps[0]))),
      make("span.amount", {}, count(total, "observation")),
    ];
    const inside = () => [make("p.reason", {}, gapReason(gaps[0])), gapAdvice(gaps[0]), paged(gaps, 20, place)];
    return fold(summary, inside, groups.length === 1 && Boolean(sought()));
  };
  let nothing = "No gap fits the filters.";
  if (!all.length) nothing = data.judged ? "Every planned observation ran." : "No gap has been recorded.";
  fill(root, make("div.card.list", {}, groups.length ? paged(groups, 10, row) : empty(nothing)));
  return sum(groups, (group) => group.total);
}
