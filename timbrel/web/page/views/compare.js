import { fileUrl, get, startJob } from "../api.js";
import { watchJobs } from "../jobs.js";
import { nameOf } from "../targets.js";
import { button, check, count, field, fill, h, select } from "../ui.js";

export default async function compare(view, _, signal) {
  const [all, known] = await Promise.all([get("voices"), get("recordings")]);
  const voices = all.filter((voice) => voice.ready && !voice.training);
  const boxes = voices.map((voice) => h("input", { type: "checkbox", value: voice.id }));
  const [recordings, sources] = ["Those that it was made of", "Synthetic speech"].map((first) => select([["", first], ...known.map((name) => [name])]));
  const sentences = h("input", { type: "number", min: 1, max: 1000, value: 12 });
  const list = h("div.stack");
  const refresh = watchJobs(list, "compare", signal, {
    doing: "Scoring",
    title: (job) => job.voices.map(nameOf).join(", "),
    details: (job) => [job.voices.join(", "), count(job.count, "sentence"), job.sources && `converted from ${job.sources}`],
    outcome: (job) => job.state === "done"
      && h("div.row", {}, h("a.button.primary", { href: fileUrl("jobs", job.id, "report/report.html"), target: "_blank" }, "Open the report")),
  });

  async function start() {
    const chosen = boxes.filter((box) => box.checked).map((box) => box.value);
    if (!chosen.length) throw new Error("Choose a voice, or several of the same person.");
    await startJob({ kind: "compare", voices: chosen, recordings: recordings.value || null, sources: sources.value || null, count: Number(sentences.value) });
    await refresh();
  }

  fill(view, h("h1", {}, "Compare"), voices.length ? h("section.card", {},
    h("p.soft", {}, "Convert other people's sentences with voices of the same person, and score WER, speaker similarity and naturalness. "
      + "It takes a few minutes for each, and the report has a blind listening test. Real speech is a better test than the synthetic sentences that ship."),
    h("div.columns", { role: "group", "aria-label": "Voices" }, voices.map((voice, index) => check(boxes[index], voice.name, voice.id))),
    h("div.columns", {}, field("The person's recordings", recordings), field("Convert from", sources), field("Sentences", sentences)),
    h("div.row", {}, button("Evaluate", start, ".primary")))
    : h("section.card.empty", {}, h("p", {}, "Comparing needs a voice of your own."), h("a.button.primary", { href: "#new" }, "Make a voice")), list);
}
