const STATES = {
  new: (finding) => finding.new && !finding.waiver,
  waived: (finding) => finding.waiver,
  unwaived: (finding) => !finding.waiver,
};

const waivers = new Map(data.waivers);

const shellWord = (text) => (/^[\w-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);

function commandLine(text) {
  const code = make("code", { title: text }, text);
  const onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      // Plain HTTP has no clipboard.
      getSelection().selectAllChildren(code);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
  const button = make("button", { onclick, "aria-label": `Copy ${text}` }, "Copy");
  return make("div.command", {}, code, button);
}

function findingCard(finding) {
  const measure = (value) => value !== undefined && figure(value);
  const templates = finding.change === "gone" ? data.goneCommands : data.commands;
  const commands = finding.waiver ? templates.slice(0, 2) : templates;
  return make(
    "article.finding",
    {},
    make(
      "header",
      {},
      symbol(finding.mark),
      make("strong", {}, finding.kind),
      make("span.faint", {}, finding.severity),
      finding.new && finding.change !== "gone" && badge("new"),
      finding.waiver && badge(`waived by ${finding.waiver}`),
      make("code", {}, finding.id),
    ),
    make("p.message", {}, finding.message),
    waivers.has(finding.waiver) && make("p.reason", {}, waivers.get(finding.waiver)),
    figures({
      "error units": measure(finding.units),
      "largest difference": measure(finding.maxAbs),
      "distinct results": finding.results,
      "nondet_tol to try": measure(finding.nondetTol),
      variant: finding.variant,
      persistence: finding.persistence,
      // The message names a single device, and what it was compared with.
      on: !finding.message?.includes(finding.devices) && finding.devices,
      against: !finding.message?.includes(finding.against) && finding.against,
    }),
    make("div.commands", {}, commands.map((parts) => commandLine(parts.join(shellWord(finding.id))))),
  );
}

// Sorted once, worst first. Every list is a selection from these.
for (const findings of [data.findings, data.gone]) {
  for (const finding of findings) {
    finding.rank = rank(finding);
    finding.size = Number(finding.units ?? 0);
    finding.group = `${finding.mark} ${finding.kind} ${finding.workload}`;
  }
  findings.sort((a, b) => a.rank - b.rank || b.size - a.size);
}

/** One row for each workload and kind. */
function findingList(findings) {
  const groups = Map.groupBy(findings, (finding) => finding.group);
  const row = (group) => {
    const [worst] = group;
    const fresh = group.filter(STATES.new).length;
    const where = someOf(distinct(group.map((finding) => finding.configName)), 3);
    const amount = worst.units === undefined ? "" : `, up to ${figure(worst.units)} units`;
    const summary = [
      symbol(worst.mark),
      make("span.kind", {}, `${worst.severity}: ${worst.kind}`),
      make("span.what", {}, make("strong", {}, worst.workload), make("span.faint", {}, ` under ${where}`)),
      fresh && worst.change !== "gone" && badge(fresh < group.length ? `${whole(fresh)} new` : "new"),
      worst.waiver && badge("waived"),
      make("span.amount", {}, count(group.length, "finding") + amount),
    ];
    return fold(summary, () => paged(group, 5, findingCard, "finding"));
  };
  return make("div.card.list", {}, paged([...groups.values()], 15, row, "row"));
}

function isSought(finding, text) {
  const { workload = "", id, message = "", devices = "" } = finding;
  finding.words ??= `${workload} ${id} ${message} ${devices}`.toLowerCase();
  return finding.words.includes(text);
}

/** Those that pass the filters at the top of the page. */
function findingsInView(findings) {
  const text = sought();
  return findings.filter(
    (finding) =>
      allows("config", finding.config) &&
      (!chosen.has("device") || finding.columns.some((column) => allows("device", column))) &&
      (!text || isSought(finding, text)),
  );
}

const unlisted = (number) =>
  number > 0 &&
  make("p.empty", {}, `${count(number, "more finding")} did not fit this page: `, make("code", {}, data.everything));

function setUpFindings(root) {
  const fields = ["severity", "kind", "check", "dtype"];
  const [list, tally] = [make("div"), make("output")];
  const draw = () => {
    const state = STATES[chosen.get("state")] ?? (() => true);
    const active = fields.filter((field) => chosen.has(field));
    const found = findingsInView(data.findings).filter(
      (finding) => active.every((field) => allows(field, finding[field])) && state(finding),
    );
    let nothing = "No finding fits the filters.";
    if (!data.findings.length) nothing = data.judged ? "No findings in what ran." : "Nothing has been judged.";
    tally.textContent = `${whole(found.length)} of ${count(data.findings.length + data.unlisted, "finding")}`;
    fill(list, found.length ? findingList(found) : make("div.card", {}, empty(nothing)), unlisted(data.unlisted));
  };
  const options = (values) => values.map((value) => [value, value]);
  const menus = fields.map((field) =>
    menu(field, field, options(distinct(data.findings.map((finding) => finding[field]))), draw),
  );
  const stated = data.findings.some((finding) => finding.new || finding.waiver);
  menus.push(menu("state", "state", options(stated ? Object.keys(STATES) : []), draw));
  fill(root, data.findings.length && make("div.tools", {}, menus, tally), list);
  return draw;
}

function drawDiff() {
  for (const change of ["changed", "new", "gone"]) {
    const root = document.getElementById(`diff-${change}`);
    if (!root) return;
    const all = change === "gone" ? data.gone : data.findings.filter((f) => f.change === change);
    const found = findingsInView(all);
    fill(root, found.length ? findingList(found) : all.length && empty("None fits the filters."));
  }
}
