"""Folders, globs, formats and tags."""

import shutil
from pathlib import Path

import av
import pytest

from tests.timbrel.conversion.sounds import hummed
from timbrel import Converter, TimbrelError
from timbrel.cli import main
from util.audio.core import Audio
from util.audio.reader import read_audio
from util.audio.writer import OUTPUT_FORMATS, write_audio, write_blocks
from util.files import atomic_write


@pytest.fixture
def convert(finished_runs, tmp_path, monkeypatch):
    """In a folder with some takes."""
    monkeypatch.chdir(tmp_path)
    for name in "a.wav", "day [2]/a.flac", "day [2]/b.v2.mp3":
        write_audio(tmp_path / "takes" / name, hummed(150, 0.4))
    Path("takes/notes.txt").write_text("no audio")
    converter = Converter(finished_runs["fastspeech2"], device="cpu")
    return lambda *given, **options: converter.convert(*given, speaker="john", **options)


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("takes", ["a.ogg", "day [2]/a.ogg", "day [2]/b.v2.ogg"]),
        ("takes/**/a.*", ["a.ogg", "day [2]/a.ogg"]),
        ("takes/day [2]/*.flac", ["a.ogg"]),
        ("t*/day [2]/a.*", ["takes/day [2]/a.ogg"]),
        ("takes/*/[ab].*", ["day [2]/a.ogg", "day [2]/b.v2.ogg"]),
        ("takes/*", ["a.ogg"]),
        ("takes/day [2]", ["a.ogg", "b.v2.ogg"]),
        (["takes/a.wav", "takes/a.wav", "takes/day [2]/b.v2.mp3"], ["a.ogg", "b.v2.ogg"]),
    ],
)
def test_folders_and_globs_keep_their_structure(convert, source, expected):
    convert(source, "out", format="ogg")
    assert files_in("out") == expected


def test_a_bad_file_is_named_and_the_rest_are_done(convert):
    Path("takes/bad.wav").write_text("no audio")
    write_audio(Path("takes/blocked/c.wav"), hummed(150, 0.4))
    Path("out").mkdir(), Path("out/blocked").touch()
    with pytest.raises(TimbrelError, match="2 of 5 sources"):
        convert("takes", "out")
    assert files_in("out") == ["a.wav", "blocked", "day [2]/a.wav", "day [2]/b.v2.wav"]


def test_nothing_is_overwritten_unasked_and_no_input_ever(convert):
    shutil.copytree("takes", "before")
    for _ in range(2):  # the first results are no sources of the second
        convert("takes", "takes/out", overwrite=True)
    assert len(files_in("takes/out")) == 3
    with pytest.raises(TimbrelError, match=r"exists.*--overwrite"):
        convert("takes", "takes/out")
    Path("link.wav").hardlink_to("takes/a.wav")
    for source, output in ("takes", "takes"), ("takes/a.wav", "link.wav"), ("takes", "takes/day [2]"):
        with pytest.raises(TimbrelError, match="one of the sources"):
            convert(source, output, overwrite=True, format="flac" if "day" in output else None)
    assert all(Path("takes", name).read_bytes() == Path("before", name).read_bytes() for name in files_in("before"))


@pytest.mark.parametrize("suffix", OUTPUT_FORMATS)
def test_each_format_is_written_at_the_chosen_rate_and_tagged_as_synthetic(convert, suffix):
    convert("takes/a.wav", f"out{suffix}", rate=48000)
    audio = read_audio(Path(f"out{suffix}"))
    assert audio.rate == 48000 and audio.seconds == pytest.approx(0.4, abs=0.025)
    assert audio.level() == pytest.approx(hummed(150, 0.4).level(), rel=0.15)
    with av.open(f"out{suffix}") as file:
        assert any("Synthetic" in tag for tag in (*file.metadata.values(), *file.streams[0].metadata.values()))


@pytest.mark.parametrize(
    ("source", "output", "options", "message"),
    [
        ("takes/*.ogg", "out", {}, "Found no audio files"),
        ("takes", "out.wav", {}, "need a folder"),
        ("takes", "out", {"format": "wma"}, "no format 'wma'"),
        ("takes/a.wav", "out.wav", {"format": "mp3"}, "decides its format"),
        ("takes/a.wav", "out.opus", {"rate": 44100}, "no rate of 44100"),
        ("", "out", {}, "path is empty"),
    ],
)
def test_a_mistake_is_explained_before_anything_is_written(convert, source, output, options, message):
    with pytest.raises(TimbrelError, match=message):
        convert(source, output, **options)
    assert not Path(output).exists()


def test_upsampling_is_called_that(convert, finished_runs, train, small_corpus, capsys):
    def says_so(run, *flags):
        capsys.readouterr()
        assert (
            main(["convert", str(run), "takes/a.wav", "--speaker", "john", "-o", "o.wav", "--overwrite", *flags]) == 0
        )
        return "only upsampled to 48000 Hz" in "".join(capsys.readouterr())

    assert says_so(finished_runs["fastspeech2"], "--rate", "48000") and not says_so(finished_runs["fastspeech2"])
    wide = "spectrum={sample_rate: 48000, hop_length: 480, win_length: 1920, n_fft: 2048, n_mels: 128}"
    for number in 1, 2:
        audio = read_audio(small_corpus / "john" / f"demo_00{number}.opus")
        write_audio(Path(f"narrow/john/{number}.wav"), Audio(audio.at_rate(16000), 16000))
    assert says_so(train("fastspeech2", wide, "epochs=1", data="narrow"))


@pytest.mark.parametrize(
    "output", ["takes/new/../a.wav", "new/../takes", "link/a.wav", "takes/a.wav/../a.wav", "hard.wav"]
)
def test_no_spelling_of_the_output_replaces_a_source(convert, output):
    Path("link").symlink_to("takes")
    Path("hard.wav").hardlink_to("takes/a.wav")
    before = Path("takes/a.wav").read_bytes()
    with pytest.raises(TimbrelError, match="one of the sources"):
        convert("takes/a.wav", output, overwrite=True)
    assert Path("takes/a.wav").read_bytes() == before and not list(Path().rglob("new"))


def test_of_two_that_write_one_new_file_one_is_refused_and_only_dead_partial_files_are_cleared(convert):
    Path("out").mkdir()
    Path("out/.timbrel-killed.partial").write_text("half")
    with pytest.raises(FileExistsError), atomic_write(Path("out/a.wav"), replace=False) as slower:
        slower.write(b"the slower command's")
        slower.flush()
        convert("takes/a.wav", "out/a.wav")
        assert files_in("out") == [Path(slower.name).name, "a.wav"]
    assert files_in("out") == ["a.wav"] and read_audio(Path("out/a.wav")).seconds == 0.4
    with pytest.raises(TimbrelError, match="another command has written it"):
        write_blocks(Path("out/a.wav"), [hummed(150, 1).samples], 16000, 16000, replace=False)


def test_semitones_may_be_given_as_text(convert):
    assert (convert("takes/a.wav", pitch="+12")[0] == convert("takes/a.wav", pitch=12)[0]).all()
