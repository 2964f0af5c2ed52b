// The audio thread's end of live conversion. It cuts the microphone into blocks, and plays their conversions from a
// jitter buffer that grows after a dropout and shrinks again in silence.

const MS = sampleRate / 1000;
const BLOCK = sampleRate / 50; // the voice's own step
const [LEAST_MARGIN, MOST_MARGIN, MOST_BUFFERED, FADE] = [3 * MS, 48 * MS, 150 * MS, 1.5 * MS];
const [SILENT, WATCHED_SECONDS] = [1e-4, 4];

registerProcessor("relay", class extends AudioWorkletProcessor {
  heard = new Float32Array(BLOCK);
  ring = new Float32Array(2 ** 17);
  position = 0; // in samples, as are the next four
  read = 0;
  written = 0;
  margin = LEAST_MARGIN; // that playing waits for after the buffer has run empty
  excess = 0; // that may be skipped
  playsFrom = Infinity;
  lowest = [Infinity]; // the buffer's lowest fill in each of the last seconds
  gain = 0;
  last = 0;
  delay = null;
  dropouts = 0;

  constructor() {
    super();
    this.port.onmessage = ({ data: pump }) => {
      this.pump = pump;
      pump.onmessage = ({ data }) => this.append(data);
    };
  }

  append({ heardAt, samples }) {
    if (this.playsFrom === Infinity) this.playsFrom = this.position + this.margin;
    if (this.written - this.read > MOST_BUFFERED) [this.read, this.gain] = [this.written - BLOCK, 0];
    this.delay = Math.max(this.position, this.playsFrom) + this.written - this.read - heardAt;
    for (const sample of samples) this.ring[this.written++ % this.ring.length] = sample;
  }

  next() {
    if (this.read === this.written && this.position >= this.playsFrom) {
      [this.playsFrom, this.gain, this.excess, this.lowest] = [Infinity, 0, 0, [0]];
      this.margin = Math.min(2 * this.margin, MOST_MARGIN);
      if (Math.abs(this.last) > SILENT) this.dropouts += 1;
    }
    if (this.position < this.playsFrom) return (this.last *= 1 - 3 / FADE);
    const peek = () => this.ring[this.read % this.ring.length];
    for (; this.excess > 0 && this.read + 1 < this.written && Math.abs(peek()) < SILENT; this.read += 1) this.excess -= 1;
    this.gain = Math.min(1, this.gain + 1 / FADE);
    this.last = this.gain * peek();
    this.read += 1;
    return this.last;
  }

  eachSecond() {
    this.port.postMessage({ buffered: this.delay && this.delay / sampleRate, dropouts: this.dropouts });
    if (this.lowest[0] > 0) this.margin = Math.max(this.margin / 2, LEAST_MARGIN);
    const spare = Math.min(...this.lowest) - LEAST_MARGIN;
    const shrinks = this.lowest.length === WATCHED_SECONDS && spare > MS && !this.excess && this.playsFrom < Infinity;
    if (shrinks) this.excess = Math.floor(spare);
    this.lowest = [Infinity, ...(shrinks ? [] : this.lowest.slice(0, WATCHED_SECONDS - 1))];
  }

  process([[input]], [[output]]) {
    for (let index = 0; index < output.length; index += 1) {
      this.heard[this.position % BLOCK] = input?.[index] ?? 0;
      output[index] = this.next();
      this.position += 1;
      if (this.position % BLOCK === 0) this.pump?.postMessage({ heardAt: this.position - BLOCK, samples: this.heard });
      if (this.position % sampleRate === 0) this.eachSecond();
    }
    this.lowest[0] = Math.min(this.lowest[0], this.written - this.read - this.excess);
    return true;
  }
});
