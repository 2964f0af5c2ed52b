// Shows the view that the address names. Each is given its element, its argument, and a signal for when it is left.

import { Offline } from "./api.js";
import { clearErrors, fill, h } from "./ui.js";
import compare from "./views/compare.js";
import convert from "./views/convert.js";
import live from "./views/live.js";
import newVoice from "./views/new.js";
import training from "./views/training.js";
import voices from "./views/voices.js";

const views = new Map(Object.entries({ voices, new: newVoice, training, convert, live, compare }));
let leaving = new AbortController();

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [given, ...rest] = location.hash.slice(1).split("/");
  const name = views.has(given) ? given : "voices";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${name === "training" ? "voices" : name}` ? "page" : null;
  }
  clearErrors();
  const view = h("div.stack");
  fill(document.querySelector("main"), view).focus({ preventScroll: true });
  try {
    await views.get(name)(view, decodeURIComponent(rest.join("/")), signal);
  } catch (error) {
    if (error instanceof Offline) setTimeout(() => signal.aborted || show(), 1000);
    else fill(view, h("p.error", { role: "alert" }, error.message));
  }
}

addEventListener("hashchange", show);
// The second click of a double click would repeat the action, or hit whatever has moved under the pointer.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button, .button")) return;
  event.preventDefault();
  event.stopPropagation();
}, true);
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.preventDefault()); // or it opens the file
show();
