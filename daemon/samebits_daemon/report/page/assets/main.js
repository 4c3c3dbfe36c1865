function themeButton() {
  const root = document.documentElement;
  const dark = () => (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";
  const onclick = () => {
    root.dataset.theme = dark() ? "light" : "dark";
  };
  return make("button", { onclick, id: "theme", "aria-label": "Switch between light and dark" }, "\u25d0");
}

function filters(redraw) {
  const oninput = () => {
    choose({ search: box.value, ...NO_CELL }, "typing");
    redraw();
  };
  const placeholder = "Search names, ids, kinds and messages  ( / )";
  const box = make("input", { type: "search", placeholder, "aria-label": "Search", oninput });
  box.value = chosen.get("search") ?? "";
  const configs = data.configs.map((name) => [name, name]);
  const devices = data.columns.map(({ name }, at) => [name, `${letter(at)}: ${name}`]);
  return [box, menu("config", configs, redraw), menu("device", devices, redraw)];
}

/** Draws the whole page as the address says. */
function followAddress() {
  readAddress();
  const [drawMap, drawFindings] = [setUpMap(byId("map-body")), setUpFindings(byId("findings-body"))];
  const found = make("output.found");
  const drawAll = () => {
    drawErrors(byId("errors-body"));
    const counted = {
      map: [drawMap(), "workload"],
      findings: [drawFindings(), "finding"],
      baseline: [drawDiff(), "earlier finding"],
      gaps: [drawGaps(byId("gaps-body")), "gap"],
    };
    fill(found, searchTally(counted));
    pointLinks();
  };
  fill(byId("filters"), filters(drawAll), found, notice);
  drawAll();

  const selected = document.querySelector(".heat [aria-selected]");
  if (notice.textContent) notice.scrollIntoView({ block: "nearest" });
  else if (chosen.has("section")) showSection();
  else if (chosen.has("workload") && selected) keepInView(selected, document.querySelector(".detail"));
}

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  document.querySelector("#filters input").focus();
});
document.querySelector(".top .inner").append(themeButton());
byId("no-script").hidden = true;
followAddress();
addEventListener("popstate", followAddress);
