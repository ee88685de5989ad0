import { differences } from "./differences.js";

const $ = (id) => document.getElementById(id);
let view; // The server's last reply.
let places; // Per question, each translation's place; 0 until it has one.
let pieces;
let busy = false;

// Strings become text nodes, so a sentence is never read as markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

function toggle(id, pressed, onclick, ...children) {
  const button = make("button", { id, onclick }, ...children);
  button.setAttribute("aria-pressed", pressed);
  return button;
}

async function send(route, body = {}) {
  if (busy) return;
  busy = true;
  let problem = "";
  try {
    // The token is in the fragment, which browsers keep out of requests and so out of logs.
    const headers = { Authorization: `Bearer ${encodeURIComponent(location.hash.slice(1))}`, "Content-Type": "application/json" };
    const options = { method: "POST", headers, body: JSON.stringify(body), signal: AbortSignal.timeout(30_000) };
    const response = await fetch(`api/${route}`, options);
    const reply = await response.json();
    if (response.ok) show(reply);
    else problem = reply.detail;
  } catch {
    problem = "The server did not answer. Your earlier answers are safe; please try again in a moment.";
  }
  Object.assign($("problem"), { textContent: problem, hidden: !problem });
  busy = false;
}

function show(reply) {
  view = reply;
  const { item, team, languages } = view;
  $("mine").textContent = `${view.name}: ${view.done} done, ${view.left} left`;
  Object.assign($("progress"), { value: view.done, max: view.done + view.left || 1 });
  $("team").textContent = `Everyone together: ${team.answered} of ${team.items} answered.`;
  if (team.compared)
    $("team").append(` Two people agreed in ${team.agreed} of ${team.compared} cases (${Math.round((100 * team.agreed) / team.compared)}%).`);
  $("task").hidden = $("skip").hidden = $("save").hidden = !item;
  $("finished").hidden = Boolean(item);
  Object.assign($("undo"), { hidden: false, disabled: !view.previous });
  document.activeElement.blur();
  scrollTo(0, 0);
  if (!item) return;
  Object.assign($("source"), languages.source, { textContent: item.source });
  Object.assign($("reference"), languages.target, { textContent: item.reference });
  Object.assign($("better"), languages.target, { value: "" });
  $("reference-box").hidden = !item.reference;
  $("editor").hidden = true;
  places = item.questions.map(() => item.texts.map(() => 0));
  pieces = differences(item.texts, languages.target.lang);
  draw();
}

const isSurvey = () => places.length > 1;
const isOpen = (row) => row.includes(0);
// The question that keys answer: the first open one.
const current = () => places.find(isOpen) ?? places.at(-1);

// Gives a translation the next place, or with `tied` the last place given. Picking one that has a place starts over.
function pick(row, index, tied = false) {
  if (row[index]) row.fill(0);
  row[index] = Math.max(1, Math.max(...row) + (tied ? 0 : 1));
  if (row.filter((place) => !place).length === 1) tieTheRest(row);
  draw();
}

function tieTheRest(row) {
  if (!isOpen(row)) row.fill(0);
  const next = Math.max(...row) + 1;
  row.forEach((place, index) => (row[index] = place || next));
  draw();
}

function placeName(row, place) {
  if (row.every((other) => other === place)) return "Equal";
  if (row.length === 2) return place === 1 ? "Better" : "Worse";
  return place === 1 ? "Best" : `Place ${place}`;
}

function card(parts, index) {
  const [row] = places;
  const number = String(index + 1);
  const text = make("span", { className: "text", ...view.languages.target }, ...parts.map((part) => (part.differs ? make("mark", {}, part.text) : part.text)));
  const title = make("span", { className: "title" }, `Translation ${number}`);
  if (isSurvey()) return make("div", {}, make("div", { className: "card" }, title, text));
  if (index < 9) title.append(make("kbd", {}, number));
  if (row[index]) title.append(make("span", { className: row[index] === 1 ? "place best" : "place" }, placeName(row, row[index])));
  const button = toggle(`card-${number}`, row[index] === 1, () => pick(row, index), title, text);
  button.className = "card";
  const canTie = !row[index] && row.some(Boolean);
  const tie = canTie && make("button", { onclick: () => pick(row, index, true) }, "As good as my last pick", make("kbd", {}, `Shift+${number}`));
  return make("div", {}, button, tie);
}

function question(row, index) {
  const choice = (key, label, pressed, act) => toggle(`choice-${index}-${key}`, pressed, act, label, make("kbd", {}, key));
  const choices = [
    choice("1", "Translation 1", row[0] < row[1], () => pick(row, 0)),
    choice("T", "Equal", row[0] > 0 && row[0] === row[1], () => tieTheRest(row)),
    choice("2", "Translation 2", row[0] > row[1], () => pick(row, 1)),
  ];
  const legend = make("legend", {}, view.item.questions[index]);
  return make("fieldset", { className: row === current() ? "current" : "" }, legend, make("div", { className: "row" }, ...choices));
}

function draw() {
  const focused = document.activeElement.id;
  const [row] = places;
  const how = row.length > 2 ? "Pick the best one, then the next best, and so on." : "Pick one.";
  $("heading").textContent = isSurvey() ? "Compare these two translations" : view.item.questions[0];
  $("hint").textContent = `${isSurvey() ? "Answer each question below." : how} Differences are highlighted.`;
  $("cards").replaceChildren(...pieces.map(card));
  $("questions").replaceChildren(...(isSurvey() ? places.map(question) : []));
  $("extras").hidden = isSurvey();
  $("tie").firstChild.textContent = isOpen(row) && row.some(Boolean) ? "The rest are equal" : "They are equal";
  $("save").disabled = places.some(isOpen);
  if (focused) $(focused)?.focus({ preventScroll: true });
}

$("tie").onclick = () => tieTheRest(current());
$("skip").onclick = () => send("answer", { item: view.item.id });
$("undo").onclick = () => send("undo", { item: view.previous });
$("save").onclick = () => {
  // The editor starts as a copy of a translation, which is no correction.
  const better = $("better").value === $("better").dataset.start ? "" : $("better").value;
  send("answer", { item: view.item.id, places, better });
};
$("write").onclick = () => {
  if (isSurvey()) return;
  $("editor").hidden = false;
  if (!$("better").value) $("better").value = $("better").dataset.start = view.item.texts[Math.max(0, places[0].indexOf(1))];
  $("better").focus();
};

// By position on the keyboard, since a Lao or Thai layout puts other characters on these keys.
const KEYS = { KeyT: "tie", KeyE: "write", KeyS: "skip", KeyU: "undo", Enter: "save", NumpadEnter: "save" };
addEventListener("keydown", (event) => {
  if (!view || event.ctrlKey || event.metaKey || event.altKey || event.repeat || event.isComposing) return;
  const latin = /^[a-z]$/i.test(event.key);
  const action = KEYS[latin ? `Key${event.key.toUpperCase()}` : event.code];
  if (event.target === $("better") && event.code === "Escape") return event.target.blur();
  if (event.target === $("better") && action !== "save") return;
  // Enter belongs to a control that was reached with Tab.
  if (action === "save" && event.target.matches(":is(footer button, summary):focus-visible")) return;
  const index = Number(/^(?:Digit|Numpad)([1-9])$/.exec(event.code)?.[1]) - 1;
  if (index < view.item?.texts.length) pick(current(), index, event.shiftKey);
  else if (action === "save" && $("save").disabled && event.target !== $("better")) return;
  else if (action && (view.item || action === "undo")) $(action).click();
  else return;
  event.preventDefault();
});
addEventListener("hashchange", () => location.reload());
send("next");
