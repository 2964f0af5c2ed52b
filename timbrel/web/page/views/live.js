import { get, socketUrl } from "../api.js";
import { decibels, levelMeter, microphone } from "../sources.js";
import { button, complain, field, fill, h, needsVoice, options, select, targetControls } from "../ui.js";

const RATE = 48000;
const MOST_UNANSWERED = 6; // blocks; any more would come back too late

export default async function live(view, wanted, signal) {
  const all = await get("voices");
  const voices = all.filter((voice) => voice.live);
  if (!voices.length) return fill(view, h("h1", {}, "Live"), needsVoice("None of your voices runs live. A new one will."));
  const target = targetControls(voices, wanted);
  const [input, output] = [select([["", "Default"]]), select([["", "Default"]])];
  const [heard, said] = [levelMeter("Your level"), levelMeter("The voice's level")];
  const [delay, dropouts, state] = [h("output.figure", { "aria-live": "off" }, "–"), h("output.figure", { "aria-live": "off" }, "–"), h("span.soft", { role: "status" })];
  let talk = null;

  async function listDevices() {
    const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
    for (const [menu, kind] of [[input, "audioinput"], [output, "audiooutput"]]) {
      const { value } = menu;
      const named = devices.filter((one) => one.kind === kind && one.label && one.deviceId !== "default");
      fill(menu, options([["", "Default"], ...named.map((one) => [one.deviceId, one.label])]));
      menu.value = named.some((one) => one.deviceId === value) ? value : "";
    }
    output.disabled = !("setSinkId" in AudioContext.prototype);
  }

  function stop(reason) {
    talk?.close();
    talk = null;
    toggle.textContent = "Start";
    state.textContent = "Wear headphones, or it will hear itself.";
    heard.value = said.value = -60;
    if (reason) complain(new Error(reason));
  }

  async function start() {
    const stream = await microphone(input.value);
    const context = new AudioContext({ sampleRate: RATE, latencyHint: "interactive", ...(output.value && { sinkId: output.value }) });
    await context.audioWorklet.addModule("relay.js").catch(() => {
      stream.getTracks().forEach((one) => one.stop());
      context.close();
      throw new Error("The studio's server does not answer. Start it again.");
    });
    const relay = new AudioWorkletNode(context, "relay", { channelCount: 1, channelCountMode: "explicit", outputChannelCount: [1] });
    const socket = Object.assign(new WebSocket(socketUrl("live")), { binaryType: "arraybuffer" });
    const [track] = stream.getAudioTracks();
    const unanswered = [];
    let latency = null;
    const peak = (samples, meter) => { meter.value = Math.max(meter.value - 1, decibels(Math.max(...samples.map(Math.abs)))); };
    talk = {
      aim: () => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify({ ...target.read(), rate: RATE })),
      close: () => { socket.onclose = socket.onmessage = relay.port.onmessage = null; socket.close(); track.stop(); context.close(); },
    };
    track.onended = () => stop("The microphone is gone. Plug it in, and start again.");
    socket.onopen = talk.aim;
    socket.onclose = () => stop("The connection to the studio was lost. Start again.");
    socket.onmessage = ({ data }) => {
      if (data instanceof ArrayBuffer) {
        const samples = new Float32Array(data);
        peak(samples, said);
        return relay.port.postMessage({ number: unanswered.shift(), samples });
      }
      const answer = JSON.parse(data);
      if (answer.error) return latency === null ? stop(answer.error) : complain(new Error(answer.error));
      ({ latency } = answer);
      return fill(state, "Speak now.");
    };
    relay.port.onmessage = ({ data }) => {
      peak(data.samples, heard);
      if (latency === null) return;
      if (unanswered.length < MOST_UNANSWERED) {
        unanswered.push(data.number);
        socket.send(data.samples);
      }
      const devices = (track.getSettings().latency ?? 0) + context.baseLatency + (context.outputLatency ?? 0);
      if (data.number % 25 === 0) [delay.value, dropouts.value] = [`${Math.round(1000 * (latency + data.buffered + devices))} ms`, data.dropouts];
    };
    context.createMediaStreamSource(stream).connect(relay).connect(context.destination);
    toggle.textContent = "Stop";
    state.textContent = "Loading the voice…";
    if (signal.aborted) stop();
    await listDevices(); // their names come with the permission
  }

  let last = Promise.resolve();
  const inTurn = (work) => () => (last = last.catch(() => {}).then(work));
  const toggle = button("Start", inTurn(() => (talk ? stop() : start())), ".primary");
  const restart = inTurn(() => { if (!talk) return null; stop(); return start(); });
  signal.addEventListener("abort", () => stop());
  navigator.mediaDevices?.addEventListener("devicechange", listDevices, { signal });
  stop();
  fill(view, h("h1", {}, "Live"), all.some((voice) => voice.training) && h("p.warn", {}, "A voice is training, which may cause dropouts here."),
    h("section.card", {}, h("div.columns", { onchange: () => talk?.aim() }, target.fields),
      h("div.columns", { onchange: restart }, field("Microphone", input), field("Output", output)), h("div.row", {}, toggle, state)),
    h("section.card", {}, h("div.columns", {}, field("Your level", heard), field("The voice's level", said), field("Delay", delay), field("Dropouts", dropouts))));
  return listDevices();
}
