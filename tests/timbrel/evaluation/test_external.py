import csv
import shutil

import numpy as np
import pytest

import timbrel
from dataset.recordings import Recording
from tests.helpers import copy_demo, demo_audio, demo_path, metrics_in, write_lines
from tests.timbrel.evaluation.conftest import SPEAKER
from timbrel.cli import main
from timbrel.evaluation.external import find_outputs, output_names, read_output
from timbrel.evaluation.testset.pairs import read_pairs, sources_elsewhere
from timbrel.evaluation.testset.protocol import Pair
from util.audio.core import Audio
from util.audio.reader import read_audio
from util.audio.writer import write_audio
from util.errors import TimbrelError

NO_JUDGES = {"asr": "none", "speaker": "none", "naturalness": "none"}


def pairs_of(root, *conversions):
    def pair(number, name, target):
        return Pair(number, Recording(root / name, name, name.split("/")[0], None), target, "all", name, None, False)

    return [pair(number, *conversion.rsplit(" ", 1)) for number, conversion in enumerate(conversions, 1)]


def found(root, files, *conversions):
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"RIFF")
    outputs = find_outputs(root, pairs_of(root, *conversions), ["anna", "ben", "ben-2", "cleo", "p1"])
    return [outputs[number].relative_to(root).as_posix() for number in sorted(outputs)]


@pytest.mark.parametrize(
    ("files", "conversions"),
    [
        (["001.MP3", "0010.flac"], ["anna/001.wav ben", "anna/0010.wav ben"]),
        (["001_b.wav", "001.wav"], ["anna/001_b.wav ben", "anna/001.wav ben"]),
        (["take one.wav.flac", "vc_Two_ref_1.0_30.wav"], ["anna/take one.wav ben", "anna/two.wav ben"]),
        (["ben/001.wav", "Cleo/001.wav"], ["anna/001.wav ben", "anna/001.wav cleo"]),
        (["anna/001.wav", "cleo/001.wav"], ["anna/001.wav ben", "cleo/001.wav ben"]),
        (["001_to_ben.ogg", "001-to-anna.ogg"], ["anna/001.wav ben", "ben/001.wav anna"]),
        (["x/anna_001_to_ben.m4a", "ben_001_to_anna.wav"], ["anna/001.wav ben", "ben/001.wav anna"]),
        (["vc_ben_1_anna_2_1.0.wav", "vc_anna_2_ben_1_1.0.wav"], ["ben/ben_1.wav anna", "anna/anna_2.wav ben"]),
        (["p1_001_ben 2.wav", "p1_001_ben.wav"], ["p1/p1_001.wav ben-2", "p1/p1_001.wav ben"]),
    ],
)
def test_files_are_found_as_tools_name_them(tmp_path, files, conversions):
    assert found(tmp_path, [*files, "unrelated.wav"], *conversions) == files


@pytest.mark.parametrize(
    ("files", "conversions", "message"),
    [
        (["001.wav"], ["anna/001.wav ben", "anna/001.wav cleo"], "could be anna/001.wav as ben, or"),
        (["anna/001.wav", "ben/001.wav"], ["anna/001.wav ben", "ben/001.wav anna"], "as in anna_001_to_ben.wav"),
        (["001.wav", "001.flac"], ["anna/001.wav ben"], "Both"),
        (["001.wav"], ["anna/001.wav ben", "anna/002.wav ben"], "lacks 1 of the 2.*anna_002_to_ben.wav"),
        (["cleo/001.wav", "cleo/002.wav"], ["anna/001.wav ben", "anna/002.wav cleo"], "lacks 1"),
        (["anna_001_to_dora.wav", "cleo_001_to_ben.wav", "cleo/001.wav"], ["anna/001.wav ben"], "lacks 1"),
    ],
)
def test_a_file_is_never_guessed_and_none_may_be_missing(tmp_path, files, conversions, message):
    with pytest.raises(TimbrelError, match=message):
        found(tmp_path, files, *conversions)


def test_sources_of_one_name_get_different_outputs(tmp_path):
    conversions = [f"anna/day{day}/001.wav ben" for day in range(3)]
    files = [f"{name}.wav" for name in output_names(pairs_of(tmp_path, *conversions)).values()]
    for deleted in range(3):  # rows of the list
        assert found(tmp_path, files, *conversions[deleted:]) == files[deleted:] and len(set(files)) == 3


@pytest.mark.parametrize(("change", "is_aligned"), [(-0.04, True), (0.06, True), (0.5, False)])
def test_a_few_frames_more_or_less_at_the_end_keep_the_f0_metrics(tmp_path, change, is_aligned):
    source = demo_audio("john", 1)
    pair = Pair(1, Recording(demo_path("john", 1), "1", "john", None), "ben", "all", "1", None, False)
    write_audio(
        tmp_path / "out.flac", Audio(np.resize(source.at_rate(22050), round((source.seconds + change) * 22050)), 22050)
    )
    assert read_output(tmp_path / "out.flac", pair).seconds == pytest.approx(
        source.seconds + change * (not is_aligned), abs=1e-3
    )


