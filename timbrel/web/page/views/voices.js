import { call, download, fileUrl, get, getVoices, isActive, poll, startJob, upload, url } from "../api.js";
import { link, nameOf, samplePlayer } from "../targets.js";
import { button, complain, count, duration, field, fill, h, redraw, redrawEach, say } from "../ui.js";

export default function voices(view, _, signal) {
  const [welcome, list, trash] = [h("div"), h("div.cards"), h("div")];
  const picker = h("input", { type: "file", accept: ".safetensors", hidden: true, "aria-label": "Voice file", onchange: async () => {
    const [file] = picker.files;
    picker.value = "";
    say(`Imported ${(await upload("PUT", url("voices", file.name), file)).name}.`);
    refresh();
  } });
  fill(view, h("div.row.apart", {}, h("h1", {}, "Voices"),
    h("div.row", {}, picker, button("Import", () => picker.click()), h("a.button.primary", { href: "#new" }, "New voice"))), welcome, list, trash);

  const refresh = poll(signal, async () => {
    const [found, jobs, deleted] = await Promise.all([getVoices(), get("jobs"), get("trash")]);
    const isComing = (job) => isActive(job) && (job.run || job.kind === "clone") && !found.some((voice) => voice.id === (job.run ?? job.voice));
    const coming = jobs.filter(isComing).map(({ run, voice, recordings }) => ({ id: run ?? voice, name: nameOf(run ?? voice), kind: run ? "run" : "file", training: true, recordings }));
    const hasOwn = coming.length > 0 || found.some((voice) => voice.kind !== "shipped");
    redraw(welcome, hasOwn, () => !hasOwn && empty());
    redrawEach(list, [...coming, ...found], card);
    redraw(trash, deleted, () => deleted.length > 0 && h("details", {}, h("summary", {}, `Trash (${deleted.length})`), h("div.stack", {},
      deleted.map(({ id, undo }) => h("div.row", {}, id, button("Restore", () => call("POST", url("trash", undo)).then(refresh), ".quiet"))),
      h("div.row", {}, button("Empty the trash", () => confirm("Delete these for good?") && call("DELETE", url("trash")).then(refresh))))));
  }, complain);

  function card(voice, element) {
    const rename = () => {
      const name = h("input", { type: "text", value: voice.name, required: true });
      const back = () => fill(element, card(voice, element)).querySelector("button").focus();
      fill(element, h("form.stack", { onsubmit: async (event) => {
        event.preventDefault();
        await call("PATCH", url("voices", voice.id), { name: name.value });
        back();
        refresh();
      } }, field("New name", name), h("div.row", {}, h("button.primary", {}, "Save"), button("Cancel", back))));
      name.select();
    };
    const remove = async () => {
      const { undo } = await call("DELETE", url("voices", voice.id));
      say(`Deleted ${voice.name}.`, { action: { label: "Undo", run: () => call("POST", url("trash", undo)).then(refresh) } });
      await refresh();
    };
    const isOwn = voice.kind !== "shipped";
    const facts = voice.ready && [voice.speakers.length > 4 ? count(voice.speakers.length, "speaker") : voice.speakers.join(", "),
      ...(isOwn ? [`${voice.rate / 1000} kHz`, `trained ${duration(60 * voice.minutes)}`, voice.decoder] : [])];
    return [
      h("div.row", {}, h("h2", {}, voice.name), voice.training && h("span.badge", {}, "Training"), voice.live && h("span.badge", {}, "Live")),
      h("p.soft", {}, facts ? facts.join(" · ") : voice.error ? "" : "Nothing to hear yet.", h("br"), isOwn ? voice.id : "Each is a mean of eight people, and no real person's voice."),
      voice.error && h("p.error", {}, voice.error),
      voice.ready && samplePlayer(voice),
      h("div.row", {},
        voice.ready && h("a.button", { href: link("convert", voice.id) }, "Convert"),
        voice.live && h("a.button", { href: link("live", voice.id) }, "Talk"),
        voice.kind === "file" && voice.training && h("a.button", { href: link("new", voice.recordings) }, "Progress"),
        voice.kind === "run" && h("a.button", { href: link("training", voice.id) }, "Training"),
        isOwn && voice.ready && button("Export", () => download(fileUrl("exports", voice.id)), ".quiet"),
        isOwn && !voice.training && [button("Rename", rename, ".quiet"), button("Delete", remove, ".quiet")]),
    ];
  }
}

const empty = () => h("section.card.empty", {}, h("h2", {}, "No voices yet"),
  h("p.soft", {}, "Make one from ten seconds of someone's speech, or try the ready voices below."),
  h("div.row", {}, h("a.button.primary", { href: "#new" }, "Make a voice"),
    button("Train the demo", async () => { location.hash = link("training", (await startJob({ kind: "demo" })).run); }, ".quiet")));
