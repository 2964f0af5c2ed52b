// Who speaks when in a recording: its waveform, and a lane, a player and a choice for each person.

import { call, fileUrl, get, isActive, poll, startJob, url } from "./api.js";
import { progressOf } from "./jobs.js";
import { button, complain, count, field, fill, h, notes } from "./ui.js";

const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

// `onChange` is told whether people are shown.
export function speakersPanel(onChange = () => {}) {
  const element = h("div.stack");
  let [id, watching] = [null, new AbortController()];

  // The job holds the people's real voices, so it goes with the panel.
  async function close() {
    const own = id;
    watching.abort();
    id = null;
    fill(element);
    onChange(false);
    if (!own) return;
    for (let job = await call("POST", url("jobs", own, "stop")); isActive(job); job = await get("jobs", own)) {
      await new Promise((resolve) => { setTimeout(resolve, 500); });
    }
    await call("DELETE", url("jobs", own));
  }
  addEventListener("pagehide", () => id && call("DELETE", url("jobs", id)).catch(() => {}));

  // `source()` resolves to the order's fields for the recording. `choice(person)` builds a person's control.
  async function open(source, choice, people = null) {
    const order = { kind: "speakers", ...(await source()), count: people };
    close().catch(() => {});
    ({ id } = await startJob(order));
    const [own, state, { signal }] = [id, h("div.stack"), (watching = new AbortController())];
    fill(element, state, h("div.row", {}, button("Cancel", close)));
    poll(signal, async () => {
      const job = await get("jobs", own);
      if (signal.aborted) return;
      if (isActive(job)) return void fill(state, progressOf(job, "Finding the speakers"));
      watching.abort();
      if (job.state !== "done") return void fill(element, h("p.error", { role: "alert" }, job.error), h("div.row", {}, button("Close", close)));
      const found = job.people.map((one, index) => ({ ...one, index, name: `Person ${index + 1}`, clip: fileUrl("jobs", own, `previews/${one.label}.flac`) }));
      const number = h("input", { type: "number", min: 1, max: 20, value: found.length, onchange: () => open(source, choice, Number(number.value)) });
      fill(element, h("div.row.apart", {}, h("h2", {}, count(found.length, "speaker")), button("Close", close, ".quiet")), notes(job.notes), waveform(job, found),
        found.map((one) => h("div.columns.person", { role: "group", "aria-label": one.name },
          h(`strong.hue${one.index % 6}`, {}, `${one.name} · ${Math.round(100 * one.share)}%`),
          h("audio", { controls: true, preload: "none", src: one.clip, "aria-label": `The speech of ${one.name}` }), choice(one))),
        h("div.columns", {}, field("Correct the number of people", number), h("span"), h("span")));
      onChange(true);
    }, complain);
  }
  return { element, open, close };
}

function waveform({ levels, seconds }, people) {
  const speakerAt = (time) => people.find((one) => one.turns.some(([start, end]) => start <= time && time < end));
  const bars = levels.map((level, index) => {
    const person = speakerAt(((index + 0.5) * seconds) / levels.length);
    return h(person ? `rect.hue${person.index % 6}` : "rect.soft", { x: index, y: 30 - 29 * level - 0.3, width: 0.8, height: 58 * level + 0.6 });
  });
  const x = (time) => (time * levels.length) / seconds;
  const lanes = people.map((one) => one.turns.map(([start, end]) => h(`rect.hue${one.index % 6}`, { x: x(start), y: 63 + 6 * one.index, width: x(end - start), height: 4 })));
  return h("figure", {}, h("svg.waveform", { viewBox: `0 0 ${levels.length} ${63 + 6 * people.length}`, preserveAspectRatio: "none", role: "img", "aria-label": "The waveform, coloured by speaker" }, bars, lanes),
    h("figcaption.row.apart", {}, [0, 0.25, 0.5, 0.75, 1].map((share) => h("span", {}, clock(share * seconds)))));
}
