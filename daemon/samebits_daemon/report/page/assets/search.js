// A thing fits the search if each word is somewhere in what the page shows of it.

const plain = (text) => text.normalize("NFKC").toLowerCase();
const sought = () => plain(chosen.get("search") ?? "").trim();
const waivers = new Map(data.waivers);
const columnTexts = data.columns.map(({ name, hardware, role, devices }) => [name, hardware, role, ...devices].join("\n"));

let search = { text: "", words: [] };

function currentSearch() {
  const text = chosen.get("search") ?? "";
  if (text !== search.text) {
    const wanted = sought();
    const isId = [data.findings, data.gone].some((findings) => findings.some(({ id }) => id === wanted));
    // A whole id means that finding alone.
    search = { text, words: wanted.split(/\s+/).filter(Boolean), id: isId && wanted, known: new Map() };
  }
  return search;
}

/** Cells share most of their texts, and some are long, so each is searched only once. */
function fits(texts) {
  const { words, id, known } = currentSearch();
  if (!words.length || id) return !id;
  const wordsIn = (text) => {
    if (!known.has(text)) known.set(text, words.filter((word) => plain(text).includes(word)));
    return known.get(text);
  };
  const found = texts().filter(Boolean).flatMap(wordsIn);
  return words.every((word) => found.includes(word));
}

function findingFits(finding) {
  const { words, id } = currentSearch();
  if (id) return finding.id === id;
  return words.every((word) => (finding.text ??= findingText(finding)).includes(word));
}

function findingText(finding) {
  const fields = ["id", "workload", "message", "kind", "severity", "check", "dtype", "configName", "devices", "against", "waiver"];
  const figures = Object.entries(findingFigures(finding)).filter(([, value]) => value);
  const more = [marks.get(finding.mark).label, finding.new && "new", waivers.get(finding.waiver), ...figures.flat()];
  return plain([...fields.map((field) => finding[field]), ...more].filter(Boolean).join("\n"));
}

const placeTexts = ({ row, config, column }) => [data.workloads[row], data.configs[config], columnTexts[column]];
const gapFits = (gap, cell) => fits(() => [...placeTexts(cell), gap.status, gapReason(gap), gap.first, data.statuses[gap.status].advice]);
const cellFits = (cell) =>
  fits(() => [...placeTexts(cell), cellLabel(cell), cell.ok && cell.runs]) || (cell.gaps ?? []).some((gap) => gapFits(gap, cell));

/** Says which sections have what was searched for. `counted` has the number of things in some. */
function searchTally(counted) {
  if (!sought()) return [];
  const links = [...document.querySelectorAll("main > section")].flatMap((section) => {
    const [number, noun] = counted[section.id] ?? [];
    const name = section.ariaLabel ?? section.querySelector("h2").textContent;
    const inText = (!noun || section.id === "baseline") && fits(() => [shownText(section)]);
    return number || inText ? make("a", { "data-section": section.id }, number ? count(number, noun) : name) : [];
  });
  return links.length ? ["Found:", links] : "Nothing found.";
}

function shownText(section) {
  const texts = document.createNodeIterator(section, NodeFilter.SHOW_TEXT);
  let text = "";
  for (let node; (node = texts.nextNode()); ) text += `${node.data}\n`;
  return text;
}
