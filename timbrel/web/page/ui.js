// Building blocks. Whatever is no element becomes a text node, so a name is never read as markup.

export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const isDrawn = ["svg", "line", "polyline", "circle", "rect", "text"].includes(name);
  const element = document.createElementNS(`http://www.w3.org/${isDrawn ? "2000/svg" : "1999/xhtml"}`, name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), reporting(value));
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// Redraws only on a change, which would otherwise interrupt a player or take the focus.
export function redraw(element, data, draw) {
  const key = JSON.stringify(data);
  if (element.drawnFor === key) return;
  const hadFocus = element.contains(document.activeElement);
  fill(element, draw()).drawnFor = key;
  if (hadFocus) element.querySelector("button")?.focus();
}

// Redraws only those entries of a list that have changed, by their ids.
export function redrawEach(parent, entries, draw) {
  const old = new Map([...parent.children].map((child) => [child.entryId, child]));
  const cards = entries.map((entry) => old.get(entry.id) ?? Object.assign(h("article.card"), { entryId: entry.id }));
  cards.forEach((card, index) => redraw(card, entries[index], () => draw(entries[index], card)));
  [...parent.children].filter((child) => !cards.includes(child)).forEach((child) => child.remove());
  cards.forEach((card, index) => parent.children[index] === card || parent.insertBefore(card, parent.children[index]));
}

// An error stays until the next action or screen. Any other message goes after some seconds.
export function say(text, { isError = false, action } = {}) {
  const messages = document.querySelector("#messages");
  if (!action && [...messages.children].some((one) => one.firstChild.textContent === text)) return;
  const close = () => message.remove();
  const message = h(`div.row${isError ? ".error" : ""}`, { role: isError && "alert" }, h("span", {}, text),
    action && button(action.label, async () => { await action.run(); close(); }),
    h("button.quiet", { onclick: close }, "Close"));
  if (!isError) setTimeout(close, action ? 10000 : 5000);
  messages.append(message);
  if (action) message.querySelector("button").focus();
  [...messages.children].slice(0, -3).forEach((one) => one.remove());
}

export const clearErrors = () => document.querySelectorAll("#messages .error").forEach((one) => one.remove());
export const complain = (error) => say(error.message, { isError: true });
export const reporting = (work) => async (...given) => {
  try { await work(...given); } catch (error) { complain(error); }
};

export function button(label, work, kind = "") {
  let isBusy = false; // and not disabled, which would drop the keyboard's focus
  return h(`button${kind}`, { type: "button", onclick: async () => {
    if (isBusy) return;
    isBusy = true;
    clearErrors();
    try { await work(); } finally { isBusy = false; }
  } }, label);
}

export const field = (label, control) => {
  control.setAttribute("aria-label", label);
  return h("label.field", {}, h("span", {}, label), control);
};
export const check = (control, label, hint) => h("label.check", {}, control, h("span", {}, label, hint && h("small", {}, hint)));
export const options = (pairs) => pairs.map(([value, label]) => h("option", { value }, label ?? value));
export const select = (pairs) => h("select", {}, options(pairs));

export function slider(label, attributes, describe) {
  const input = h("input", { type: "range", "aria-label": label, ...attributes });
  const output = h("small");
  const show = () => input.setAttribute("aria-valuetext", (output.textContent = describe(Number(input.value))));
  input.addEventListener("input", show);
  show();
  return [input, h("label.field", {}, h("span", {}, `${label} `, output), input)];
}

export const semitones = (number) => (number ? `${number > 0 ? "+" : "−"}${count(Math.abs(number), "semitone")}` : "unchanged");
export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const duration = (seconds) => (seconds < 59.5 ? `${Math.round(seconds)} s` : `${(seconds / 60).toFixed(seconds < 600 ? 1 : 0)} min`);
export const notes = (lines) => lines?.length > 0 && h("ul.warn", {}, lines.map((line) => h("li", {}, line)));

// Settings that outlast a reload.
export const recall = (key) => JSON.parse(localStorage.getItem(`setting ${key}`));
export const remember = (key, value) => localStorage.setItem(`setting ${key}`, JSON.stringify(value));

export function remembered(key, control) {
  control.value = recall(key) ?? control.value;
  control.dispatchEvent(new Event("input"));
  control.addEventListener("change", () => remember(key, control.value));
  return control;
}
