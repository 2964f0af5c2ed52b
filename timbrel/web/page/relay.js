// The audio thread's end of live conversion. Each block is played a fixed time after it was heard, or not at all.

const BLOCK = sampleRate / 50; // the voice's own step
const [FIRST_WAIT, LONGEST_WAIT] = [1.5 * BLOCK, 6 * BLOCK]; // for a block's conversion

registerProcessor("relay", class extends AudioWorkletProcessor {
  heard = new Float32Array(BLOCK);
  said = new Map(); // by block number
  position = 0;
  wait = FIRST_WAIT;
  playing = null;
  hasBegun = false;
  dropouts = 0;

  constructor() {
    super();
    this.port.onmessage = ({ data: { number, samples } }) => {
      const lateness = this.position - (number + 1) * BLOCK - this.wait;
      if (lateness <= 0) this.said.set(number, samples);
      // A machine that is only a little too slow gets more time, within a bound.
      else if (this.wait + lateness <= LONGEST_WAIT) this.wait = Math.min(this.wait + BLOCK / 2, LONGEST_WAIT);
      this.hasBegun = true;
    };
  }

  process([[input]], [[output]]) {
    for (let index = 0; index < output.length; index += 1, this.position += 1) {
      this.heard[this.position % BLOCK] = input?.[index] ?? 0;
      if ((this.position + 1) % BLOCK === 0) {
        const status = { buffered: (BLOCK + this.wait) / sampleRate, dropouts: this.dropouts };
        this.port.postMessage({ number: Math.floor(this.position / BLOCK), samples: this.heard.slice(), ...status });
      }
      const due = this.position - BLOCK - this.wait;
      const number = Math.floor(due / BLOCK);
      if (due >= 0 && !(number <= this.playing?.number)) {
        this.playing = { number, samples: this.said.get(number) };
        this.said.delete(number);
        if (this.hasBegun && !this.playing.samples) this.dropouts += 1;
      }
      output[index] = number === this.playing?.number ? this.playing.samples?.[due % BLOCK] ?? 0 : 0;
    }
    return true;
  }
});
