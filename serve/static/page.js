const { form, pair, html, key, source, translation, suggest, status, flags, others, alternatives } =
  Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));

// The request that the translation on screen answers, and that translation: a correction belongs to these,
// whatever has been typed on the left since.
let shown = null;
let pending = new AbortController();

function say(text, failed = false) {
  status.textContent = text;
  status.classList.toggle("failed", failed);
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

async function post(path, parameters, signal) {
  const response = await fetch(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...parameters, api_key: key.value }),
    signal,
  });
  const reply = await response.json().catch(() => ({ error: `The server answered ${response.status}` }));
  if (reply.error === "Invalid API key") {
    key.hidden = false;
    key.focus();
    throw new Error(key.value ? reply.error : "This server needs an API key");
  }
  if (reply.error) throw new Error(reply.error);
  return reply;
}

function edit(text) {
  if (text !== translation.value) translation.value = text;
  suggest.disabled = !shown || !text.trim() || text === shown.text;
}

function show(asked, reply) {
  shown = { asked, text: reply.translatedText };
  Object.assign(translation, { readOnly: false, lang: asked.target });
  edit(shown.text);
  const characters = [...asked.q];
  flags.replaceChildren(...(reply.flags ?? []).map(({ fault, start, end, message }) => {
    const item = element("li");
    const quoted = characters.slice(start, Math.min(end, start + 200)).join("") + (end > start + 200 ? "…" : "");
    item.append(element("strong", { textContent: fault }), `: ${message}. `, element("q", { textContent: quoted, dir: "auto" }));
    return item;
  }));
  alternatives.replaceChildren(...reply.alternatives.map((text) =>
    element("button", { textContent: text, dir: "auto", lang: asked.target, onclick: () => edit(text) })));
  others.hidden = !reply.alternatives.length;
}

form.onsubmit = async (event) => {
  event.preventDefault();
  pending.abort();
  pending = new AbortController();
  const asked = { q: source.value, ...JSON.parse(pair.value), format: html.checked ? "html" : "text" };
  say("Translating…");
  try {
    show(asked, await post("translate", { ...asked, alternatives: 3 }, pending.signal));
    say("");
  } catch (error) {
    if (error.name !== "AbortError") say(error.message, true);
  }
};

suggest.onclick = async () => {
  suggest.disabled = true;
  try {
    await post("suggest", { ...shown.asked, s: translation.value });
    say("Thank you. The correction is saved.");
  } catch (error) {
    suggest.disabled = false;
    say(error.message, true);
  }
};

translation.oninput = () => edit(translation.value);
source.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
};

const languages = await (await fetch("languages")).json();
const names = Object.fromEntries(languages.map(({ code, name }) => [code, name]));
pair.append(...languages.flatMap(({ code, name, targets }) => targets.map((target) =>
  new Option(`${name} → ${names[target]}`, JSON.stringify({ source: code, target })))));
