import { differences } from "./differences.js";

const $ = (id) => document.getElementById(id);
let view; // The server's last reply.
let places; // Per question, each translation's place; 0 until it has one.
let current; // The question that keys answer.
let pieces;
let busy = false;
let justUsed; // The id of the control that made the last choice. Enter on it saves, and on any other presses it.
let mayDiscard; // Whether Skip has warned of a typed translation.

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

const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{1e800}-\u{1efff}]/u;

// A text runs as its language does, unless its letters say otherwise. `dir=auto` would go by the first letter alone.
function writing(text, { lang, dir }) {
  const letters = text.match(/\p{L}/gu) ?? [];
  const count = letters.filter((letter) => RIGHT_TO_LEFT.test(letter)).length;
  return { lang, dir: 2 * count > letters.length ? "rtl" : count || !letters.length ? dir : "ltr" };
}

// Keeps an item's unsaved translation across Undo, Skip and a reload. Without `text`, it returns what was kept.
function draft(id, text) {
  const key = `rlmt-draft ${view.name} ${id}`;
  try {
    if (text) localStorage.setItem(key, text);
    else if (text === "") localStorage.removeItem(key);
    return localStorage.getItem(key);
  } catch {
    return null; // The browser forbids storage.
  }
}

function say(problem, notice = "") {
  Object.assign($("problem"), { textContent: problem, hidden: !problem });
  $("notice").textContent = notice;
}

function setBusy(value) {
  busy = $("better").readOnly = value;
  document.querySelector("main").setAttribute("aria-busy", value);
}

async function send(route, body = {}) {
  setBusy(true);
  // Only when it takes a while, or the footer would jump at every item.
  const slow = setTimeout(() => say("", view ? "Saving…" : "Loading…"), 250);
  let response, reply;
  try {
    // The token is in the fragment, which browsers keep out of requests and so out of logs.
    const headers = { Authorization: `Bearer ${encodeURIComponent(location.hash.slice(1))}`, "Content-Type": "application/json" };
    const options = { method: "POST", headers, body: JSON.stringify(body), signal: AbortSignal.timeout(30_000) };
    response = await fetch(`api/${route}`, options);
    reply = await response.json();
  } catch {}
  clearTimeout(slow);
  setBusy(false);
  if (!(reply && response.ok)) {
    const again = view ? "try again" : "reload the page";
    return say(reply?.detail ?? `The server did not answer. Your earlier answers are safe; please ${again} in a moment.`);
  }
  if (body.places) draft(body.item, "");
  show(reply);
  say("", reply.notice);
}

function show(reply) {
  view = reply;
  const { item, team, languages } = view;
  $("mine").textContent = `${view.name}: ${view.done} done, ${view.skipped ? `${view.skipped} skipped, ` : ""}${view.left} left`;
  Object.assign($("progress"), { max: view.done + view.left || 1, value: view.done });
  $("team").textContent = `Everyone together: ${team.answered} of ${team.items} ranked.`;
  if (team.compared)
    $("team").append(` Two people agreed in ${team.agreed} of ${team.compared} cases (${Math.round((100 * team.agreed) / team.compared)}%).`);
  $("task").hidden = $("skip").hidden = $("save").hidden = !item;
  $("finished").hidden = Boolean(item);
  Object.assign($("undo"), { hidden: false, disabled: !view.previous });
  $(item ? "original" : "finished").focus();
  scrollTo(0, 0);
  if (!item) return;
  Object.assign($("source"), writing(item.source, languages.source), { textContent: item.source });
  Object.assign($("reference"), writing(item.reference ?? "", languages.target), { textContent: item.reference });
  const typed = draft(item.id, view.typed ?? undefined) ?? view.typed ?? "";
  Object.assign($("better"), writing(item.texts.join(""), languages.target), { value: typed });
  $("reference-box").hidden = !item.reference;
  $("editor").hidden = !typed;
  places = item.questions.map(() => item.texts.map(() => 0));
  pieces = differences(item.texts, languages.target.lang);
  [current, justUsed, mayDiscard] = [0, null, false];
  draw();
}

