"""Speech, singing, music and machines for the tests of conversion."""

import numpy as np
import torch

from tests.helpers import demo_audio, tone
from util.audio.core import Audio
from util.audio.formants import SpectralEnvelope

RATE = 22050


def said(speaker, number=1, rate=RATE):
    return demo_audio(speaker, number).at_level(0.05).at_rate(rate)


def whispered(speech):
    import librosa

    log_magnitude = torch.tensor(np.abs(librosa.stft(speech, n_fft=512)).T + 1e-5).log()
    envelope = SpectralEnvelope(log_magnitude, 30, rounds=10).stretched().exp().numpy().T
    whisper = np.diff(librosa.istft(envelope * librosa.stft(hiss(len(speech), 1), n_fft=512)))
    return 0.05 * whisper / whisper.std()


def music(seconds, rate=RATE):
    """Plucked chords."""
    chords = [(57, 60, 64, 45), (53, 57, 60, 41), (55, 59, 62, 43), (52, 55, 60, 48)]
    fade = np.exp(-np.arange(rate) / rate)
    bars = [sum(tone(440 * 2 ** ((note - 69) / 12), 1, rate).samples for note in chord) * fade for chord in chords]
    return np.resize(0.4 * np.concatenate(bars), round(seconds * rate)).astype(np.float32)


def hiss(samples, level):
    return np.random.default_rng(0).normal(0, level, samples).astype(np.float32)


def whine(seconds):
    return 0.5 * tone(180, seconds, RATE).samples + hiss(seconds * RATE, 1e-3)


def hummed(hz, seconds, rate=16000):
    """A buzz with a slight waver, without which it would be a machine's whine."""
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * hz * (time + 1.5e-4 * np.sin(2 * np.pi * 5 * time))
    return Audio(sum(0.1 / k * np.sin(k * phase) for k in range(1, 9) if k * hz < rate / 2).astype(np.float32), rate)


def sung(notes, seconds, cents=6.0):
    """The vowel "ah" on each of `notes` in Hz, with a waver of `cents` that is too slight to be heard as vibrato."""
    hz = np.repeat(notes, round(seconds * RATE)).astype(float)
    hz *= 2 ** (cents / 1200 * np.sin(2 * np.pi * 5 * np.arange(len(hz)) / RATE))
    phase, wave = 2 * np.pi * np.cumsum(hz) / RATE, 0
    for number in range(1, int(5000 / hz.max())):
        formants = sum(1 / (1 + ((number * hz - centre) / 110) ** 2) for centre in (750, 1200, 2700))
        wave = wave + (0.1 + formants) / number * np.sin(number * phase)
    return (0.05 * wave / wave.std()).astype(np.float32)


def likeness(first, second):
    """Near 1 where one sound has passed into the other, and near 0 where it has been converted."""
    return abs(np.corrcoef(first, second)[0, 1])
