// A thing fits the search if each word is somewhere in what the page shows of it.

const plain = (text) => text.normalize("NFKC").toLowerCase();
const sought = () => plain(chosen.get("search") ?? "").trim();
const ids = new Set([...data.findings, ...data.gone].map((finding) => plain(finding.id)));
const waivers = new Map(data.waivers);
const columnTexts = data.columns.map(({ name, hardware, role, devices }) => [name, hardware, role, ...devices].join("\n"));

// Cells share most of their texts, so each text is searched once for each word.
let search = { text: "", words: [] };

function fits(texts) {
  const text = chosen.get("search") ?? "";
  if (text !== search.text) {
    const words = sought().split(/\s+/).filter(Boolean).map((word) => [word, new Map()]);
    search = { text, words, id: ids.has(sought()) && sought() };
  }
  if (!search.words.length) return true;
  const all = texts().filter(Boolean);
  // A whole id means that finding alone.
  if (search.id) return all.some((each) => each.length === search.id.length && plain(each) === search.id);
  const has = (each, word, known) => known.get(each) ?? known.set(each, plain(each).includes(word)).get(each);
  return search.words.every(([word, known]) => all.some((each) => has(each, word, known)));
}

const findingFits = (finding) =>
  fits(() => [
    finding.id,
    finding.workload,
    finding.message,
    finding.kind,
    finding.severity,
    finding.check,
    finding.dtype,
    finding.configName,
    finding.devices,
    finding.against,
    marks.get(finding.mark).label,
    finding.new && "new",
    finding.waiver,
    waivers.get(finding.waiver),
    (finding.figures ??= Object.entries(findingFigures(finding)).filter(([, value]) => value).flat().join("\n")),
  ]);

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
