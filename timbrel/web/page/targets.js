// Choosing and hearing a voice.

import { call, fileUrl, get, url } from "./api.js";
import { field, fill, h, options, recall, remember, remembered, select, semitones, slider } from "./ui.js";

export const link = (view, id) => `#${view}/${encodeURIComponent(id)}`;
export const nameOf = (id) => (id === "ready" ? "Ready voices" : id.split("/").pop().replace(/\.safetensors$/, ""));
export const labelOf = (voice, all) => (all.some((other) => other !== voice && other.name === voice.name) ? voice.id : voice.name);

// Builds the controls for a voice, one of its speakers and a pitch, which are remembered under the `screen`'s name.
export function targetControls(screen) {
  const [voice, speaker] = [select([]), select([])];
  const speakerField = field("Speaker", speaker);
  const range = remembered(`${screen} range`, select([["target", "The voice's range"], ["keep", "As I speak or sing it"]]));
  const [shift, shiftField] = slider("Pitch shift", { min: -12, max: 12, value: 0 }, semitones);
  remembered(`${screen} shift`, shift);
  let voices = [];
  const chosen = () => voices.find((one) => one.id === voice.value);
  const showSpeakers = () => {
    const [speakers, earlier] = [chosen()?.speakers ?? [], recall(`${screen} speaker`)];
    fill(speaker, options(speakers.map((name) => [name])));
    if (speakers.includes(earlier)) speaker.value = earlier;
    speakerField.hidden = speakers.length < 2;
  };
  voice.addEventListener("change", () => { remember(`${screen} voice`, voice.value); showSpeakers(); });
  speaker.addEventListener("change", () => remember(`${screen} speaker`, speaker.value));
  return {
    fields: [field("Voice", voice), speakerField, field("Pitch", range), shiftField],
    chosen,
    read: () => ({ voice: voice.value, speaker: speakerField.hidden ? null : speaker.value, pitch: `${range.value}${shift.value < 0 ? "" : "+"}${shift.value}` }),
    offer(given, wanted) {
      voices = given;
      const id = [wanted, voice.value, recall(`${screen} voice`)].find((one) => voices.some((other) => other.id === one));
      fill(voice, options(voices.map((one) => [one.id, labelOf(one, voices)])));
      if (id) remember(`${screen} voice`, (voice.value = id));
      if (wanted) history.replaceState(null, "", `#${screen}`); // or a reload would undo a later choice
      showSpeakers();
    },
  };
}

// Builds a player of another speaker's sentence in this voice. The server makes it when it is first played.
export function samplePlayer({ id, name, speakers }, attributes = {}) {
  const [state, speaker] = [h("small", { role: "status" }), select(speakers.map((one) => [one]))];
  const query = () => `?speaker=${encodeURIComponent(speaker.value)}`;
  const player = h("audio", { controls: true, preload: "none", src: fileUrl("samples", id) + query(), "aria-label": `A sample of ${name}`, ...attributes,
    onloadeddata: () => fill(state),
    onerror: () => { fill(state); return call("GET", url("samples", id) + query()); }, // which gives the cause
    onplay: async () => {
      const isWaiting = () => player.isConnected && !player.readyState && !player.error;
      while (isWaiting()) {
        const { activity } = await get("activity");
        if (isWaiting()) fill(state, activity?.startsWith("Downloading") ? activity : "Converting a sentence…");
        await new Promise((resolve) => { setTimeout(resolve, 500); });
      }
    } });
  speaker.addEventListener("change", () => { player.src = fileUrl("samples", id) + query(); });
  return [speakers.length > 1 && field("Hear the speaker", speaker), player, state];
}
