// One live stream, from a microphone through the server to an output.

import { socketUrl } from "../api.js";

export const canChooseOutput = "setSinkId" in AudioContext.prototype || "setSinkId" in HTMLMediaElement.prototype;
// Reading `outputLatency` while a stream starts can deadlock Firefox's tab with its audio thread.
const isFirefox = navigator.userAgent.includes("Firefox");

// Resolves to {aim, close}. `tell` gets news: {latency}, {error}, {isClosed}, {levels, droppedShare} or {delay, dropouts}.
export async function talk(stream, sinkId, target, tell) {
  const choices = { latencyHint: 0, ...(sinkId && "setSinkId" in AudioContext.prototype && { sinkId }) };
  let context = new AudioContext(choices);
  if (context.sampleRate % 50) {
    context.close();
    context = new AudioContext({ ...choices, sampleRate: 48000 });
  }
  const [pump, player, [track]] = [new Worker("live/pump.js"), new Audio(), stream.getAudioTracks()];
  const close = () => {
    pump.onmessage = pump.onerror = context.onerror = null;
    pump.terminate();
    player.pause();
    context.close();
  };
  try {
    await context.audioWorklet.addModule("live/relay.js").catch(() => { throw new Error("The studio's server does not answer. Start it again."); });
    const relay = new AudioWorkletNode(context, "relay", { channelCount: 1, channelCountMode: "explicit", outputChannelCount: [1] });
    let { destination } = context;
    if (sinkId && !choices.sinkId) { // Firefox chooses an output only for a player
      destination = context.createMediaStreamDestination();
      player.srcObject = destination.stream;
      await player.setSinkId(sinkId);
      player.play().catch(() => {}); // it has been closed meanwhile
    }
    context.createMediaStreamSource(stream).connect(relay).connect(destination);
    const { port1, port2 } = new MessageChannel();
    const worded = (wanted) => ({ ...wanted, rate: context.sampleRate, whole_steps: true });
    let latency = 0;
    relay.port.postMessage(port1, [port1]);
    pump.postMessage({ address: socketUrl("live"), relay: port2, target: worded(target) }, [port2]);
    pump.onerror = () => tell({ isClosed: true });
    pump.onmessage = ({ data }) => {
      latency = data.latency ?? latency;
      tell(data);
    };
    relay.port.onmessage = ({ data: { buffered, dropouts } }) => {
      const devices = isFirefox ? null : (track.getSettings().latency ?? 0) + context.baseLatency + (context.outputLatency ?? 0);
      if (buffered && pump.onmessage) tell({ delay: { stream: latency + buffered, devices }, dropouts });
    };
    context.onerror = () => tell({ isOutputGone: true });
    return { aim: (wanted) => pump.postMessage({ target: worded(wanted) }), close };
  } catch (error) {
    close();
    throw error;
  }
}
