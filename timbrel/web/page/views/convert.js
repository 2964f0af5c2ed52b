import { fileUrl, get, startJob, upload, url } from "../api.js";
import { nameOf, watchJobs } from "../jobs.js";
import { dropZone, recorder } from "../sources.js";
import { button, check, count, field, fill, h, needsVoice, select, semitones, slider, targetControls } from "../ui.js";

// The studio keeps no source once its job has ended, so the page plays the user's own file, by the id of its upload.
const sources = new Map();

export default async function convert(view, wanted, signal) {
  const voices = (await get("voices")).filter((voice) => voice.ready);
  const list = h("div.stack");
  const title = (job) => `${job.sources.length > 1 ? count(job.sources.length, "file") : job.sources[0]} as ${nameOf(job.voice)}`;
  const refresh = watchJobs(list, "convert", signal, title, outcome);
  fill(view, h("h1", {}, "Convert"), voices.length ? form(voices, wanted, signal, refresh) : needsVoice("Converting needs a voice."), list);
}

function form(voices, wanted, signal, refresh) {
  const target = targetControls(voices, wanted);
  const mode = select([["auto", "Speech or song"], ["speech", "Speech"], ["song", "Song"]]);
  const [closeness, closenessField] = slider("Closer to", { min: 0, max: 1, step: 0.1, value: 0 },
    (value) => (value < 0.2 ? "the words" : value > 0.7 ? "the voice" : "both"));
  const [formant, formantField] = slider("Formant shift", { min: -6, max: 6, step: 0.5, value: 0 }, semitones);
  const [keep, scale] = [h("input", { type: "checkbox", checked: true }), h("input", { type: "text", placeholder: "None, or such as F# minor" })];
  const format = select(["wav", "flac", "mp3", "m4a", "opus"].map((one) => [one, one.toUpperCase()]));
  const [chosen, sending] = [h("div.row", { "aria-live": "polite" }), h("progress", { hidden: true, "aria-label": "Upload" })];
  let [files, isUsed, isCloseChosen] = [[], false, false];
  const showOwnCloseness = () => {
    closeness.value = voices.find((voice) => voice.id === target.read().voice).retrieval;
    closeness.dispatchEvent(new Event("input"));
    isCloseChosen = false;
  };
  closeness.addEventListener("input", () => { isCloseChosen = true; });
  target.fields[0].addEventListener("change", showOwnCloseness);
  showOwnCloseness();
  const choose = (now) => {
    [files, isUsed] = [now, false];
    fill(chosen, files.length > 0 && [h("span", {}, files.length > 3 ? count(files.length, "file") : files.map((one) => one.name).join(", ")),
      button("Clear", () => choose([]), ".quiet")]);
  };

  async function start() {
    if (!files.length) throw new Error("Add a recording first.");
    const uploads = [];
    sending.hidden = false;
    try {
      for (const file of files) {
        uploads.push((await upload("POST", url("uploads", file.name), file, (share) => { sending.value = (uploads.length + share) / files.length; })).id);
        sources.set(uploads.at(-1), URL.createObjectURL(file));
      }
    } finally {
      sending.hidden = true;
    }
    await startJob({ kind: "convert", uploads, ...target.read(), mode: mode.value, retrieval: isCloseChosen ? Number(closeness.value) : null,
      background: keep.checked ? "auto" : "silence", formant: Number(formant.value), scale: scale.value.trim() || null, format: format.value });
    isUsed = true; // they stay for another try with other settings, until new ones come
    await refresh();
  }

  const [record, meter] = recorder(signal, (file) => choose([...(isUsed ? [] : files), file]));
  return h("section.card", {},
    dropZone("Drop audio or video here. Up to 8 GB a file.", (found) => choose([...(isUsed ? [] : files), ...found.map((one) => one.file)]), record), meter, chosen,
    h("div.columns", {}, target.fields, field("It is", mode), closenessField),
    h("details", {}, h("summary", {}, "More"), h("div.stack", {},
      h("div.columns", {}, formantField, field("Snap to a scale", scale), field("Audio format", format)),
      check(keep, "Keep music and effects", "Away from the voice, they pass through unchanged."))),
    sending, h("div.row", {}, button("Convert", start, ".primary")));
}

function outcome(job) {
  const results = job.results ?? [];
  const pairs = results.map((result, number) => (result.error
    ? results.length > 1 && h("p.error", {}, result.error)
    : h("div.stack", {}, results.length > 1 && h("strong", {}, result.source), sideBySide(job, result, number))));
  const isZipped = job.state === "done" && results.filter((one) => one.file).length > 1;
  return [isZipped && h("div.row", {}, h("a.button.primary", { href: fileUrl("jobs", job.id, "results.zip") }, "Download all as a ZIP")), pairs];
}

// One player for both, so that a switch keeps the position.
function sideBySide(job, result, number) {
  const preview = (ending) => fileUrl("jobs", job.id, `previews/${number}_result.${ending}`);
  const sides = { source: sources.get(job.uploads[number]), result: preview("flac") };
  const cursor = h("i");
  const player = h("audio", { controls: true, preload: "none", src: sides.result, "aria-label": result.file,
    ontimeupdate: () => { cursor.style.left = `${(100 * player.currentTime) / player.duration}%`; },
    onerror: () => { if (player.src === sides.source) throw new Error(`The browser cannot play ${result.source} itself.`); } });
  const hear = (side, share) => {
    const [time, wasPlaying] = [player.currentTime, !player.paused];
    switches.forEach((one) => { one.ariaPressed = one.value === side; });
    player.onloadedmetadata = () => {
      player.onloadedmetadata = null;
      player.currentTime = share === undefined ? time : share * player.duration;
      if (wasPlaying || share !== undefined) player.play().catch(() => {}); // another click has come first
    };
    Object.assign(player, { preload: "auto", src: sides[side] });
  };
  const switches = (sides.source ? Object.keys(sides) : []).map((side) =>
    h("button", { value: side, "aria-pressed": String(side === "result"), onclick: () => hear(side) }, `Hear the ${side}`));
  return [
    h("figure.spectrogram", {}, h("img", { src: preview("png"), loading: "lazy", alt: "Spectrogram of the result",
      onclick: (event) => hear("result", event.offsetX / event.target.clientWidth) }), cursor),
    player,
    h("div.row.apart", {}, h("div.row", {}, switches), h("a.button", { href: fileUrl("jobs", job.id, "results", result.file) }, "Download")),
  ];
}
