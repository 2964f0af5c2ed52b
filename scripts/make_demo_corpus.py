"""Synthesise dataset/demo/transcripts.tsv with three Piper voices, to make the demo corpus.

Piper is needed here only, so run this in an environment of its own:

    pip install piper-tts soundfile soxr huggingface_hub
    python scripts/make_demo_corpus.py

Piper samples noise, so every run gives slightly different audio.
"""

import csv
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice

CORPUS = Path(__file__).resolve().parents[1] / "dataset" / "demo"
VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium",
    "john": "en/en_US/john/medium/en_US-john-medium",
    "cori": "en/en_GB/cori/high/en_GB-cori-high",
}
SAMPLE_RATE = 24000
# libsndfile maps 0..1 onto 256..6 kbit/s; this is about 28 kbit/s, which keeps the corpus under 4 MB.
COMPRESSION_LEVEL = 0.912
PEAK = 0.7  # leaves room for the overshoot of resampling and lossy coding
MARGIN_SECONDS = 0.1


def load_voice(stem: str) -> PiperVoice:
    network, config = (hf_hub_download("rhasspy/piper-voices", stem + end) for end in (".onnx", ".onnx.json"))
    return PiperVoice.load(network, config)


def speak(voice: PiperVoice, text: str) -> np.ndarray:
    """Samples (N,) at SAMPLE_RATE, with a short silence at either end."""
    wave = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text)])
    wave = soxr.resample(wave, voice.config.sample_rate, SAMPLE_RATE)
    return np.pad(wave * PEAK / np.abs(wave).max(), round(MARGIN_SECONDS * SAMPLE_RATE))


def main() -> None:
    with (CORPUS / "transcripts.tsv").open(encoding="utf-8", newline="") as file:
        sentences = list(csv.DictReader(file, delimiter="\t"))
    for name, stem in VOICES.items():
        voice = load_voice(stem)
        (CORPUS / name).mkdir(exist_ok=True)
        samples = 0
        for sentence in sentences:
            wave = speak(voice, sentence["text"])
            path = CORPUS / name / f"{sentence['id']}.opus"
            soundfile.write(path, wave, SAMPLE_RATE, "OPUS", format="OGG", compression_level=COMPRESSION_LEVEL)
            samples += len(wave)
        print(f"{name}: {len(sentences)} sentences, {samples / SAMPLE_RATE / 60:.1f} minutes")


if __name__ == "__main__":
    main()
