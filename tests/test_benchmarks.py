import argparse

import pytest
import torch

from benchmarks import quality
from tests.helpers import ROOT, copy_demo, python, tone
from util.audio.writer import write_audio

pytestmark = pytest.mark.slow


def test_the_benchmarks_print_a_table_for_each_stage(small_corpus):
    """Of stages that need no download. Their timings are for people to read."""
    small = ["content.type=cepstral", "decoder_params.width=16", "num_workers=0", "--decoders", "fastspeech2"]
    stages = ["--stages", "loading", "large_corpus", "--items", "2000", "--device", "cpu"]
    result = python("-m", "benchmarks", *small, "--data", small_corpus, *stages, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    rows = [line.split(" | ")[0] for line in result.stdout.splitlines() if line.startswith("| ")]
    assert rows == ["| Decoder", "| fastspeech2", "| Items", "| 20", "| 2000"]


def test_the_quality_stage_scores_each_condition(train, small_corpus, tmp_path, capsys, whisper, ge2e):
    copy_demo(tmp_path / "readers", ["cori"], [1])
    write_audio(tmp_path / "noises/hum.wav", tone(90, 1))
    write_audio(tmp_path / "singing/note.wav", tone(220, 1))
    quality.add_arguments(parser := argparse.ArgumentParser())
    words = [f"--{name}={tmp_path / name}" for name in ("readers", "noises", "singing")]
    given = parser.parse_args([*words, f"--voice={train('source_filter')}", "--speaker=john", f"--asr={whisper.name}"])
    given.data = small_corpus / "john"
    quality.run(given, torch.device("cpu"))
    rows = {name[2:]: cells for name, *cells in (line.split(" | ") for line in capsys.readouterr().out.splitlines())}
    assert float(rows["Unseen readers"][0]) < 30 < float(rows["Room, noise at 10 dB"][1])  # the voice is untrained
    assert float(rows["Ground truth"][3]) > float(rows["Unseen readers"][3]) and float(rows["An octave up"][0]) > 50
