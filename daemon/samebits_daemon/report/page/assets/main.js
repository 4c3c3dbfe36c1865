const byId = (id) => document.getElementById(id);

function themeButton() {
  const root = document.documentElement;
  const dark = () => (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";
  const onclick = () => {
    root.dataset.theme = dark() ? "light" : "dark";
  };
  return make("button", { onclick, id: "theme", "aria-label": "Switch between light and dark" }, "\u25d0");
}

function setUpFilters(root, redraw) {
  const oninput = () => {
    choose("search", search.value);
    choose("cell", "");
    redraw();
  };
  const placeholder = "Search workloads, finding ids and messages  ( / )";
  const search = make("input", { type: "search", placeholder, "aria-label": "Search", oninput });
  search.value = chosen.get("search") ?? "";
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    search.focus();
  });
  const configs = data.configs.map((name, at) => [String(at), name]);
  const devices = data.columns.map(({ name }, at) => [String(at), `${letter(at)}: ${name}`]);
  fill(root, search, menu("config", "config", configs, redraw), menu("device", "device", devices, redraw));
}

const parts = [
  setUpMap(byId("map-body")),
  setUpFindings(byId("findings-body")),
  drawDiff,
  () => drawGaps(byId("gaps-body")),
  () => drawErrors(byId("errors-body")),
];
const drawAll = () => parts.forEach((draw) => draw());

setUpFilters(byId("filters"), drawAll);
drawAll();
document.querySelector(".top .inner").append(themeButton());
byId("no-script").hidden = true;

// A link to a view, followed from this page, changes only the address.
addEventListener("hashchange", () => location.hash.includes("=") && location.reload());
