import { fileUrl, get, startJob } from "../api.js";
import { nameOf, watchJobs } from "../jobs.js";
import { button, check, field, fill, h, needsVoice, select } from "../ui.js";

export default async function compare(view, _, signal) {
  const [all, known] = await Promise.all([get("voices"), get("recordings")]);
  const voices = all.filter((voice) => voice.ready && !voice.training);
  const boxes = voices.map((voice) => h("input", { type: "checkbox", value: voice.id }));
  const recordings = select([["", "Those that it was trained on"], ...known.map((name) => [name])]);
  const sentences = h("input", { type: "number", min: 1, max: 1000, value: 12 });
  const list = h("div.stack");
  const refresh = watchJobs(list, "compare", signal, (job) => job.voices.map(nameOf).join(", "), (job) => job.state === "done"
    && h("div.row", {}, h("a.button.primary", { href: fileUrl("jobs", job.id, "report/report.html"), target: "_blank" }, "Open the report")));

  async function start() {
    const chosen = boxes.filter((box) => box.checked).map((box) => box.value);
    if (!chosen.length) throw new Error("Choose a voice, or several of the same person.");
    await startJob({ kind: "compare", voices: chosen, recordings: recordings.value || null, count: Number(sentences.value) });
    await refresh();
  }

  fill(view, h("h1", {}, "Compare"), !voices.length ? needsVoice("Comparing needs a voice that has finished training.") : h("section.card", {},
    h("p.soft", {}, "Score voices of the same person on sentences that they did not train on: WER, speaker similarity and naturalness. "
      + "It takes a few minutes for each, and the report has a blind listening test."),
    h("div.columns", { role: "group", "aria-label": "Voices" }, voices.map((voice, index) => check(boxes[index], voice.name, voice.id))),
    h("div.columns", {}, field("The person's recordings", recordings), field("Sentences", sentences)),
    h("div.row", {}, button("Evaluate", start, ".primary"))), list);
}
