// Bin 0 holds exact results, and bin n those up to edges[n - 1]. Then come the larger, and the infinite.

function binName(at) {
  const { edges } = data;
  if (at === 0) return "exactly 0";
  if (at <= edges.length) return `up to ${whole(edges[at - 1])}`;
  return at === edges.length + 1 ? `over ${whole(edges.at(-1))}` : "infinite";
}

function histogram(dtype, parts) {
  const { edges } = data;
  const bins = parts[0].bins.map((_, at) => sum(parts, (part) => part.bins[at]));
  const limit = Number(parts[0].limit);
  const [width, top, floor] = [21, 28, 112];
  const right = width * bins.length;
  const tallest = Math.log1p(Math.max(...bins));
  const beyond = (at) => at === bins.length - 1 || edges[at - 2] >= limit;

  const bar = (number, at) => {
    if (!number) return null;
    const height = ((floor - top) * Math.log1p(number)) / tallest;
    const box = { x: at * width + 1.5, y: floor - height, width: width - 3, height, rx: 2 };
    const kind = beyond(at) ? "is-error" : at ? "is-rounding" : "is-clean";
    return [
      make(`rect.${kind}`, box, make("title", {}, `${binName(at)} units: ${whole(number)}`)),
      (beyond(at) || number === Math.max(...bins)) &&
        make("text", { x: (at + 0.5) * width, y: floor - height - 3 }, number < 1000 ? whole(number) : brief(number)),
    ];
  };
  const x = (value) => width * (2 + Math.log2(value / edges[0]));
  const label = (at, text) => make("text", { x: at, y: floor + 14 }, text);
  const line = Math.max(width, Math.min(x(limit), right - width));
  const told = bins.flatMap((number, at) => (number ? `${whole(number)} ${binName(at)}` : []));
  const chart = make(
    "svg",
    { viewBox: `0 0 ${right} ${floor + 18}`, role: "img", "aria-label": `Error units in ${dtype}: ${told.join(", ")}` },
    make("line", { x1: 0, x2: right, y1: floor, y2: floor }),
    bins.map(bar),
    make("line.limit", { x1: line, x2: line, y1: 14, y2: floor }),
    make("text", { x: line, y: 10 }, `limit ${figure(limit)}`),
    label(width / 2, "0"),
    edges.filter((_, at) => at % 2).map((edge) => label(x(edge), whole(edge))),
    label(right - width / 2, "\u221e"),
  );

  const total = sum(bins, (number) => number);
  let seen = 0;
  const median = bins.findIndex((number) => (seen += number) * 2 >= total);
  const about = ` ${count(total, "result")}, median ${binName(median)}`;
  const caption = make("figcaption", {}, make("strong", {}, dtype), make("span.caption", {}, about));
  return make("figure.card.chart", {}, caption, chart);
}

function drawErrors(root) {
  const byDtype = [...Map.groupBy(data.errors.filter(inView), (part) => part.dtype)];
  const charts = make("div.charts", {}, byDtype.map(([dtype, parts]) => histogram(dtype, parts)));
  fill(
    root,
    byDtype.length ? charts : make("div.card", {}, empty("No result here has an accuracy verdict.")),
    sought() && make("p.caption", {}, "The search does not narrow these."),
  );
}
