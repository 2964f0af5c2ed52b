import csv
import shutil

import numpy as np
import pytest

from tests.helpers import load, metrics_in, names_in, python, write_lines
from tests.timbrel.evaluation.conftest import MARKUP, SPEAKER
from timbrel import Converter
from timbrel.cli import main
from util.audio.reader import read_audio

pytestmark = pytest.mark.slow


def rows_in(folder):
    with (folder / "utterances.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def means(report, key, group="seen"):
    figures = metrics_in(report.folder)["groups"][group]["figures"]
    return {name: figures[name][key] and figures[name][key]["mean"] for name in figures}


def test_there_is_a_row_for_the_voice_and_each_reference_with_the_groups_apart(report):
    metrics = metrics_in(report.folder)
    assert (metrics["format"], metrics["format_version"]) == ("timbrel-metrics", 1)
    assert {name: group["conversions"] for name, group in metrics["groups"].items()} == {"seen": 2, "unseen": 1}
    figures = metrics["groups"]["seen"]["figures"]
    assert list(figures) == [report.name, "source", "target", "vocoder", "knn"]
    for estimate in filter(None, figures["knn"].values()):
        assert estimate["count"] < 2 or estimate["low"] - 1e-9 <= estimate["mean"] <= estimate["high"] + 1e-9
    facts, checkpoint = metrics["systems"][report.name], load(report.run / "ckpt" / "best.pth")
    assert (facts["parameters"], facts["steps"]) == (sum(map(np.size, map(np.asarray, checkpoint["ema"].values()))), 4)
    assert means(report, "rtf")[report.name] > 0 and means(report, "rtf")["source"] is None
    assert "From unseen speakers" in report.output and "report.html" in report.output


def test_what_is_scored_is_what_convert_gives(report, tmp_path):
    Converter(report.run).convert(report.folder / "audio/source/001.wav", tmp_path / "own.wav", speaker=SPEAKER)
    scored = read_audio(report.folder / "audio" / report.name / "001.wav")
    np.testing.assert_allclose(scored.samples, read_audio(tmp_path / "own.wav").samples, atol=1e-3)


def test_the_reference_rows_give_their_known_pitch_and_distortion(report):
    assert (means(report, "f0_correlation")["source"], means(report, "voicing_error")["source"]) == pytest.approx(
        (1, 0)
    )
    error, distortion = means(report, "pitch_error"), means(report, "mcd")
    assert error["vocoder"] < 60 and error["source"] > 600  # a man and a woman
    assert distortion["vocoder"] < distortion["knn"] and distortion["vocoder"] < distortion["source"] / 2
    assert distortion["target"] is None and means(report, "mcd", "unseen")["source"] is None  # other words
    assert means(report, "naturalness")[report.name] < means(report, "naturalness")["target"] - 0.5


def test_real_speech_is_identified_and_the_source_is_not_the_target(report, ge2e):
    identified, rate = means(report, "identification"), means(report, "eer")
    assert (identified["source"], identified["target"], rate["target"]) == (0, 1, 0) and rate["source"] >= 0.5
    similarity, leakage = means(report, "similarity"), means(report, "leakage")
    assert similarity["target"] > 0.8 > leakage["target"] and leakage["source"] > 0.8 > similarity["source"]
    assert similarity["knn"] > similarity["source"]


def test_an_untrained_voice_loses_the_words_and_is_blamed_for_it(report, whisper):
    assert means(report, "wer")["source"] < 0.3 and means(report, "wer")[report.name] > 0.8
    diagnosis = metrics_in(report.folder)["groups"]["seen"]["diagnoses"][report.name]
    assert "points of WER" in diagnosis and "encoder and decoder" in diagnosis


def test_the_csv_adds_up_to_the_means_and_starts_no_formula(report):
    rows = rows_in(report.folder)
    assert len(rows) == 15 and all((report.folder / row["audio"]).is_file() for row in rows)
    own = [float(row["mcd"]) for row in rows if row["system"] == f"'{report.name}" and row["group"] == "seen"]
    assert np.mean(own) == pytest.approx(means(report, "mcd")[report.name], rel=1e-4)
    assert rows[0]["target"] == f"'{SPEAKER}" and rows[2]["transcript"] == f"'{MARKUP}"
    assert not any(cell.startswith(("=", "@", "+")) for row in rows for cell in row.values())


def test_a_report_is_replaced_only_when_asked_and_then_redoes_only_what_is_gone(report, tmp_path, capsys):
    folder = shutil.copytree(report.folder, tmp_path / "copy")
    command = ["evaluate", str(report.run), "-o", str(folder), *map(str, report.words)]
    assert main(command) == 2 and "--overwrite" in capsys.readouterr().err
    (folder / "audio" / "knn" / "002.wav").unlink()
    (folder / "votes.csv").write_text("mine")

    # The script has no main guard, so the process that converts with knn must not run it again.
    call = f"timbrel.evaluate({str(report.run)!r}, 'copy', pairs={str(report.words[1])!r}, overwrite=True"
    lines = ["import timbrel", "print('began')", f"print({call}, judges={{'asr': 'openai/whisper-tiny'}})['failures'])"]
    done = python(write_lines(tmp_path / "script.py", *lines), cwd=tmp_path)
    assert done.stdout.count("began") == 1 and done.stdout.endswith("{}\n"), done.stderr
    assert [line for line in done.stdout.splitlines() if "Scoring" in line] == ["Scoring knn."]
    before, after = (metrics_in(one)["groups"] for one in (report.folder, folder))
    for group in (*before.values(), *after.values()):
        del group["figures"]["knn"]["rtf"]
    assert before == after and "votes.csv" in names_in(folder)


def test_without_transcripts_the_sources_hypothesis_counts_and_a_missing_model_is_marked(
    train, small_corpus, whisper, tmp_path
):
    data = shutil.copytree(small_corpus / "john", tmp_path / "john")
    run, folder = train("vits", "max_steps=1", data=data), tmp_path / "report"
    words = ["--count", "1", "--asr", "openai/whisper-tiny", "--speaker-model", str(tmp_path / "john")]
    assert main(["evaluate", str(run), "-o", str(folder), "--sources", str(data.parent / "other.opus"), *words]) == 2
    shutil.copy(small_corpus / "ljspeech" / "demo_002.opus", tmp_path / "other.opus")
    assert main(["evaluate", str(run), "-o", str(folder), "--sources", str(data.parent / "other.opus"), *words]) == 0

    metrics, rows = metrics_in(folder), {row["system"]: row for row in rows_in(folder)}
    group = metrics["groups"]["unseen"]
    assert group["without_transcript"] == 1 and rows["knn"]["expected"] == rows["source"]["reading"] != ""
    assert rows["vocoder"]["expected"] == rows["target"]["reading"] != rows["source"]["reading"]
    assert all(figures["similarity"] is None for figures in group["figures"].values())
    assert str(tmp_path / "john") in metrics["judges"]["speaker"]["missing"]
    assert (folder / "report.html").read_text(encoding="utf-8").count(">missing</td>") == 4 * 5


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "{tmp}"], "holds audio, which is not from a report"),
        (["-o", "{tmp}/audio"], "Cannot write"),
        (["-o", "{data}/report"], "would pass for a speaker"),
        (["-o", "{tmp}/new", "--sampling", "steps=2"], "no sampling settings"),
        (["-o", "{tmp}/new", "--data", "{tmp}/nowhere"], "does not exist"),
        (["-o", "{tmp}/new", "--test-list", "{tmp}/nowhere"], "Cannot read"),
    ],
)
def test_a_mistake_is_one_message_and_harms_nothing(report, tmp_path, capsys, words, message):
    (tmp_path / "audio").write_text("mine")
    assert main(["evaluate", str(report.run), *(word.format(tmp=tmp_path, data=report.data) for word in words)]) == 2
    assert message in capsys.readouterr().err and (tmp_path / "audio").read_text() == "mine"
