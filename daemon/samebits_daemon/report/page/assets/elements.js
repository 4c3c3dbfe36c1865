// The scripts are joined into one module, in the order that frame.py gives. Text reaches the page
// only as text nodes and attribute values: the page's policy forbids parsing markup.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const marks = new Map(data.marks.map((mark, rank) => [mark.name, { ...mark, rank }]));
const rank = (item) => marks.get(item.mark).rank;

/** `kind` may end in classes, as in "p.note". Attributes named on... are listeners. */
function make(kind, attributes = {}, ...content) {
  const [name, ...classes] = kind.split(".");
  const element = ["svg", "rect", "line", "text", "title"].includes(name)
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else element.setAttribute(key, value);
  }
  fill(element, content);
  return element;
}

function fill(element, ...content) {
  element.replaceChildren(...content.flat(Infinity).filter(Boolean));
}

const digits = (options) => new Intl.NumberFormat("en", options).format;
const whole = digits();
const threeDigits = digits({ maximumSignificantDigits: 3 });
const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const distinct = (items) => [...new Set(items)];
const empty = (text) => make("p.empty", {}, text);
const badge = (text) => make("span.badge", {}, text);
const symbol = (mark) => make(`span.mark.${mark}`, { "aria-hidden": true }, marks.get(mark).symbol);

function figure(value) {
  const number = Number(value);
  if (!Number.isFinite(number)) return "\u221e";
  if (number && (number < 0.001 || number >= 1e6)) return number.toExponential(1);
  return number < 100 ? threeDigits(number) : whole(Math.round(number));
}

function someOf(names, most) {
  const rest = names.length > most ? ` and ${whole(names.length - most)} more` : "";
  return names.slice(0, most).join(", ") + rest;
}

function figures(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value);
  const pair = ([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value));
  return make("dl.figures", {}, given.map(pair));
}

/** Draws the items in batches, so that a long list does not slow the page. */
function paged(items, step, draw) {
  let shown = 0;
  const next = () => {
    const drawn = items.slice(shown, shown + step).map(draw);
    shown += step;
    button.textContent = `Show more (${whole(Math.max(items.length - shown, 0))} left)`;
    return drawn;
  };
  const onclick = () => {
    const drawn = next();
    button.before(...drawn);
    drawn[0].querySelector("summary, button")?.focus();
    if (shown >= items.length) button.remove();
  };
  const button = make("button.more", { onclick });
  return [next(), items.length > step && button];
}

/** A row whose inside is drawn when it is first opened. */
function fold(summary, inside, isOpen = false) {
  const details = make("details", isOpen ? { open: "" } : {}, make("summary", {}, summary));
  const draw = () => details.append(make("div.inside", {}, inside()));
  if (isOpen) draw();
  else details.addEventListener("toggle", draw, { once: true });
  return details;
}