const isSurvey = () => places.length > 1;
const isOpen = (row) => row.includes(0);
const tidy = (text) => text.replace(/[ \t\n]+/g, " ").trim();
// The editor starts as a copy of a translation, which is no correction.
const typed = () => (view.item.texts.map(tidy).includes(tidy($("better").value)) ? "" : $("better").value.trim());
const copyTheBest = () => ($("better").value = view.item.texts[Math.max(0, places[0].indexOf(1))]);

// Gives a translation the next place, or with `tied` the last place given. Picking one that has a place starts over.
function pick(question, index, tied = false) {
  const row = places[question];
  if (row[index]) row.fill(0);
  row[index] = Math.max(1, Math.max(...row) + (tied ? 0 : 1));
  if (row.filter((place) => !place).length === 1) placeTheRest(row);
  chosen(question, isSurvey() ? `choice-${question}-${index + 1}` : `card-${index + 1}`);
}

function placeTheRest(row) {
  const next = Math.max(...row) + 1;
  row.forEach((place, index) => (row[index] = place || next));
}

function tieTheRest(question) {
  const row = places[question];
  placeTheRest(isOpen(row) ? row : row.fill(0));
  chosen(question, isSurvey() ? `choice-${question}-T` : "tie");
}

// The focus follows each choice, also one made by key, so that it never stands on something that Enter would not save.
function chosen(question, control) {
  current = places.some(isOpen) ? places.findIndex(isOpen) : question;
  if ($("better").value && !typed()) copyTheBest();
  say("");
  draw();
  $((justUsed = control)).focus();
}

function placeName(row, place) {
  if (row.every((other) => other === place)) return "Equal";
  if (row.length === 2) return place === 1 ? "Better" : "Worse";
  return place === 1 ? "Best" : `Place ${place}`;
}

function card(parts, index) {
  const [row] = places;
  const number = String(index + 1);
  const marked = parts.map((part) => (part.differs ? make("mark", {}, part.text) : part.text));
  const text = make("span", { className: "text", ...writing(view.item.texts[index], view.languages.target) }, ...marked);
  const title = make("span", { className: "title" }, `Translation ${number}`);
  if (isSurvey()) return make("div", {}, make("div", { className: "card" }, title, text));
  if (index < 9) title.append(make("kbd", {}, number));
  if (row[index]) title.append(make("span", { className: row[index] === 1 ? "place best" : "place" }, placeName(row, row[index])));
  const button = toggle(`card-${number}`, row[index] === 1, () => pick(0, index), title, text);
  button.className = "card";
  const canTie = !row[index] && row.some(Boolean);
  const tie = canTie && make("button", { onclick: () => pick(0, index, true) }, "As good as my last pick", index < 9 && make("kbd", {}, `Shift+${number}`));
  return make("div", {}, button, tie);
}

function question(row, index) {
  const choice = (key, label, pressed, act) => toggle(`choice-${index}-${key}`, pressed, act, label, make("kbd", {}, key));
  const choices = [
    choice("1", "Translation 1", row[0] < row[1], () => pick(index, 0)),
    choice("T", "Equal", row[0] > 0 && row[0] === row[1], () => tieTheRest(index)),
    choice("2", "Translation 2", row[0] > row[1], () => pick(index, 1)),
  ];
  return make("fieldset", {}, make("legend", {}, view.item.questions[index]), make("div", { className: "row" }, ...choices));
}

function goTo(question) {
  current = question;
  [...$("questions").children].forEach((each, index) => each.classList.toggle("current", index === question));
}

function draw() {
  const [row] = places;
  const how = row.length > 2 ? "Pick the best one, then the next best, and so on." : "Pick one.";
  $("heading").textContent = isSurvey() ? "Compare these two translations" : view.item.questions[0];
  $("hint").textContent = `${isSurvey() ? "Answer each question below." : how} Differences are highlighted.`;
  if (isSurvey()) $("hint").append(make("kbd", {}, "↑ ↓ change the question"));
  $("cards").replaceChildren(...pieces.map(card));
  $("questions").replaceChildren(...(isSurvey() ? places.map(question) : []));
  goTo(current);
  $("extras").hidden = isSurvey();
  $("tie").firstChild.textContent = isOpen(row) && row.some(Boolean) ? "The rest are equal" : "They are equal";
  // Not `disabled`, so that pressing it can say what is missing.
  $("save").setAttribute("aria-disabled", places.some(isOpen));
}

