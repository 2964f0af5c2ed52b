import argparse
from collections import Counter

import numpy as np
import pytest
import torch

from benchmarks import librispeech, quality, steps
from benchmarks.__main__ import main
from tests.helpers import copy_demo, tone
from util.audio.writer import write_audio
from util.errors import TimbrelError

pytestmark = pytest.mark.slow


def test_the_steps_stage_times_each_precision(monkeypatch, capsys):
    small = ["decoder_params={width: 16, encoder: {layers: 1}, decoder: {layers: 1}, postnet: {layers: 0}}"]
    monkeypatch.setitem(steps._FRAMES, "fastspeech2", 20)
    monkeypatch.setattr("sys.argv", ["benchmarks", *small, "--decoders", "fastspeech2", "--device", "cpu"])
    main()
    _, *rows = (line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("| "))
    assert [row[:3] for row in rows] == [["| fastspeech2", "8 x 20", f"fp16_run={on}"] for on in ("false", "true")]
    assert all(float(row[3]) > 0 for row in rows)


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


def test_the_eer_is_a_half_for_conversions_like_genuine_speech_whatever_each_targets_own_level():
    genuine, targets = np.r_[np.linspace(0.5, 0.6, 50), np.linspace(0.8, 0.9, 50)], ["a"] * 50 + ["b"] * 50
    assert librispeech.rates_by_target(genuine, genuine, targets) == pytest.approx([0.5, 0.5])
    assert librispeech.rates_by_target(genuine - 0.15, genuine, targets) == pytest.approx([0, 0])


def test_the_librispeech_protocol_keeps_sources_out_of_references_and_refuses_a_voice_that_heard_them(
    finished_runs, tmp_path
):
    data = copy_demo(tmp_path / "data", ["cori", "john", "ljspeech"], range(1, 7))
    protocol = librispeech.Protocol.draw(data, None, 2, None, 10)
    assert Counter(trial.target for trial in protocol.trials) == {"cori": 4, "john": 4, "ljspeech": 4}
    sources = {trial.source for trial in protocol.trials}
    for trial in protocol.trials:
        assert trial.source.speaker != trial.target == trial.enrolment.speaker == trial.genuine.speaker
        assert trial.enrolment != trial.genuine and not sources & {trial.genuine, *protocol.references[trial.target]}
    with pytest.raises(TimbrelError, match="was trained on john"):
        librispeech.main(
            [str(data), str(finished_runs["fastspeech2"]), "-o", str(tmp_path / "out"), "--utterances", "2"]
        )
