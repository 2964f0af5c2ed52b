import { call, get, isActive, poll, startJob, url } from "../api.js";
import { progressOf } from "../jobs.js";
import { recordingsPanel } from "../recordings.js";
import { link, nameOf, samplePlayer } from "../targets.js";
import { button, check, complain, duration, field, fill, h, notes, redraw, reporting, select } from "../ui.js";

const [TRAINING_SECONDS, PREPARING_SHARE] = [255, 0.25]; // of the recipe `voice` on two cores; the share is of the speech's length
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

export default async function newVoice(view, given, signal) {
  const [{ configs, sentences }, known] = await Promise.all([get("choices"), get("recordings")]);
  const name = h("input", { type: "text", value: given, list: "known", placeholder: "Such as Anna", oninput: () => {
    if (hasMadeOne) [borrowed, hasMadeOne, consent.checked, isOnePerson.checked] = [null, false, false, false]; // the next name is the next person's
    describe();
    clearTimeout(typing);
    typing = setTimeout(reporting(recordings.judge), 300);
  } });
  const [consent, isOnePerson, others] = [h("input", { type: "checkbox" }), h("input", { type: "checkbox" }), h("div.row")];
  const chosen = () => name.value.trim();
  const folderOf = (wanted) => known.find((one) => one === wanted) ?? known.find((one) => !one.localeCompare(wanted, undefined, { sensitivity: "accent" }));
  let borrowed = null; // the recordings that the voice is made of, while its name has none
  let [hasMadeOne, typing] = [false, null];
  const present = () => folderOf(chosen()) ?? borrowed;

  const recordings = recordingsPanel({
    name: present,
    claim(suggestion) {
      // Each person needs a folder of their own, so unnamed files never join earlier ones.
      for (let number = 1; !chosen() && !borrowed; number += 1) {
        const free = `${suggestion || "My voice"}${number > 1 ? ` ${number}` : ""}`;
        if (!folderOf(free)) name.value = borrowed = free;
      }
      return present() ?? chosen();
    },
    found(folder) {
      if (!folderOf(folder)) known.push(folder);
      if (!chosen() && !borrowed) name.value = borrowed = folder; // a take from before a reload
      describe();
    },
    judged: (seconds) => training.show(seconds),
  }, sentences, signal);

  function describe() {
    const [own, borrow] = [folderOf(chosen()), (folder) => () => { borrowed = folder; return renamed(); }];
    if (!signal.aborted) history.replaceState(null, "", link("new", present() ?? chosen())); // for a reload
    fill(others, !own && (borrowed ? [h("span.soft", {}, `It is made of the recordings of ${borrowed}.`), button("Use none of those", borrow(null), ".quiet")]
      : chosen() && known.length > 0 && [h("span.soft", {}, `${chosen()} has no recordings yet. Add some, or take those of:`), known.map((one) => button(one, borrow(one)))]));
    training.describe();
  }

  function renamed() {
    describe();
    return recordings.judge();
  }

  const order = () => ({ recordings: present() ?? "", name: chosen() || present() || "", consent: consent.checked });
  async function start(more) {
    if (!(await recordings.settled())) throw new Error("Add some speech first.");
    const job = await startJob({ ...order(), ...more });
    hasMadeOne = true;
    return job;
  }
  const training = trainingCard(configs, order, isOnePerson, start);
  const [made, lookAgain] = cloneWatcher(present, signal);
  const clone = () => start({ kind: "clone", keep_other_speakers: isOnePerson.checked }).then(lookAgain).then(() => made.scrollIntoView({ block: "nearest" }));
  fill(view, h("h1", {}, "New voice"),
    h("section.card", {}, h("h2", {}, "1. Recordings"), field("Whose voice is it?", name),
      h("datalist", { id: "known" }, known.map((value) => h("option", { value }))), others, recordings.elements),
    h("section.card", {}, h("h2", {}, "2. The voice"),
      check(consent, "This is my own voice, or its owner has agreed to this use."),
      check(isOnePerson, "All of it is one person", "Otherwise, whoever sounds like someone else is left out."),
      h("div.row", {}, button("Make the voice", clone, ".primary"),
        h("span.soft", {}, "Ten seconds of speech take about 20 seconds, and two minutes take one. The first voice downloads a model of 1 GB.")), made),
    training.card);
  await reporting(renamed)();
}

