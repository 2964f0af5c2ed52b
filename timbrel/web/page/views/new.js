import { call, get, startJob, upload, url } from "../api.js";
import { dropZone, recorder } from "../sources.js";
import { button, check, complain, count, duration, field, fill, h, notes, reporting, say, select } from "../ui.js";

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

export default async function newVoice(view, given, signal) {
  const [{ configs, sentences }, known] = await Promise.all([get("choices"), get("recordings")]);
  const name = h("input", { type: "text", value: given, list: "known", placeholder: "Such as Anna", maxlength: 60, onchange: () => inTurn(judge)() });
  const [sentence, verdicts, command] = [h("p.sentence"), h("div.stack", { "aria-live": "polite" }), h("pre")];
  const sending = h("progress", { hidden: true, "aria-label": "Upload" });
  const [consent, config] = [h("input", { type: "checkbox" }), select(configs.map((one) => [one]))];
  const minutes = h("input", { type: "number", min: 0.1, step: "any", placeholder: "The recipe's own" });
  const overrides = h("textarea", { rows: 2, placeholder: "batch_size=8", spellcheck: "false" });
  const runName = h("input", { type: "text", placeholder: "The name above" });
  const chosen = () => name.value.trim();
  let [read, usable, asked] = [0, 0, 0];

  let busy = Promise.resolve(); // uploads and checks take turns, and training waits for them
  const inTurn = (work) => (...given) => (busy = busy.catch(() => {}).then(() => work(...given)));
  addEventListener("beforeunload", (event) => sending.hidden || event.preventDefault(), { signal });

  async function add(files) {
    // Each person needs a folder of their own, so an unnamed drop never joins an earlier one.
    const [top] = files[0]?.path.includes("/") ? files[0].path.split("/") : [];
    const isOneFolder = top && files.every(({ path }) => path.startsWith(`${top}/`));
    for (let number = 1; !chosen(); number += 1) {
      const free = `${isOneFolder ? top : "My voice"}${number > 1 ? ` ${number}` : ""}`;
      if (!known.includes(free)) name.value = free;
    }
    const to = chosen();
    if (/[/\\]|^\./.test(to)) throw new Error("Choose a name without slashes, and with no dot in front.");
    const isFirst = !known.includes(to);
    const refused = [];
    sending.hidden = false;
    for (const [done, { path, file }] of files.entries()) {
      await upload("PUT", url("recordings", to, isOneFolder && isFirst ? path.slice(top.length + 1) : path), file, (share) => { sending.value = (done + share) / files.length; })
        .then(() => known.includes(to) || known.push(to), (error) => refused.push(error.message));
    }
    sending.hidden = true;
    if (refused.length) complain(new Error(`${refused.length > 1 ? `${refused.length} files were left out. ` : ""}${refused[0]}`));
    await judge();
  }

  async function judge() {
    const [own, turn] = [chosen(), ++asked];
    if (!signal.aborted) history.replaceState(null, "", `#new/${encodeURIComponent(own)}`); // for a reload
    usable = 0;
    describe();
    if (!known.includes(own)) {
      return fill(verdicts, own && known.length > 0 && h("div.row", {}, h("span.soft", {}, `${own} has no recordings yet. Add some, or train it on those of:`),
        known.map((other) => button(other, () => { [runName.value, name.value] = [own, other]; return inTurn(judge)(); }))));
    }
    verdicts.prepend(h("p.soft", {}, "Checking the recordings…"));
    const found = await get("recordings", own).catch((error) => { fill(verdicts); throw error; });
    if (turn !== asked) return null;
    usable = found.minutes;
    read = Math.max(read, found.files.filter((one) => one.file.startsWith("recording ")).length);
    describe();
    const remove = async (file) => {
      const { undo } = await call("DELETE", url("recordings", own, file));
      say(`Removed ${file}.`, { action: { label: "Undo", run: () => call("POST", url("trash", undo)).then(judge) } });
      await judge();
    };
    const row = (one) => h("tr", {}, h("td", {}, one.file), h(one.verdict === "skipped" ? "td.warn" : "td", {}, one.verdict),
      h("td", {}, one.seconds ? duration(one.seconds).replace(" ", "\u00a0") : ""), h("td.soft", {}, one.remarks.join("; ")),
      h("td", {}, h("button.quiet", { "aria-label": `Remove ${one.file}`, onclick: () => remove(one.file) }, "Remove")));
    const flawedFirst = found.files.toSorted((one, other) => Boolean(one.seconds) - Boolean(other.seconds));
    return fill(verdicts,
      h("p", {}, h("strong", {}, `${duration(60 * usable)} usable`), ` in ${count(found.files.filter((one) => one.seconds).length, "recording")}.`),
      notes(found.advice),
      h("div.scroll", {}, h("table", {}, h("tr", {}, ["File", "Verdict", "Kept", "Remarks", ""].map((one) => h("th", {}, one))), flawedFirst.map(row))));
  }

  const order = () => ({
    kind: "train", recordings: chosen(), name: runName.value.trim() || chosen(), consent: consent.checked, config: config.value,
    minutes: Number(minutes.value) || null, overrides: overrides.value.split("\n").map((line) => line.trim()).filter(Boolean),
  });

  function describe() {
    const wanted = order();
    const words = ["timbrel", "train", "-c", wanted.config, "--data", `recordings/${wanted.recordings || "NAME"}`, "-e", wanted.name || "NAME"];
    command.textContent = [...words, ...(wanted.minutes ? [`max_minutes=${wanted.minutes}`] : []), ...wanted.overrides].map(quoted).join(" ");
    sentence.textContent = sentences[read % sentences.length];
  }

  async function train() {
    await busy.catch(() => {});
    if (!usable) throw new Error("Add some speech first.");
    location.hash = `#training/${encodeURIComponent((await startJob(order())).run)}`;
  }

  const [record, meter] = recorder(signal, reporting((file) => { read += 1; describe(); return inTurn(add)([{ path: file.name, file }]); }));
  config.value = "voice";
  fill(view, h("h1", {}, "New voice"),
    h("section.card", {}, h("h2", {}, "1. Recordings"), field("Whose voice is it?", name),
      h("datalist", { id: "known" }, known.map((value) => h("option", { value }))),
      dropZone("Drop recordings of one person here, or a folder of them. Up to 8 GB a file.", inTurn(add)),
      h("details", {}, h("summary", {}, "Or record now"), h("div.stack", {},
        h("p.soft", {}, "Read this aloud in your usual voice, in a quiet room, a hand's width from the microphone."), sentence,
        h("div.row", {}, record, button("Another sentence", () => { read += 1; describe(); }, ".quiet")), meter)),
      sending, verdicts),
    h("section.card", {}, h("h2", {}, "2. Training"),
      h("p.soft", {}, "The voice converts recordings, and works live. The first one downloads a model of 1 GB."),
      h("details", { oninput: describe }, h("summary", {}, "Advanced"), h("div.stack", {},
        h("div.columns", {}, field("Recipe", config), field("Minutes of training", minutes), field("Name of the run", runName)),
        field("Overrides, one a line", overrides), h("p.soft", {}, "The same in a terminal, in the studio's folder:"), command)),
      check(consent, "This is my own voice, or its owner has agreed to this use."),
      h("div.row", {}, button("Train the voice", train, ".primary"), h("span.soft", {}, "About ten minutes on a laptop. Once it has begun, you can close this page."))));
  await reporting(judge)();
}
