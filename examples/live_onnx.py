"""Run a live voice with onnxruntime and NumPy alone, from and to raw mono 16-bit PCM. The input is at 16 kHz.

timbrel export exp/live/anna --onnx -o anna.onnx
ffmpeg -i talk.wav -f s16le -ac 1 -ar 16000 - | python live_onnx.py anna.onnx | ffplay -f s16le -ar 48000 -
"""

import sys

import numpy as np
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
inputs = {one.name: one for one in session.get_inputs()}
types = {"tensor(float)": np.float32, "tensor(double)": np.float64}
state = {name: np.zeros(one.shape, types[one.type]) for name, one in inputs.items() if name.startswith("state_")}
target = {"speaker": np.array([0]), "pitch": np.array([0, 1], np.float32)}  # no semitones, and into the target's range
random = np.random.default_rng(0)

while len(data := sys.stdin.buffer.read(640)) == 640:  # 20 ms
    audio = np.frombuffer(data, "<i2") / np.float32(32768)
    noise = random.standard_normal(inputs["noise"].shape, np.float32)
    converted, *following = session.run(None, {"audio": audio, "noise": noise, **target, **state})
    state = dict(zip(state, following, strict=True))
    sys.stdout.buffer.write(np.rint(converted * 32768).astype("<i2").tobytes())
    sys.stdout.buffer.flush()
