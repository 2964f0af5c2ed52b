from collections import Counter
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from dataset.recordings import Recording
from dataset.splits import SplitSettings, assign_splits, split_key, split_recordings


def test_the_same_words_share_a_key_however_they_are_typed():
    assert split_key("Hello,  World!", "hash1") == split_key("hello world", "hash2")
    assert split_key("你好", "hash1") != split_key("再见", "hash1")
    assert split_key(None, "hash1") == split_key("...", "hash1") == "hash1"


@given(st.text(st.characters(max_codepoint=127)))
def test_a_dash_outside_ascii_changes_no_key(text):
    assert split_key(text, "hash") == split_key(f"{text}\N{EM DASH}", "hash")


def test_splits_have_their_sizes_and_more_files_move_none():
    keys = [f"sentence{number}" for number in range(4000)]
    splits = assign_splits(keys, ["a"] * 4000, SplitSettings(valid=0.1, test=0.05))
    sizes = Counter(splits)
    assert 340 < sizes["valid"] < 460 and 160 < sizes["test"] < 240
    assert assign_splits(keys[:300], ["a"] * 300, SplitSettings(valid=0.1, test=0.05)) == splits[:300]


@given(st.lists(st.tuples(st.sampled_from("klmnopqr"), st.sampled_from("abc")), min_size=1))
def test_no_sentence_is_in_two_splits_and_every_speaker_trains(recordings):
    keys, speakers = zip(*recordings, strict=True)
    splits = assign_splits(keys, speakers, SplitSettings(valid=0.4, test=0.4))
    assert len(set(zip(keys, splits, strict=True))) == len(set(keys))
    assert {speaker for speaker, split in zip(speakers, splits, strict=True) if split == "train"} == set(speakers)


def test_a_tiny_corpus_still_validates():
    assert sorted(assign_splits(["x", "y"], ["a", "a"], SplitSettings(valid=1e-9, test=0))) == ["train", "valid"]


def test_a_files_segments_share_a_split_unless_it_is_much_of_its_speaker():
    def splits_by_file(files):
        hashes = {
            Recording(Path(), f"{file} {part}", "anna", None, span=(part, part + 1)): f"{file}_{part}"
            for file in range(files)
            for part in range(30)
        }
        splits = split_recordings(hashes, {}, SplitSettings(valid=0.2, test=0.2))
        return {(hashes[one].split("_")[0], split) for one, split in splits.items()}

    assert len(splits_by_file(1)) == 3 and len(splits_by_file(20)) == 20