// Shows the latest clone of the present recordings: its progress, and then the voice.
function cloneWatcher(folder, signal) {
  const [element, state] = [h("div.stack"), h("div.stack")];
  let watched = null;
  const lookAgain = poll(signal, async () => {
    const job = (await get("jobs")).find((one) => one.kind === "clone" && one.recordings === folder());
    const voice = job?.state === "done" && (await get("voices")).find((one) => one.id === job.voice && one.ready);
    if (job && isActive(job)) [watched] = [job.id, fill(state, progressOf(job, "Making the voice"))];
    redraw(element, [job?.id, job && isActive(job), voice], () => job && [
      isActive(job) ? [state, h("div.row", {}, button("Cancel", () => call("POST", url("jobs", job.id, "stop")).then(lookAgain)))] : notes(job.notes),
      job.error && h("p.error", { role: "alert" }, job.error),
      voice && [h("p", { role: "status" }, h("strong", {}, `${nameOf(voice.id)} is ready.`), " This is another speaker's sentence in that voice:"),
        samplePlayer(voice, { autoplay: watched === job.id }),
        h("div.row", {}, h("a.button.primary", { href: link("convert", voice.id) }, "Convert a recording"), h("a.button", { href: link("live", voice.id) }, "Talk through it"))]]);
  }, complain);
  return [element, lookAgain];
}

function trainingCard(configs, order, isOnePerson, start) {
  const [config, command, estimate] = [select(configs.map((one) => [one])), h("pre"), h("span.soft")];
  const minutes = h("input", { type: "number", min: 0.1, step: "any", placeholder: "The recipe's own" });
  const overrides = h("textarea", { rows: 2, placeholder: "batch_size=8", spellcheck: "false" });
  const settings = () => ({
    kind: "train", config: config.value, minutes: Number(minutes.value) || null,
    overrides: [...(isOnePerson.checked ? ["skip_other_speakers=false"] : []), ...overrides.value.split("\n").map((line) => line.trim()).filter(Boolean)],
  });
  let speech = 0;
  function describe() {
    const wanted = { ...order(), ...settings() };
    const words = ["timbrel", "train", "-c", wanted.config, "--data", `recordings/${wanted.recordings || "NAME"}`, "-e", wanted.name || "NAME"];
    command.textContent = [...words, ...(wanted.minutes ? [`max_minutes=${wanted.minutes}`] : []), ...wanted.overrides].map(quoted).join(" ");
    const seconds = TRAINING_SECONDS + (wanted.minutes ? 60 * (wanted.minutes - 4) : 0) + PREPARING_SHARE * speech;
    fill(estimate, speech > 0 && wanted.config === "voice" && `About ${duration(seconds)} on two cores, with preparation. `, "Once it has begun, you can close this page.");
  }
  config.value = "voice";
  isOnePerson.addEventListener("change", describe);
  return {
    describe,
    show(seconds) { speech = seconds; describe(); },
    card: h("section.card", {}, h("h2", {}, "3. Train longer, if you like"),
      h("p.soft", {}, "More speech helps most: two minutes sound clearly more like the person than ten seconds. Training is for more than ten minutes of it, "
        + "which is all that the voice above uses, and for other recipes. With five minutes, a trained voice measured no better than that one."),
      h("details", { oninput: describe }, h("summary", {}, "Advanced"), h("div.stack", {},
        h("div.columns", {}, field("Recipe", config), field("Minutes of training", minutes)),
        field("Overrides, one a line", overrides), h("p.soft", {}, "The same in a terminal, in the studio's folder:"), command)),
      h("div.row", {}, button("Train the voice", async () => { location.hash = link("training", (await start(settings())).run); }), estimate)),
  };
}
