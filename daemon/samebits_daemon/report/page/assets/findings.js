const STATES = {
  new: (finding) => finding.new && !finding.waiver,
  waived: (finding) => finding.waiver,
  unwaived: (finding) => !finding.waiver,
};

const shellWord = (text) => (/^[\w-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);

/** A template has the name of a value between each two of its parts. */
const command = (template, values) => template.map((part, at) => (at % 2 ? shellWord(values[part]) : part)).join("");

function commandLine(text, isReady = () => true) {
  const code = make("code", {}, text);
  const onclick = async () => {
    if (!isReady()) return;
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // Plain HTTP has no clipboard.
      getSelection().selectAllChildren(code);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
  const button = make("button", { onclick, "aria-label": `Copy ${text.split(" ", 3).join(" ")}` }, "Copy");
  return make("div.command", {}, code, button);
}

/** A waiver is kept with its reason, so the command is copied only once the reader has given one. */
function waiveLines(finding) {
  const text = (reason) => command(data.waiveCommand, { FINDING_ID: finding.id, WAIVER_REASON: reason });
  const oninput = () => fill(line.querySelector("code"), text(reason.value.trim()));
  const placeholder = "To waive it, say why";
  const reason = make("input", { placeholder, "aria-label": placeholder, required: "", pattern: ".*\\S.*", oninput });
  const line = commandLine(text(""), () => reason.reportValidity());
  return [reason, line];
}

function findingFigures(finding) {
  const measure = (value) => Number.isFinite(value) && figure(value);
  return {
    "error units": measure(finding.units),
    "largest difference": measure(finding.maxAbs),
    "distinct results": finding.results,
    "nondet_tol to try": measure(finding.nondetTol),
    variant: finding.variant,
    persistence: finding.persistence,
    // The message names a single device, and what it was compared with.
    on: !finding.message?.includes(finding.devices) && finding.devices,
    against: !finding.message?.includes(finding.against) && finding.against,
  };
}

function findingCard(finding) {
  const isGone = finding.change === "gone";
  const line = (template) => commandLine(command(template, { FINDING_ID: finding.id }));
  const commands = [(isGone ? data.goneCommands : data.commands).map(line), !isGone && !finding.waiver && waiveLines(finding)];
  return make(
    "article.finding",
    {},
    make(
      "header",
      {},
      symbol(finding.mark),
      make("strong", {}, finding.kind),
      make("span.faint", {}, finding.severity),
      finding.new && !isGone && badge("new"),
      finding.waiver && badge(`waived by ${finding.waiver}`),
      make("code", {}, finding.id),
    ),
    make("p.message", {}, finding.message),
    waivers.has(finding.waiver) && make("p.reason", {}, waivers.get(finding.waiver)),
    figures(findingFigures(finding)),
    make("div.commands", {}, commands),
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
    const amount = Number.isFinite(worst.units) ? `, up to ${figure(worst.units)} units` : "";
    const summary = [
      symbol(worst.mark),
      make("span.kind", {}, `${worst.severity}: ${worst.kind}`),
      make("span.what", {}, make("strong", {}, worst.workload), make("span.faint", {}, ` under ${where}`)),
      fresh && worst.change !== "gone" && badge(fresh < group.length ? `${whole(fresh)} new` : "new"),
      worst.waiver && badge("waived"),
      make("span.amount", {}, count(group.length, "finding") + amount),
    ];
    return fold(summary, () => paged(group, 5, findingCard), groups.size === 1 && Boolean(sought()));
  };
  return make("div.card.list", {}, paged([...groups.values()], 15, row));
}

/** Those that pass the filters at the top of the page. */
const findingsInView = (findings) =>
  findings.filter(
    (finding) =>
      allowsConfig(finding.config) && (!chosen.has("device") || finding.columns.some(allowsColumn)) && findingFits(finding),
  );

const unlisted = (number) =>
  number > 0 &&
  make("p.empty", {}, `${count(number, "more finding")} did not fit this page: `, make("code", {}, data.everything));

function setUpFindings(root) {
  const fields = ["severity", "kind", "check", "dtype"];
  const [list, tally] = [make("div"), make("output")];
  const draw = () => {
    const state = Object.hasOwn(STATES, chosen.get("state")) ? STATES[chosen.get("state")] : () => !chosen.has("state");
    const active = fields.filter((field) => chosen.has(field));
    const found = findingsInView(data.findings).filter(
      (finding) => active.every((field) => allows(field, finding[field])) && state(finding),
    );
    let nothing = "No finding fits the filters.";
    if (!data.findings.length) nothing = data.judged ? "No findings in what ran." : "Nothing has been judged.";
    tally.textContent = `${whole(found.length)} of ${count(data.findings.length + data.unlisted, "finding")}`;
    fill(list, found.length ? findingList(found) : make("div.card", {}, empty(nothing)), unlisted(data.unlisted));
    return found.length;
  };
  const options = (values) => values.map((value) => [value, value]);
  const menus = fields.map((field) =>
    menu(field, options(distinct(data.findings.map((finding) => finding[field]))), draw),
  );
  const stated = data.findings.some((finding) => finding.new || finding.waiver);
  menus.push(menu("state", options(stated ? Object.keys(STATES) : []), draw));
  fill(root, data.findings.length && make("div.tools", {}, menus, tally), list);
  return draw;
}

/** Returns how many findings it lists that no other section has. */
function drawDiff() {
  for (const change of ["changed", "new", "gone"]) {
    const root = byId(`diff-${change}`);
    const all = change === "gone" ? data.gone : data.findings.filter((f) => f.change === change);
    const found = findingsInView(all);
    if (root) fill(root, found.length ? findingList(found) : all.length && empty("None fits the filters."));
  }
  return findingsInView(data.gone).length;
}
