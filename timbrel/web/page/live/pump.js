// A worker that carries blocks between the audio thread and the server, so that a busy page delays none.

const MOST_UNANSWERED = 4; // blocks. Any more are dropped, so that a slow machine keeps playing.
const [BLOCKS_A_REPORT, BLOCKS_WATCHED] = [3, 150];

const peak = (samples) => samples.reduce((most, sample) => Math.max(most, Math.abs(sample)), 0);
const [unanswered, wasDropped] = [[], []];
let [socket, target, hasVoice, blocks, heard, said] = [null, null, false, 0, 0, 0];

function connect(address, relay) {
  socket = Object.assign(new WebSocket(address), { binaryType: "arraybuffer" });
  socket.onopen = () => socket.send(target);
  socket.onclose = () => postMessage({ isClosed: true });
  socket.onmessage = ({ data }) => {
    if (data instanceof ArrayBuffer) {
      const samples = new Float32Array(data);
      relay.postMessage({ heardAt: unanswered.shift(), samples });
      said = Math.max(said, peak(samples));
    } else {
      const answer = JSON.parse(data);
      hasVoice ||= !answer.error;
      postMessage(answer);
    }
  };
  relay.onmessage = ({ data: { heardAt, samples } }) => {
    if (hasVoice) wasDropped[blocks % BLOCKS_WATCHED] = unanswered.length >= MOST_UNANSWERED;
    if (hasVoice && unanswered.length < MOST_UNANSWERED) {
      unanswered.push(heardAt);
      socket.send(samples);
    }
    heard = Math.max(heard, peak(samples));
    if (++blocks % BLOCKS_A_REPORT) return;
    postMessage({ levels: [heard, said], droppedShare: wasDropped.filter(Boolean).length / BLOCKS_WATCHED });
    heard = said = 0;
  };
}

onmessage = ({ data }) => {
  target = JSON.stringify(data.target);
  if (data.address) connect(data.address, data.relay);
  else if (socket.readyState === WebSocket.OPEN) socket.send(target);
};
