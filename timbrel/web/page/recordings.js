// One person's recordings: adding them, their verdicts, playing and removing them.

import { call, fetchFile, get, upload, url } from "./api.js";
import { dropZone, recorder } from "./sources.js";
import { speakersPanel } from "./speakers.js";
import { forgetTake, keepTake, keptTakes } from "./takes.js";
import { button, count, duration, fill, h, notes, reporting, say } from "./ui.js";

let busy = Promise.resolve(); // uploads and checks take turns, also after their view is left
const inTurn = (work) => (...given) => (busy = busy.catch(() => {}).then(() => work(...given)));

// `folder.name()` is the present folder, if it exists, and `folder.claim(suggestion)` the one for new files.
export function recordingsPanel(folder, sentences, signal) {
  const [sentence, verdicts, refusals, unsent] = [h("p.sentence"), h("div.stack", { "aria-live": "polite" }), h("div"), h("div.stack")];
  const [sending, player, speakers] = [h("progress", { hidden: true, "aria-label": "Upload" }), h("audio", { controls: true, hidden: true, "aria-label": "The recording" }), speakersPanel()];
  let [read, seconds] = [0, 0];
  const showSentences = (more) => fill(sentence, [0, 1, 2].map((index) => sentences[(3 * (read += index ? 0 : more) + index) % sentences.length]).join(" "));
  addEventListener("beforeunload", (event) => sending.hidden || event.preventDefault(), { signal });
  signal.addEventListener("abort", () => speakers.close().catch(() => {}));

  async function send(files, to) {
    const refused = [];
    sending.hidden = false;
    for (const [done, { path, file }] of files.entries()) {
      await upload("PUT", url("recordings", to, path), file, (share) => { sending.value = (done + share) / files.length; })
        .then(() => { folder.found(to); return forgetTake(path); }, (error) => refused.push(error.message));
    }
    sending.hidden = true;
    fill(refusals, refused.length > 0 && h("div.error.scroll", { role: "alert" }, `${count(refused.length, "file")} could not be added:`, h("ul", {}, refused.map((one) => h("li", {}, one)))));
    await showUnsent();
    if (refused.length < files.length) await judge();
    return !refused.length;
  }

  function add(files) {
    const [top] = files[0]?.path.includes("/") ? files[0].path.split("/") : [];
    const isWhole = top && !folder.name() && files.every(({ path }) => path.startsWith(`${top}/`));
    return inTurn(send)(files.map(({ path, file }) => ({ path: isWhole ? path.slice(top.length + 1) : path, file })), folder.claim(isWhole && top));
  }

  async function addTake(file) {
    const to = folder.claim();
    showSentences(1);
    await keepTake(to, file);
    await inTurn(send)([{ path: file.name, file }], to);
  }

  async function showUnsent() {
    fill(unsent, (await keptTakes()).filter(({ owner }) => owner).map(({ owner, file }) => h("div.row", {},
      h("span.warn", {}, `A take for ${owner} has not been sent. The browser keeps it.`),
      h("audio", { controls: true, src: URL.createObjectURL(file), "aria-label": file.name }),
      button("Send again", () => inTurn(send)([{ path: file.name, file }], owner)),
      button("Discard", () => confirm("Discard this take for good?") && forgetTake(file.name).then(showUnsent), ".quiet"))));
  }

  async function judge() {
    const own = folder.name();
    [seconds, player.hidden] = [0, true];
    player.pause();
    if (!own) return void fill(verdicts);
    verdicts.prepend(h("p.soft", {}, "Checking the recordings…"));
    const found = await get("recordings", own).catch((error) => { fill(verdicts); throw error; });
    seconds = 60 * found.minutes;
    const remove = async (file) => {
      const { undo } = await call("DELETE", url("recordings", own, file));
      say(`Removed ${file}.`, { action: { label: "Undo", run: () => call("POST", url("trash", undo)).then(inTurn(judge)) } });
      await inTurn(judge)();
    };
    const play = async (file) => {
      URL.revokeObjectURL(player.src);
      Object.assign(player, { src: URL.createObjectURL(await fetchFile(url("recordings", own, file), file)), hidden: false });
      player.play().catch(() => {}); // another click has come first
    };
    const keepOnly = (file) => (person) => button("Keep only this person", async () => {
      const path = `${file.replace(/\.\w+$/, "")} (${person.name}).flac`;
      if (await inTurn(send)([{ path, file: await fetchFile(person.clip, path) }], own)) await Promise.all([remove(file), speakers.close()]);
    });
    const action = (label, file, work) => Object.assign(button(label, work, ".quiet"), { ariaLabel: `${label} ${file}` });
    const row = ({ file, ...one }) => h("tr", {}, h("td", {}, file), h(one.verdict === "skipped" ? "td.warn" : "td", {}, one.verdict),
      h("td", {}, one.seconds ? duration(one.seconds).replace(" ", "\u00a0") : ""), h("td.soft", {}, one.remarks.join("; ")),
      h("td", {}, one.seconds > 0 && action("Play", file, () => play(file)),
        one.seconds > 8 && action("Speakers", file, () => speakers.open(() => ({ recording: `${own}/${file}` }), keepOnly(file))), action("Remove", file, () => remove(file))));
    const flawedFirst = found.files.toSorted((one, other) => Boolean(one.seconds) - Boolean(other.seconds));
    fill(verdicts,
      h("p", {}, h("strong", {}, `${duration(seconds)} usable`), ` in ${count(found.files.filter((one) => one.seconds).length, "recording")}.`),
      notes(found.advice),
      h("div.scroll", {}, h("table", {}, h("tr", {}, ["File", "Verdict", "Kept", "Remarks", ""].map((one) => h("th", {}, one))), flawedFirst.map(row))));
    folder.judged(seconds);
  }

  const [record, meter, finishTake] = recorder(signal, reporting(addTake));
  showSentences(0);
  inTurn(showUnsent)();
  return {
    elements: [
      dropZone("Drop ten seconds or more of one person here, as audio or video, or a folder. Up to 8 GB a file.", add),
      h("p.soft", {}, "Or read this aloud in your usual voice, in a quiet room, a hand's width from the microphone:"), sentence,
      h("div.row", {}, record, button("Other sentences", () => showSentences(1), ".quiet")), meter, sending, refusals, unsent, verdicts, player, speakers.element],
    judge: inTurn(judge),
    // Waits for any take and uploads, and resolves to the usable seconds.
    settled: async () => { await finishTake(); await inTurn(judge)(); return seconds; },
  };
}