function missing() {
  if (isSurvey()) return "Please answer every question first.";
  if (places[0].some(Boolean)) return "Please give the others a place too, or press “The rest are equal”.";
  return `${typed() ? "To save your translation, also" : "First"} pick the best one shown, or press “They are equal”.`;
}

$("tie").onclick = () => tieTheRest(0);
$("undo").onclick = () => send("undo", { item: view.previous });
$("skip").onclick = () => {
  if (mayDiscard || !typed()) return send("answer", { item: view.item.id });
  mayDiscard = true;
  say("Skipping does not save the translation that you typed. Save it with a pick, or press Skip again.");
};
$("save").onclick = () => {
  if (!places.some(isOpen)) return send("answer", { item: view.item.id, places, better: typed() });
  // Out of the editor, where the keys that pick would type.
  if (document.activeElement === $("better")) $("original").focus();
  say(missing());
};
$("write").onclick = () => {
  if (isSurvey()) return;
  $("editor").hidden = false;
  if (!$("better").value) copyTheBest();
  $("better").focus();
};
$("better").oninput = () => {
  mayDiscard = false;
  draft(view.item.id, typed());
};
$("questions").addEventListener("keyup", (event) => {
  if (event.key === "Tab") goTo([...$("questions").children].indexOf(event.target.closest("fieldset")));
});

// The second half of a double click would land on the next item. Not every phone counts taps, so those are timed.
const DOUBLE_TAP_MILLISECONDS = 300;
let lastClick;
addEventListener("click", (event) => {
  if (!event.target.closest("button")) return;
  const isNear = lastClick && Math.hypot(event.clientX - lastClick.clientX, event.clientY - lastClick.clientY) < 20;
  const isSecondTap = event.detail && navigator.maxTouchPoints && isNear && event.timeStamp - lastClick.timeStamp < DOUBLE_TAP_MILLISECONDS;
  if (busy || event.detail > 1 || isSecondTap) event.stopPropagation();
  lastClick = event;
}, { capture: true });

// By position on the keyboard, since a Lao or Thai layout puts other characters on these keys.
const KEYS = { KeyE: "write", KeyS: "skip", KeyU: "undo" };

// Returns what a key does, or nothing if it is the browser's.
function actionOf(event) {
  const { target } = event;
  if (target === $("better")) {
    if (event.key === "Escape") return () => $("original").focus();
    // A phone's Enter key is for new lines.
    return event.key === "Enter" && !event.shiftKey && !matchMedia("(hover: none)").matches && (() => $("save").click());
  }
  const code = /^[a-z]$/i.test(event.key) ? `Key${event.key.toUpperCase()}` : event.code;
  if (KEYS[code] && (view.item || code === "KeyU")) return () => $(KEYS[code]).click();
  if (!view.item) return;
  if (event.key === "Enter") return (target.id === justUsed || !target.matches("button, summary")) && (() => $("save").click());
  if (code === "KeyT") return () => tieTheRest(current);
  const index = Number(/^(?:Digit|Numpad)([1-9])$/.exec(code)?.[1]) - 1;
  if (index < view.item.texts.length) return () => pick(current, index, event.shiftKey);
  const next = current + { ArrowUp: -1, Backspace: -1, ArrowDown: 1 }[event.key];
  return places[next] && (() => (goTo(next), $("questions").children[next].scrollIntoView({ block: "nearest" })));
}

addEventListener("keydown", (event) => {
  // 229: Safari's Enter that ends an input method's word.
  if (!view || event.ctrlKey || event.metaKey || event.altKey || event.isComposing || event.keyCode === 229) return;
  const action = actionOf(event);
  // A held Enter would also press a button again and again.
  if (action || (event.repeat && event.key === "Enter")) event.preventDefault();
  if (action && !busy && !event.repeat) action();
});
addEventListener("hashchange", () => location.reload());
send("next");
