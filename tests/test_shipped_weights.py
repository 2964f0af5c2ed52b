"""The shipped bases make a voice that keeps the words of a talker whom it has not heard."""

import numpy as np

import timbrel
from dataset.recordings import DEMO_CORPUS
from tests.helpers import copy_demo, demo_audio, demo_path
from util.audio.core import Audio
from util.error_rates import word_errors

SENTENCES = range(31, 37)


def test_words_survive_in_the_targets_voice(whisper, ge2e, dump_dir, tmp_path):
    data = copy_demo(tmp_path / "john", ["john"], range(1, 13))
    brief = ["max_steps=40", "batch_size=4", "scheduler.warmup_steps=100", "perturbation.copies=0", "valid_previews=0"]
    run = timbrel.train("live", data=data, log_dir=tmp_path, overrides=[f"dump_dir={dump_dir}", "ngpu=0", *brief])
    converter = timbrel.Converter(run, device="cpu")
    clips = [Audio(*converter.convert(demo_path("ljspeech", number))) for number in SENTENCES]

    texts = dict(line.split("\t") for line in (DEMO_CORPUS / "transcripts.tsv").read_text("utf-8").splitlines())
    expected = " ".join(whisper.normalise(texts[f"demo_{number:03}"], "en") for number in SENTENCES)
    errors, words = word_errors(expected, " ".join(whisper.read([(clip, "en") for clip in clips])))
    assert errors / words < 0.35  # it measures about 0.2

    found, target, source = (
        np.mean([ge2e.embed(clip) for clip in some], axis=0)
        for some in (clips, *([demo_audio(name, number) for number in SENTENCES] for name in ("john", "ljspeech")))
    )
    assert found @ target > found @ source + 0.1
