// Where recordings come from: dropped or chosen files, and the microphone.

import { noteChosen } from "./api.js";
import { button, complain, h } from "./ui.js";

async function filesIn(entry) {
  if (entry.isFile) return [{ path: entry.fullPath.slice(1), file: await new Promise((...ends) => entry.file(...ends)) }];
  const reader = entry.createReader();
  const found = [];
  for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
    for (const one of some) found.push(...(await filesIn(one)));
  }
  return found;
}

// `take` is given a list of {path, file}.
export function dropZone(text, take, ...more) {
  const visible = (list) => {
    const shown = list.filter(({ path }) => !path.split("/").some((part) => part.startsWith(".")));
    shown.forEach(({ file }) => noteChosen(file));
    return take(shown);
  };
  const picker = (label, attributes) => {
    const input = h("input", { type: "file", hidden: true, multiple: true, "aria-label": label, ...attributes, onchange: () => {
      const files = [...input.files].map((file) => ({ path: file.webkitRelativePath || file.name, file }));
      input.value = "";
      return visible(files);
    } });
    return [input, button(label, () => input.click())];
  };
  const zone = h("div.drop", {
    ondragover: (event) => { event.preventDefault(); zone.classList.add("over"); },
    ondragleave: () => zone.classList.remove("over"),
    ondrop: async (event) => {
      event.preventDefault();
      zone.classList.remove("over");
      if (zone.closest(":disabled")) return;
      const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
      const dropped = items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
      const lists = await Promise.all(dropped.map(([entry, file]) => (entry ? filesIn(entry) : [{ path: file.name, file }])));
      await visible(lists.flat());
    },
  }, h("p.soft", {}, text), h("div.row", {}, picker("Choose files"), picker("Choose a folder", { webkitdirectory: true }), more));
  return zone;
}

// Opens the microphone without echo cancellation and the like, whose artefacts a voice would learn.
export async function microphone(deviceId) {
  if (!navigator.mediaDevices) throw new Error("The browser gives the microphone only to a page on this computer.");
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false, channelCount: 1 };
  return navigator.mediaDevices.getUserMedia({ audio: deviceId ? { ...audio, deviceId: { exact: deviceId } } : audio }).catch((error) => {
    const isRefused = error.name === "NotAllowedError";
    throw new Error(isRefused ? "Allow the microphone for this page, beside the address bar." : deviceId ? "The chosen microphone is not connected. Plug it in, or choose another." : "No microphone can be used. Plug one in.");
  });
}

export const levelMeter = (label) => h("meter", { min: -60, max: 0, high: -3, optimum: -30, value: -60, "aria-label": label });
export const decibels = (peak) => 20 * Math.log10(Math.max(peak, 1e-3));

// Builds a button that records, its level meter, and a function that ends any take. `take` is given each as a File.
export function recorder(signal, take) {
  const meter = levelMeter("Microphone level");
  let [current, taken] = [null, null];
  const finish = () => { if (current?.state === "recording") current.stop(); return taken; };
  const toggle = button("Record", async () => {
    if (current) return void finish();
    const stream = await microphone();
    const context = new AudioContext();
    const analyser = context.createAnalyser();
    const samples = new Float32Array(analyser.fftSize);
    context.createMediaStreamSource(stream).connect(analyser);
    const timer = setInterval(() => {
      analyser.getFloatTimeDomainData(samples);
      meter.value = decibels(Math.max(...samples.map(Math.abs)));
    }, 50);
    current = new MediaRecorder(stream, { audioBitsPerSecond: 256000 });
    const parts = [];
    current.ondataavailable = ({ data }) => parts.push(data);
    stream.getAudioTracks()[0].onended = () => { complain(new Error("The microphone is gone. What it had recorded is kept.")); finish(); };
    taken = new Promise((resolve) => { current.onstop = resolve; }).then(() => {
      clearInterval(timer);
      stream.getTracks().forEach((track) => track.stop());
      context.close();
      current = null;
      show(false);
      const ending = parts[0]?.type.includes("mp4") ? "m4a" : parts[0]?.type.includes("ogg") ? "ogg" : "webm";
      return take(new File(parts, `recording ${new Date().toISOString().replace(/[T:]/g, "-").slice(0, -1)}.${ending}`));
    });
    current.start();
    show(true);
    if (signal.aborted) finish();
  });
  const show = (isOn) => {
    toggle.textContent = isOn ? "Stop recording" : "Record";
    toggle.classList.toggle("primary", isOn);
    meter.hidden = !isOn;
  };
  show(false);
  signal.addEventListener("abort", finish);
  addEventListener("beforeunload", (event) => current && event.preventDefault(), { signal });
  return [toggle, meter, finish];
}
