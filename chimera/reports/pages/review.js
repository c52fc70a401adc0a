// Users' text reaches the page only through textContent and value.
const $ = id => document.getElementById(id);
const { store, kind, names, cards, earlier } = JSON.parse($("data").textContent);
const several = kind === "multilabel", numbers = kind === "regression";
const KEYS = "1234567890";

const decisions = new Map(stored());  // each input's [label, action]
let at = Math.max(cards.findIndex(card => !decisions.has(card.input)), 0);
let queried;  // the unknown label that the page last asked about
let draft;  // the label that Enter would give

function stored() {
  try {
    return JSON.parse(localStorage.getItem(store)) ?? [];
  } catch {
    return [];
  }
}

function keep() {
  try {
    localStorage.setItem(store, JSON.stringify([...decisions]));
  } catch {
    $("problem").textContent = "This browser cannot keep your work. Save the file before you leave.";
  }
}

function decide(label, action) {
  const card = cards[at];
  action ??= card.label === null ? "add" : label === card.label ? "confirm" : "relabel";
  decisions.set(card.input, [label, action]);
  go(at + 1);
  keep();
}

function undo() {
  if (!decisions.has(cards[at].input)) at = Math.max(at - 1, 0);
  decisions.delete(cards[at].input);
  go(at);
  keep();
}

const partsOf = label => label.split("|").filter(Boolean);

function choose(name) {
  if (!several) return decide(name);
  const had = partsOf(draft), rest = had.filter(part => part !== name && part !== name + "?");
  const parts = had.includes(name) ? rest : [...rest, name];
  const place = part => names.indexOf(names.includes(part) ? part : part.slice(0, -1));
  draft = parts.sort((a, b) => place(a) - place(b)).join("|");
  show();
}

function isKnown(text) {
  const used = [...names, ...[...decisions.values()].flatMap(([label]) => several ? partsOf(label) : label)];
  return (several ? partsOf(text) : [text]).every(part => !part || used.includes(part) || used.includes(part.replace(/\?$/, "")));
}

function type(event) {
  event.preventDefault();
  const text = $("typed").value.trim(), values = text.split(/\||,\s+/);
  const isNumber = value => /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(value.trim());
  if (numbers && (values.length !== names.length || !values.every(isNumber))) {
    const wanted = names.length > 1 ? `${names.length} numbers, with | between them` : "a number";
    $("problem").textContent = `Type ${wanted}, with a point before any decimals.`;
  } else if (!numbers && !isKnown(text) && text !== queried) {
    queried = text;
    $("problem").textContent = `“${text}” has a label that the data lacks. Press Enter again to add it.`;
  } else if (text) {
    $("typed").blur();
    decide(text);
  }
}

function go(position) {
  at = Math.min(Math.max(position, 0), cards.length - 1);
  const card = cards[at], [label, action] = decisions.get(card.input) ?? [];
  draft = action && action !== "exclude" ? label : card.label ?? card.answer;
  $("typed").value = $("problem").textContent = "";
  show();
  $("strip").children[at].scrollIntoView({ block: "nearest", inline: "center" });
}

function show() {
  const card = cards[at], [label, action] = decisions.get(card.input) ?? [], known = card.label !== null;
  $("picture").src = card.picture;
  $("glow").src = card.glow;
  $("question").textContent = `${at + 1} of ${cards.length}: ${known ? "is this label right?" : "what is this?"}`;
  $("input").textContent = card.input + (known ? ` (${card.split})` : "");
  $("label").textContent = known ? `Its label: ${card.label || "none"}` : "It has no label yet.";
  $("answer").textContent = card.answer || "none";
  $("certainty").textContent = card.certainty && `(${card.certainty})`;
  $("decision").textContent = !action ? "none yet" : action === "exclude" ? action : `${action}: ${label || "none"}`;
  $("accept").lastChild.textContent = `${draft === card.label ? "Confirm" : "Label it"}: ${draft || "none"}`;
  $("warning").textContent = card.split === "test" ? "Correcting only the test labels that the model disputes flatters its score, so jobs count such changes." : "";
  [...$("choices").children].forEach((button, n) => button.ariaPressed = several ? partsOf(draft).includes(names[n]) : draft === names[n]);
  [...$("strip").children].forEach((image, n) => {
    image.className = decisions.get(cards[n].input)?.[1] ?? "";
    image.ariaCurrent = n === at;
  });
  $("progress").textContent = `${cards.filter(one => decisions.has(one.input)).length} of ${cards.length} decided`;
}

// A leading apostrophe stops a spreadsheet from running a name as a formula.
function cell(text) {
  const risky = /^[=+\-@\t\r]/.test(text) && !/^[+-]\d+(\.\d+)?$/.test(text);
  return `"${(risky ? "'" : "") + text.replaceAll('"', '""')}"`;
}

function save() {
  const rows = earlier.filter(([input]) => !decisions.has(input));
  rows.push(...[...decisions].map(([input, decision]) => [input, ...decision, ""]));
  const width = rows.some(row => row[3]) ? 4 : 3;
  const lines = rows.map(row => row.slice(0, width).map(cell).join(","));
  const text = [["input", "label", "action", "group"].slice(0, width).join(","), ...lines].join("\r\n");
  const href = URL.createObjectURL(new Blob(["\ufeff", text, "\r\n"], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "corrections.csv" }).click();
}

const commands = {
  accept: ["enter", () => decide(draft)],
  exclude: ["x", () => decide("", "exclude")],
  undo: ["u", undo],
  back: ["arrowleft", () => go(at - 1)],
  next: ["arrowright", () => go(at + 1)],
  map: ["m", () => $("map").ariaPressed = !($("glow").hidden = !$("glow").hidden)],
  save: ["s", save],
};
for (const [id, [, run]] of Object.entries(commands)) $(id).onclick = () => run();
$("form").onsubmit = type;
$("typed").placeholder = numbers ? `Type ${names.length > 1 ? names.join(" | ") : "the number"}` : "T: type a label";
$("form").hidden = kind === "anomaly";

// After a click, Enter must still mean what the page says, and not that button again.
onclick = event => event.detail && event.target.closest("button")?.blur();
onkeydown = event => {
  const key = event.key.toLowerCase(), focused = document.activeElement;
  if (focused === $("typed")) return void (key === "escape" && focused.blur());
  if (event.ctrlKey || event.metaKey || event.altKey || !cards.length) return;
  if (key === "enter" && focused.tagName === "BUTTON") return;
  if (numbers && /^[\d.-]$/.test(key)) return $("typed").focus();
  const [, run] = Object.values(commands).find(([own]) => own === key) ?? [];
  const name = names[KEYS.indexOf(key)];
  if (run) run();
  else if (key === "t") $("typed").focus();
  else if (name !== undefined) choose(name);
  else return;
  event.preventDefault();
};

for (const [n, name] of (numbers ? [] : names).entries()) {
  const button = Object.assign(document.createElement("button"), { onclick: () => choose(name) });
  if (KEYS[n]) button.append(Object.assign(document.createElement("kbd"), { textContent: KEYS[n] }));
  button.append(name);
  $("choices").append(button);
  $("names").append(new Option(name));
}
$("strip").append(...cards.map((card, n) =>
  Object.assign(new Image(), { loading: "lazy", src: card.picture, alt: card.input, onclick: () => go(n) })));
if (cards.length) go(at);
