import { fileUrl, getVoices, startJob, upload, url } from "../api.js";
import { watchJobs } from "../jobs.js";
import { dropZone, recorder } from "../sources.js";
import { speakersPanel } from "../speakers.js";
import { forgetTake, keepTake, keptTakes } from "../takes.js";
import { labelOf, nameOf, targetControls } from "../targets.js";
import { button, check, count, field, fill, h, remembered, reporting, select, semitones, slider } from "../ui.js";

// The studio keeps no source once its job has ended, so the page plays the user's own file, by the id of its upload.
const sources = new Map();
let panel; // which outlives the view, with its files and settings

export default async function convert(view, wanted, signal) {
  const [voices, list] = [(await getVoices()).filter((voice) => voice.ready), h("div.stack")];
  panel ??= form();
  panel.show(voices, wanted, signal, watchJobs(list, "convert", signal, { doing: "Converting", title, details, outcome }));
  fill(view, h("h1", {}, "Convert"), panel.card, list);
}

function form() {
  const target = targetControls("convert");
  const mode = select([["auto", "Speech or song"], ["speech", "Speech"], ["song", "Song"]]);
  const [closeness, closenessField] = slider("Closer to", { min: 0, max: 1, step: 0.05, value: 0 },
    (value) => (value < 0.2 ? "the words" : value > 0.7 ? "the voice" : "both"));
  const [formant, formantField] = slider("Formant shift", { min: -6, max: 6, step: 0.5, value: 0 }, semitones);
  const [keep, scale] = [h("input", { type: "checkbox", checked: true }), h("input", { type: "text", placeholder: "None, or such as F# minor" })];
  const matches = h("input", { type: "checkbox", checked: true });
  const format = remembered("format", select(["wav", "flac", "mp3", "m4a", "opus"].map((one) => [one, one.toUpperCase()])));
  const [chosen, sending, controls] = [h("div.row", { "aria-live": "polite" }), h("div.stack"), h("fieldset.stack")];
  const [voiceFields, record] = [h("div.columns", {}, target.fields.slice(0, 2)), h("span.row")];
  let [files, cast, voices, isUsed, isCloseChosen, refresh, finishTake] = [[], null, [], false, false, null, null];
  const speakers = speakersPanel((isShown) => { cast = isShown ? cast : null; voiceFields.hidden = isShown; });
  const showOwnCloseness = () => {
    closeness.value = target.chosen()?.retrieval ?? 0;
    closeness.dispatchEvent(new Event("input"));
    isCloseChosen = false;
  };
  closeness.addEventListener("input", () => { isCloseChosen = true; });
  target.fields[0].addEventListener("change", showOwnCloseness);

  // Gives a person the menu of what they become.
  function casting({ index, name, turns }) {
    const targets = voices.flatMap((voice) => (voice.speakers.length > 1 ? voice.speakers : [null]).map((speaker) => ({ voice: voice.id, speaker, label: labelOf(voice, voices) + (speaker ? `: ${speaker}` : "") })));
    const menu = select([["", "Left as they are"], ...targets.map((one, number) => [number, one.label])]);
    (cast ??= [])[index] = () => menu.value && { voice: targets[menu.value].voice, speaker: targets[menu.value].speaker, turns };
    return Object.assign(menu, { ariaLabel: `The voice of ${name}` });
  }

  function choose(now) {
    [files, isUsed] = [now, false];
    fill(chosen, files.length > 0 && [h("span", {}, files.length > 3 ? count(files.length, "file") : files.map((one) => one.name).join(", ")),
      files.length === 1 && button("Who speaks when", () => speakers.open(async () => ({ uploads: await send() }), casting)),
      button("Clear", () => { files.forEach((file) => forgetTake(file.name)); return choose([]); }, ".quiet")]);
    return speakers.close();
  }
  const add = (more) => choose([...(isUsed ? [] : files), ...more]);

  async function send() {
    const [uploads, bar, cancelling] = [[], h("progress", { "aria-label": "Upload" }), new AbortController()];
    fill(sending, bar, h("div.row", {}, button("Cancel the upload", () => cancelling.abort())));
    controls.disabled = true;
    try {
      for (const file of files) {
        uploads.push((await upload("POST", url("uploads", file.name), file, (share) => { bar.value = (uploads.length + share) / files.length; }, cancelling.signal)).id);
        sources.set(uploads.at(-1), URL.createObjectURL(file));
      }
      return uploads;
    } finally {
      fill(sending);
      controls.disabled = false;
    }
  }

  async function start() {
    await finishTake();
    if (!files.length) throw new Error("Add a recording first.");
    const people = cast?.map((read) => read()).filter(Boolean);
    if (people?.length === 0) throw new Error("Give at least one of the people a voice.");
    const order = { kind: "convert", ...target.read(), ...(people && { people, voice: people[0].voice, speaker: people[0].speaker, dry: !matches.checked }),
      mode: mode.value, retrieval: isCloseChosen ? Number(closeness.value) : null, background: keep.checked ? "auto" : "silence",
      formant: Number(formant.value), scale: scale.value.trim() || null, format: format.value };
    await startJob({ ...order, uploads: await send() });
    isUsed = true; // they stay for another try with other settings, until new ones come
    await refresh();
  }

  addEventListener("beforeunload", (event) => controls.disabled && event.preventDefault());
  keptTakes().then((takes) => add(takes.filter(({ owner }) => !owner).map(({ file }) => file)));
  fill(controls,
    dropZone("Drop audio or video here. Up to 8 GB a file.", (found) => add(found.map((one) => one.file)), record), chosen, speakers.element,
    voiceFields, h("div.columns", {}, target.fields.slice(2), field("It is", mode), closenessField),
    h("details", {}, h("summary", {}, "More"), h("div.stack", {},
      h("div.columns", {}, formantField, field("Snap to a scale", scale), field("Audio format", format)),
      check(keep, "Keep music and effects", "They stay beside and under speech."),
      check(matches, "Match the room", "A person who is replaced keeps the recording's bandwidth, reverberation and noise."))),
    h("div.row", {}, button("Convert", start, ".primary")));
  return {
    card: h("section.card", {}, controls, sending),
    show(given, wanted, signal, lookAgain) {
      const before = target.chosen()?.id;
      const [toggle, meter, finish] = recorder(signal, reporting((file) => Promise.all([keepTake(null, file), add([file])])));
      [voices, refresh, finishTake] = [given, lookAgain, finish];
      fill(record, toggle, meter);
      target.offer(voices, wanted);
      if (target.chosen()?.id !== before) showOwnCloseness();
    },
  };
}

function title(job) {
  const named = ({ voice, speaker }) => (typeof speaker === "string" && speaker !== nameOf(voice) ? `${nameOf(voice)}: ${speaker}` : nameOf(voice));
  const source = job.sources.length > 1 ? count(job.sources.length, "file") : job.sources[0];
  return job.people?.length ? `${source} with ${job.people.map(named).join(" and ")}` : `${source} as ${named(job)}`;
}

function details(job) {
  const [, range, shift] = /^(target|keep)?(.*)$/.exec(job.pitch);
  return [job.people?.length > 0 ? `${count(job.people.length, "speaker")} replaced${job.dry ? ", dry" : ""}` : job.voice,
    `${range === "target" ? "The voice's range" : "The source's pitch"}${Number(shift) ? ` ${semitones(Number(shift))}` : ""}`,
    ["speech", "song"].includes(job.mode) && `As ${job.mode}`, job.retrieval != null && `Retrieval ${job.retrieval}`, job.formant && `Formants ${semitones(job.formant)}`,
    job.scale && `Snapped to ${job.scale}`, job.background === "silence" && "Without music"];
}

function outcome(job) {
  const results = job.results ?? [];
  results.forEach((result) => result.file && forgetTake(result.source));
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
