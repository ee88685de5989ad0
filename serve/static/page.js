const {
  form, pair, html, access, key, source, invitation, translation, suggest, restore, status, flags, saved, corrections,
  withdraw, others, alternatives,
} = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));

// The translation on screen: the request that it answers (`asked`), the model's `text`, what the person has `typed`,
// the version last `sent`, and the corrections that are `stored` of it.
let shown = null;
// Each earlier one by its request, so that translating again loses no edit.
const earlier = new Map();
// The last one that was edited and not sent, once something else has taken its place on screen.
let setAside = null;
let correctable = [];
let pending = new AbortController();
let isSaving = false;

function say(text, failed = false) {
  status.textContent = text;
  status.classList.toggle("failed", failed);
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

async function call(path, parameters, signal = AbortSignal.timeout(120_000)) {
  const body = JSON.stringify({ ...parameters, api_key: key.value });
  const options = parameters ? { method: "POST", headers: { "Content-Type": "application/json" }, body } : {};
  const response = await fetch(path, { ...options, signal }).catch(() => {
    throw new Error("The server did not answer. Please try again in a moment.");
  });
  const reply = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  if (reply.error === "Invalid API key") {
    access.hidden = false;
    key.focus();
    throw new Error(key.value ? "That is not this server’s API key." : "This server needs an API key.");
  }
  if (!response.ok || reply.error) throw new Error(reply.error ?? `The server answered ${response.status}.`);
  return reply;
}

const request = () => ({ q: source.value, ...JSON.parse(pair.value), format: html.checked ? "html" : "text" });
const isUnsent = (entry) => Boolean(entry?.typed?.trim()) && ![entry.text, entry.sent].includes(entry.typed);
// A text area turns every kind of line break into \n.
const asTyped = (text) => text.replace(/\r\n?/g, "\n");

// Returns why the translation on screen cannot be submitted, if it cannot.
function obstacle() {
  if (!shown) return "Translate a text first, and then edit the translation.";
  if (JSON.stringify(shown.asked) !== JSON.stringify(request())) return "This is the translation of an earlier text or setting. Press Translate first.";
  if (!translation.value.trim()) return "The translation is empty.";
  if (translation.value === shown.sent) return "This correction is already stored.";
  if (translation.value === shown.text) return shown.sent ? "To take your correction back, press “Withdraw it”." : "Edit the translation first.";
}

function draw() {
  const isInvited = correctable.includes(pair.value);
  invitation.hidden = suggest.hidden = !isInvited;
  translation.readOnly = !(shown && isInvited);
  // Not `disabled`, so that it keeps the focus, and pressing it can say what is missing.
  suggest.setAttribute("aria-disabled", isSaving || Boolean(obstacle()));
  restore.hidden = !isUnsent(setAside) || (setAside === shown && shown.typed === translation.value);
  saved.hidden = !shown?.stored.length;
  corrections.replaceChildren(...(shown?.stored ?? []).flatMap((each) => [
    element("dt", { textContent: each.source, dir: "auto", lang: shown.asked.source }),
    element("dd", { textContent: each.text, dir: "auto", lang: shown.asked.target }),
  ]));
}

function changed() {
  if (!isSaving && status.textContent !== "Translating…") say("");
  draw();
}

// Puts a text into the translation's field, and offers the way back to an unsent edit that this covers.
function put(entry, text) {
  if (isUnsent(shown)) setAside = shown;
  shown = entry;
  Object.assign(translation, { value: text, lang: entry.asked.target });
  const characters = [...entry.asked.q];
  flags.replaceChildren(...(entry.flags ?? []).map(({ fault, start, end, message }) => {
    const item = element("li");
    const quoted = characters.slice(start, Math.min(end, start + 200)).join("") + (end > start + 200 ? "…" : "");
    item.append(element("strong", { textContent: fault }), `: ${message}. `, element("q", { textContent: quoted, dir: "auto" }));
    return item;
  }));
  alternatives.replaceChildren(...entry.alternatives.map((text) =>
    element("button", { textContent: text, dir: "auto", lang: entry.asked.target, onclick: () => choose(text) })));
  others.hidden = !entry.alternatives.length;
  changed();
}

function choose(text) {
  // A copy, since typing on from the alternative changes `shown`.
  const kept = isUnsent(shown) && { ...shown };
  shown.typed = null;
  setAside = kept || setAside;
  put(shown, text);
  translation.focus();
}

form.onsubmit = async (event) => {
  event.preventDefault();
  if (!pair.value && !(await start())) return;
  pending.abort();
  const { signal } = (pending = new AbortController());
  const asked = request();
  say("Translating…");
  try {
    const reply = await call("translate", { ...asked, alternatives: 3 }, signal);
    const known = earlier.get(JSON.stringify(asked));
    const entry = known && (isUnsent(known) || known.sent) ? known : { ...reply, asked, text: asTyped(reply.translatedText), stored: [] };
    earlier.set(JSON.stringify(asked), entry);
    put(entry, entry.typed || entry.sent || entry.text);
    say(translation.value === entry.text ? "" : "Your edit of this translation is kept.");
  } catch (error) {
    if (!signal.aborted) say(error.message, true);
  }
};

// Sends a change to the stored correction of `entry`, and notes which version of the translation is stored now.
async function store(path, parameters, version, thanks) {
  const entry = shown;
  isSaving = true;
  say("Saving…");
  draw();
  try {
    const reply = await call(path, { ...entry.asked, ...parameters });
    Object.assign(entry, { sent: version, stored: reply.corrections ?? [] });
    const hasMovedOn = version && entry === shown && version !== translation.value;
    say(hasMovedOn ? "Your latest changes are not submitted yet." : thanks);
  } catch (error) {
    say(error.message, true);
  }
  isSaving = false;
  draw();
}

const storedIds = () => shown.stored.map((each) => each.id);

suggest.onclick = () => {
  if (isSaving) return;
  if (obstacle()) return say(obstacle(), translation.value !== shown?.sent);
  store("suggest", { s: translation.value, shown: shown.text, replaces: storedIds() }, translation.value, "Thank you. The correction is saved.");
};

withdraw.onclick = async () => {
  if (isSaving) return;
  await store("withdraw", { ids: storedIds() }, null, "The correction is withdrawn.");
  if (saved.hidden) translation.focus();
};

restore.onclick = () => {
  const { asked, typed } = setAside;
  const entry = earlier.get(JSON.stringify(asked));
  // What is on screen now becomes the edit to go back to.
  const covered = isUnsent(shown) && { ...shown };
  [source.value, html.checked, pair.value] = [asked.q, asked.format === "html", JSON.stringify({ source: asked.source, target: asked.target })];
  put(Object.assign(entry, { typed }), typed);
  setAside = covered || null;
  draw();
  translation.focus();
};

translation.oninput = () => {
  shown.typed = translation.value;
  changed();
};
source.oninput = pair.onchange = html.onchange = changed;
for (const [field, act] of [[source, () => form.requestSubmit()], [translation, () => suggest.hidden || suggest.click()]])
  field.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) act();
  };
addEventListener("beforeunload", (event) => {
  if (isUnsent(shown)) event.preventDefault();
});

// The key lasts as long as the tab, unless the browser forbids storage.
try {
  key.value = sessionStorage.getItem("rlmt-key") ?? "";
  key.oninput = () => sessionStorage.setItem("rlmt-key", key.value);
} catch {}

async function start() {
  try {
    const [languages, settings] = await Promise.all([call("languages"), call("settings")]);
    const names = Object.fromEntries(languages.map(({ code, name }) => [code, name]));
    pair.replaceChildren(...languages.flatMap(({ code, name, targets }) => targets.map((target) =>
      new Option(`${name} → ${names[target]}`, JSON.stringify({ source: code, target })))));
    correctable = settings.correctable.map(({ source, target }) => JSON.stringify({ source, target }));
    access.hidden = !settings.needsKey;
    draw();
    return true;
  } catch (error) {
    say(`The languages could not be loaded. ${error.message} Translate tries again.`, true);
  }
}
start();
