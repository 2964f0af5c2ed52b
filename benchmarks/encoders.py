"""The trainable content encoder against the default one, from samples to frames."""

import time

from benchmarks.harness.job import Job
from benchmarks.harness.table import heading, row
from model.content import ContentSettings
from model.content.recognizer import RecognizerContentSettings
from util.audio.reader import read_audio

_ROUNDS = 3


def run(job: Job) -> None:
    audios = list(map(read_audio, job.some_files()))
    ways: dict[str, ContentSettings] = {
        "The default": job.settings("flow").content,
        "The default in float32": job.settings("flow", "content.float32=true").content,
        "recognizer": RecognizerContentSettings(name=str(job.barely_trained("recognizer"))),
    }
    heading(f"Encoding {len(audios)} files.", "Encoder", "Milliseconds a second of audio", "Speed-up")
    default = None
    for name, settings in ways.items():
        encoder, rounds = settings.build(job.device), []
        for _ in range(_ROUNDS):
            began = time.perf_counter()
            for audio in audios:
                encoder(audio)
            rounds.append(time.perf_counter() - began)
        default = default or min(rounds)
        row(name, 1000 * min(rounds) / sum(audio.seconds for audio in audios), default / min(rounds))