def test_a_path_is_that_file_even_if_the_data_has_one_of_its_name(tmp_path):
    own, other = (tmp_path / name / "anna" / "1.opus" for name in ("data", "elsewhere"))
    for path, number in ((own, 1), (other, 2)):
        path.parent.mkdir(parents=True)
        shutil.copy(demo_path("john", number), path)
    data, pairs = (
        [Recording(own, "anna/1.opus", "anna", None)],
        write_lines(tmp_path / "p", "elsewhere/anna/1.opus,ben", "anna/1,ben"),
    )
    conversions = read_pairs(pairs, [*data, *sources_elsewhere(pairs, data)], ["ben"])
    assert [(source.path, source.speaker) for source, _ in conversions] == [(other, "anna"), (own, "anna")]


@pytest.mark.slow
def test_folders_are_scored_without_a_voice_and_a_copy_of_the_source_does_not_win(tmp_path, ge2e):
    data, numbers = copy_demo(tmp_path / "data", ["ljspeech"], range(1, 13)), range(1, 7)
    copy_demo(tmp_path / "elsewhere", ["john"], numbers)
    for number in numbers:  # one tool changes nothing, and one is the target herself
        write_audio(tmp_path / "lazy" / f"demo_00{number}.mp3", demo_audio("john", number))
        write_audio(tmp_path / "ideal" / f"vc_DEMO_00{number}_x.flac", demo_audio("ljspeech", number))
    pairs = write_lines(
        tmp_path / "pairs.csv", *(f"elsewhere/john/demo_00{number}.opus;ljspeech" for number in numbers)
    )
    systems, judges = {name: tmp_path / name for name in ("lazy", "ideal")}, {**NO_JUDGES, "speaker": "ge2e"}
    metrics = timbrel.score(systems, tmp_path / "out", pairs=pairs, data=data, judges=judges)

    group = metrics["groups"]["all"]
    assert metrics == metrics_in(tmp_path / "out") and list(group["figures"]) == ["ideal", "lazy", "source", "target"]
    assert group["ranks"] == {"ideal": 1} and not any("lazy" in names for names in group["leaders"].values())
    assert group["figures"]["lazy"]["f0_correlation"]["mean"] > 0.95
    assert '"systems": ["lazy", "ideal"]' in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert f"ge2e ({metrics['judges']['speaker']['revision']})" in (tmp_path / "out" / "summary.tex").read_text("utf-8")

    write_audio(
        tmp_path / "lazy" / "demo_001.mp3",
        Audio(np.zeros_like(demo_audio("john", 1).samples), demo_audio("john", 1).rate),
    )
    again = timbrel.score(systems, tmp_path / "out", pairs=pairs, data=data, judges=judges, overwrite=True)
    silenced = again["groups"]["all"]["figures"]["lazy"]["f0_correlation"]
    assert silenced["count"] == 6 and silenced["mean"] < 5 / 6


@pytest.mark.slow
def test_the_written_pairs_serve_another_tool_whose_folder_joins_a_comparison(report, tmp_path, capsys):
    words, listing = ["evaluate", str(report.run), *map(str, report.words)], tmp_path / "pairs.csv"
    assert main([*words, "--write-pairs", str(listing)]) == 0
    assert main([*words, "--write-pairs", str(listing)]) == 2 and "--overwrite" in capsys.readouterr().err
    with listing.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["target"] for row in rows] == [f"'{SPEAKER}", "john", "john"] and "john" in rows[1]["reference"]
    for number, row in enumerate(rows, 1):
        write_audio(tmp_path / "tool" / row["output"], read_audio(report.folder / "audio" / "knn" / f"00{number}.wav"))

    folder = shutil.copytree(report.folder, tmp_path / "out")
    words = [
        "compare",
        report.run,
        "--system",
        f"tool={tmp_path / 'tool'}",
        "-o",
        folder,
        "--pairs",
        listing,
        *report.words[2:],
    ]
    assert main(list(map(str, words))) == 0
    assert [line for line in capsys.readouterr().out.splitlines() if "Scoring" in line] == ["Scoring tool."]
    figures = metrics_in(folder)["groups"]["seen"]["figures"]
    assert figures["tool"]["mcd"]["mean"] == pytest.approx(figures["knn"]["mcd"]["mean"], abs=0.01)


@pytest.mark.parametrize(
    ("system", "message"),
    [
        ("rvc", "--system rvc=rvc_output"),
        ("rvc={tmp}/nowhere", "not a folder with audio"),
        ("source={tmp}/tool", "is taken"),
        ("rvc={tmp}/tool", "lacks 1 of the 1"),
    ],
)
def test_a_mistake_is_one_message(small_corpus, tmp_path, capsys, system, message):
    write_audio(tmp_path / "tool" / "other.wav", demo_audio("john", 1))
    pairs = write_lines(tmp_path / "pairs", "john/demo_001,ljspeech")
    words = ["--pairs", pairs, "--data", small_corpus, "-o", tmp_path / "out", "--system", system.format(tmp=tmp_path)]
    assert main(["score", *map(str, words)]) == 2 and message in capsys.readouterr().err
