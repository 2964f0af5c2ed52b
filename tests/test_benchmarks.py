from collections import Counter

import numpy as np
import pytest

from benchmarks import librispeech, mixtures, steps
from benchmarks.__main__ import main
from tests.helpers import copy_demo, demo_audio
from tests.timbrel.conversion.sounds import hummed
from timbrel.conversion.timing.segments import Segment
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


def tables_of(monkeypatch, capsys, *words):
    """Run the benchmarks, and return each row's numbers by the table's title and the row's name."""
    monkeypatch.setattr("sys.argv", ["benchmarks", "--device=cpu", *map(str, words)])
    main()
    tables, title = {}, ""
    for line in capsys.readouterr().out.splitlines():
        if line.startswith("| "):
            name, *cells = line.strip("| ").split(" | ")
            tables[title, name] = cells
        elif line and not line.startswith("|"):
            title = line.partition(".")[0]
    return tables


def test_the_quality_stage_scores_each_condition(tmp_path, monkeypatch, capsys, whisper, ge2e):
    monkeypatch.setattr("benchmarks.quality._REAL_SECONDS", 12)
    monkeypatch.setattr("timbrel.cloning.tuning_steps", lambda seconds: 6)
    copy_demo(tmp_path / "data", ["john"], range(2, 9))
    copy_demo(tmp_path / "readers", ["cori"], [1])
    write_audio(tmp_path / "noises/hum.wav", hummed(90, 1))
    write_audio(tmp_path / "singing/note.wav", hummed(220, 1))
    words = [f"--{name}={tmp_path / name}" for name in ("data", "readers", "noises", "singing")]
    tables = tables_of(monkeypatch, capsys, "--stages=quality", "--seconds=5", f"--asr={whisper.name}", *words)
    for condition in ("5 s: Unseen readers", "5 s: Room, noise at 10 dB"):
        assert 20 < float(tables[condition, "Share by GE2E, %"][0]) < 110
        assert float(tables[condition, "Sources' WER by CTC, %"][0]) < 30
    assert float(tables["Frames that john sings within 50 cents, by pYIN", "An octave up"][0]) > 50


def test_the_peers_stage_ranks_the_target_above_the_source(tmp_path, monkeypatch, capsys, whisper, ge2e):
    monkeypatch.setattr("timbrel.cloning.tuning_steps", lambda seconds: 6)
    files = {"source": ("cori", 1), "reference": ("john", 2), "ideal": ("john", 1), "idle": ("cori", 1)}
    for name, clip in files.items():
        write_audio(tmp_path / "page" / "case" / f"{name}.wav", demo_audio(*clip))
    tables = tables_of(monkeypatch, capsys, "--stages=peers", f"--samples={tmp_path}", f"--asr={whisper.name}")
    ideal, own, idle = (float(tables["page", name][1]) for name in ("ideal", "Timbrel", "idle"))
    assert min(ideal, own) > idle and float(tables["page", "idle"][-1]) == 0


def test_the_mixtures_stage_counts_people_and_confusion_ignores_their_names(tmp_path, monkeypatch, capsys, diarizer):
    truth = [Segment(0, 6, "a"), Segment(6, 10, "b")]
    assert mixtures.confusion(truth, [Segment(0, 7, "y"), Segment(7, 10, "x")]) == (100, 1000)
    readers = copy_demo(tmp_path, ["cori", "john"], range(1, 9))
    tables = tables_of(monkeypatch, capsys, "--stages=mixtures", f"--readers={readers}", "--conversations=2")
    assert tables["Mixtures", "Conversations with the right number of people"] == ["2 of 2"]
    assert float(tables["Mixtures", "Single-speaker time given to the wrong one, %"][0]) < 5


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
