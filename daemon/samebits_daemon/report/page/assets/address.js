// What the reader has chosen. It is kept in the address by name, with the sweep's id, so that a
// link shows the same thing after other sweeps have run.
const chosen = new Map();
const NO_CELL = { workload: "", under: "", on: "" };
const notice = make("p.notice", { role: "status" });
let lastStep;

const allows = (name, value) => !chosen.has(name) || chosen.get(name) === value;
const allowsConfig = (at) => allows("config", data.configs[at]);
const allowsColumn = (at) => allows("device", data.columns[at].name);
const inView = (item) => allowsConfig(item.config) && allowsColumn(item.column);

/** The row, config and column of the chosen cell. Each is -1 if this sweep has no such name. */
const chosenPlace = () => [
  data.workloads.indexOf(chosen.get("workload")),
  data.configs.indexOf(chosen.get("under")),
  data.columns.findIndex(({ name }) => name === chosen.get("on")),
];

function addressWith(changes) {
  const fields = Object.entries({ sweep: data.sweep, ...Object.fromEntries(chosen), ...changes });
  return `${data.address}#${new URLSearchParams(fields.filter(([, value]) => value))}`;
}

function readAddress() {
  const hash = location.hash.slice(1);
  const fields = new URLSearchParams(hash.includes("=") ? hash : { section: hash });
  chosen.clear();
  lastStep = undefined;
  for (const [name, value] of fields) if (value && name !== "sweep" && name !== "cell") chosen.set(name, value);

  const other = fields.get("sweep") ?? data.sweep;
  const said = other === data.sweep ? [] : [`This link was made for sweep ${other}, but this is sweep ${data.sweep}.`];
  if (chosen.has("workload") && chosenPlace().includes(-1)) {
    said.push(`This sweep has no ${chosen.get("workload")} under ${chosen.get("under")} on ${chosen.get("on")}.`);
    for (const name in NO_CELL) chosen.delete(name);
  }
  if (fields.has("cell")) said.push("This link does not say which sweep it is for, so its cell is not shown.");
  fill(notice, said.join(" "));
}

/** Back undoes a change. Changes in a row with the same `step`, such as typing, count as one. */
function choose(changes, step) {
  for (const [name, value] of Object.entries({ section: "", ...changes })) {
    if (value) chosen.set(name, value);
    else chosen.delete(name);
  }
  if (!allows("config", chosen.get("under")) || !allows("device", chosen.get("on"))) {
    for (const name in NO_CELL) chosen.delete(name);
  }
  const address = addressWith({});
  if (address.endsWith(location.hash || "\n")) return;
  try {
    history[step && step === lastStep ? "replaceState" : "pushState"](null, "", address);
  } catch {
    // A sandboxed frame has no address to keep it in.
  }
  lastStep = step;
  fill(notice);
  pointLinks();
}

/** A link to a section keeps the view, also when it is copied or opened in another tab. */
function pointLinks() {
  for (const link of document.querySelectorAll("a[data-section], a[href^='#']")) {
    link.dataset.section ??= link.hash.slice(1);
    link.href = addressWith({ section: link.dataset.section });
  }
}

document.addEventListener("click", (event) => {
  const section = event.target.closest("a[data-section]")?.dataset.section;
  if (!section || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  choose({ section });
  showSection();
});

function showSection() {
  const section = byId(chosen.get("section"));
  section?.setAttribute("tabindex", -1);
  section?.focus({ preventScroll: true });
  section?.scrollIntoView();
}

function menu(name, options, redraw) {
  const option = ([value, text]) => make("option", { value }, text);
  const onchange = () => {
    choose({ [name]: select.value });
    redraw();
  };
  const wanted = chosen.get(name) ?? "";
  const all = [["", `${name}: all`], ...options];
  if (!all.some(([value]) => value === wanted)) all.push([wanted, `${wanted} (not in this sweep)`]);
  const select = make("select", { name, "aria-label": name, onchange }, all.map(option));
  select.value = wanted;
  select.hidden = all.length < 3 && !wanted;
  return select;
}
