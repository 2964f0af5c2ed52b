import pytest

from dataset.layouts import find_recordings
from dataset.splits import SplitSettings, listed_splits, split_recordings, without_held_out_speakers
from tests.helpers import write_lines
from util.errors import TimbrelError


@pytest.fixture
def recordings(tmp_path):
    for speaker in ("anna", "ben"):
        (tmp_path / "data" / speaker).mkdir(parents=True)
        for number in range(40):
            (tmp_path / "data" / speaker / f"{number}.wav").touch()
    return find_recordings(tmp_path / "data")


def names_by_split(recordings, **settings):
    settings = SplitSettings(**{"valid": 0.2, "test": 0.2, **settings})
    splits = split_recordings({one: one.name for one in recordings}, listed_splits(recordings, settings), settings)
    return {split: {one.name for one in splits if splits[one] == split} for split in ("train", "valid", "test")}


def test_a_listed_split_is_its_list_however_the_names_are_typed(recordings, tmp_path):
    lines = ["# mine", "anna/1.wav", "", " anna\\2 ", '"./ben/3"', "4", f"{tmp_path}/data/ben/5.wav\tsome words"]
    (tmp_path / "test.txt").write_text("\r\n".join(lines), encoding="utf-16")
    found, hashed = names_by_split(recordings, test_list=str(tmp_path / "test.txt")), names_by_split(recordings)
    assert found["test"] == {"anna/1.wav", "anna/2.wav", "ben/3.wav", "anna/4.wav", "ben/4.wav", "ben/5.wav"}
    assert found["valid"] == hashed["valid"] - found["test"]
    assert sum(map(len, found.values())) == len(recordings)


def test_with_a_training_list_nothing_else_is_trained_on(recordings, tmp_path):
    found = names_by_split(recordings, train_list=str(write_lines(tmp_path / "train.txt", "1", "2")))
    assert found["train"] == {"anna/1.wav", "anna/2.wav", "ben/1.wav", "ben/2.wav"}
    assert found["test"] == names_by_split(recordings)["test"] - found["train"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [(["1", "anna/77"], r"line 2: the data has no recording 'anna/77'"), ([""], "names no recording"), (["3"], "one")],
)
def test_a_wrong_list_is_refused(recordings, tmp_path, lines, message):
    lists = {"test_list": write_lines(tmp_path / "a.txt", *lines), "valid_list": write_lines(tmp_path / "b.txt", "3")}
    with pytest.raises(TimbrelError, match=message):
        names_by_split(recordings, **{key: str(path) for key, path in lists.items()})


def test_held_out_speakers_must_exist_and_leave_someone(recordings):
    kept = without_held_out_speakers(recordings, SplitSettings(held_out_speakers=["ben"]))
    assert {recording.speaker for recording in kept} == {"anna"}
    for names, message in ((["Ben"], "Did you mean 'ben'"), (["anna", "ben"], "Leave one")):
        with pytest.raises(TimbrelError, match=message):
            without_held_out_speakers(recordings, SplitSettings(held_out_speakers=names))
