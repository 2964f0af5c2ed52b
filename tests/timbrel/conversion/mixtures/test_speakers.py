"""Finding who speaks when, converting one of them, and leaving others out of a voice."""

import csv

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import timbrel
from tests.helpers import CONFIGS, copy_demo, demo_path, load
from tests.timbrel.conversion.sounds import likeness, said, sung, whispered
from timbrel.cli import main
from timbrel.conversion.analysis.features import FeatureExtractor
from timbrel.conversion.models.references import References
from timbrel.conversion.speakers.diarizer import with_margins
from timbrel.conversion.speakers.others import Speech, find_others, pieces_of
from timbrel.conversion.timing.casting import converted_turns
from timbrel.conversion.timing.segments import Segment, read_segments
from util.audio.core import RATE, Audio
from util.errors import TimbrelError


def talk(*people, gap=0.5):
    """Return a conversation, and the slice of each turn."""
    waves, turns, start = [], [], 0
    for number, person in enumerate(people, 1):
        waves += [wave := said(person, number, RATE), np.zeros(round(gap * RATE), np.float32)]
        turns.append(slice(start, start + len(wave)))
        start += len(wave) + len(waves[-1])
    return np.concatenate(waves), turns


def written(path, wave):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, wave, RATE, "FLOAT")
    return path


def label_at(turns, sample):
    return next(one.label for one in turns if one.start <= sample / RATE < one.end)


@pytest.fixture(scope="module")
def ready(diarizer):
    return timbrel.Converter("ready", device="cpu")


@pytest.mark.parametrize("people", [["john"], ["cori", "john"], ["ljspeech", "john", "cori"]], ids=len)
def test_each_person_is_found_and_numbered_by_their_first_turn(diarizer, people):
    wave, turns = talk(*people * 3)
    found = timbrel.find_speakers((wave, RATE))
    expected = [f"SPEAKER_{number:02d}" for number in range(len(people))] * 3
    assert [label_at(found, (one.start + one.stop) // 2) for one in turns] == expected
    assert {one.label for one in found} == set(expected)


def test_the_command_writes_rttm_that_segments_reads_and_replaces_nothing(diarizer, tmp_path, capsys):
    wave, turns = talk("cori", "john", "cori", "ljspeech", "john", "ljspeech")
    show, rttm = written(tmp_path / "the show.wav", np.stack([wave, wave / 2], axis=1)), tmp_path / "show.rttm"
    words = ["speakers", str(show), "-o", str(rttm), "--count", "2", "--clips", str(tmp_path / "clips")]
    assert main(words) == 0
    assert "2 speaker(s)" in (out := capsys.readouterr().out) and out.count("hear them from") == 2
    found, before = read_segments(rttm), rttm.read_bytes()
    assert label_at(found, turns[0].start + RATE) != label_at(found, turns[1].start + RATE)
    assert sorted(one.name for one in (tmp_path / "clips").iterdir()) == ["SPEAKER_00.flac", "SPEAKER_01.flac"]
    assert main(words) == 2 and "--overwrite" in capsys.readouterr().err and rttm.read_bytes() == before
    before = (clip := tmp_path / "clips" / "SPEAKER_00.flac").read_bytes()
    with pytest.raises(TimbrelError, match="would replace their source"):
        timbrel.find_speakers(clip, clips=clip.parent, overwrite=True)
    assert clip.read_bytes() == before
    assert main([*words, "--count", "1", "--overwrite"]) == 0 and "still has SPEAKER_01" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "Nobody speaks"), ({"count": 0}, "count cannot be"), ({"output": "a.wav"}, r"\.rttm")],
)
def test_a_bad_request_is_explained(diarizer, options, message):
    with pytest.raises(TimbrelError, match=message):
        timbrel.find_speakers((np.zeros(3 * RATE), RATE), **options)


def test_only_the_person_in_the_sample_changes_even_where_another_interrupts(ready):
    wave, turns = talk("john", "cori", "john", "cori", "john")
    wave[turns[2].start + RATE :][:RATE] += said("cori", 9, RATE)[RATE : 2 * RATE]
    found, rate = ready.convert((wave, RATE), only=demo_path("john", 40), speaker=ready.speakers[0])
    assert rate == RATE and found.shape == wave.shape
    for turn in turns[::2]:
        assert not ((found[turn] == wave[turn]) & (np.abs(wave[turn]) > 0.005)).mean() > 0.001
        assert likeness(found[turn], wave[turn]) < 0.3
    for turn in turns[1::2]:
        assert np.array_equal(found[turn][RATE // 2 : -RATE // 2], wave[turn][RATE // 2 : -RATE // 2])


def test_several_people_each_get_a_voice_in_one_command(ready, ge2e, tmp_path):
    wave, turns = talk("john", "cori", "john", "cori")
    targets = {"john": ready.speakers[0], "cori": ready.speakers[-1]}
    flags = [word for name, voice in targets.items() for word in ("--only", f"{demo_path(name, 40)}={voice}")]
    assert (
        main(["convert", "ready", str(written(tmp_path / "a.wav", wave)), "-o", str(tmp_path / "b.wav"), *flags]) == 0
    )
    found, _ = soundfile.read(tmp_path / "b.wav", dtype="float32")
    voices = [ge2e.embed(Audio(*ready.convert(demo_path("ljspeech", 1), speaker=one))) for one in targets.values()]
    assert [np.argmax(voices @ ge2e.embed(Audio(found[turn], RATE))) for turn in turns] == [0, 1, 0, 1]


def test_a_person_who_is_absent_is_refused_and_nothing_is_written(ready, tmp_path):
    with pytest.raises(TimbrelError, match=r"Nobody in .* sounds like"):
        ready.convert(
            (talk("cori", "cori")[0], RATE), tmp_path / "a.wav", only=demo_path("john", 40), speaker=ready.speakers[0]
        )
    assert not list(tmp_path.iterdir())


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 10), st.sampled_from("abc")), max_size=8))
def test_no_moment_of_a_replaced_person_is_left_and_no_other_moment_is_taken(rows):
    segments = [Segment(start, start + seconds, label) for start, seconds, label in rows]
    turns = converted_turns(segments, {"a", "b"}, 0, np.inf)
    for time in np.arange(40) + 0.5:
        speaking = {one.label for one in segments if one.start < time < one.end} - {"c"}
        given_to = [one.label for one in turns if one.start < time < one.end]
        assert len(given_to) == bool(speaking) and speaking.issuperset(given_to)


def test_a_margin_takes_what_is_beside_a_turn_but_nothing_of_another_who_is_replaced():
    turns = converted_turns(with_margins([Segment(1, 2, "a"), Segment(2, 3, "b")]), {"a", "b"}, 0, np.inf)
    assert turns == [(0.7, 2, "a"), (2, 3.3, "b")]


def test_talkers_in_one_file_each_come_out_at_the_targets_pitch(ready, caplog):
    caplog.set_level("INFO")
    wave, turns = talk("john", "ljspeech", "john", "ljspeech")
    tracker = FeatureExtractor.without_encoder().tracker

    def semitones_apart(**options):
        audio = Audio(*ready.convert((wave, RATE), speaker=ready.speakers[0], rate=RATE, **options))
        tracks = [
            tracker(Audio(np.r_[audio.samples[one], audio.samples[two]], RATE))
            for one, two in (turns[::2], turns[1::2])
        ]
        return abs(12 * np.log2(np.divide(*(np.median(one[one[:, 1] > 0, 0]) for one in tracks))))

    assert semitones_apart(talkers="one") > 3 and "talkers, and each" not in caplog.text
    assert semitones_apart() < 1 and "2 talkers, and each gets an F0 range" in caplog.text
    assert semitones_apart(start=0) < 1


def test_the_targets_own_shouts_whispers_and_songs_are_kept_and_an_interviewer_is_not(diarizer):
    def shouted(wave):
        return Audio(6 * np.diff(wave, prepend=0) + 3 * wave, round(1.5 * RATE))

    own = [Audio(said("john", number, RATE), RATE) for number in range(1, 9)]
    own += [Audio(whispered(said("john", number, RATE)).astype(np.float32), RATE) for number in (9, 10)]
    own += [shouted(said("john", number, RATE)) for number in (11, 12)] + [Audio(sung([196, 220, 247], 2), 22050)]
    audios = [*own, *(Audio(said("cori", number, RATE), RATE) for number in (1, 2))]
    audios = [Audio(one.samples.astype(np.float32), one.rate) for one in audios]
    found = find_others([Speech("", 0, pieces_of(one, diarizer.embedding), lambda one=one: one) for one in audios], "")
    assert list(map(bool, found)) == [False] * len(own) + [True, True]


def test_cloning_leaves_out_an_interviewers_turns(diarizer, caplog):
    wave, turns = talk("john", "john", "cori", "john", "john", "john")
    references = References([(wave, RATE)], FeatureExtractor.without_encoder())
    before = references.speech_seconds
    references.skip_other_speakers("")
    assert before - references.speech_seconds == pytest.approx((turns[2].stop - turns[2].start) / RATE, abs=1)
    assert "sound like another person" in caplog.text


def test_cloning_stops_where_nobody_dominates(diarizer, tmp_path):
    with pytest.raises(TimbrelError, match=r"none clearly speaks most.*--clips.*--keep-other-speakers"):
        timbrel.clone((talk("john", "cori", "john", "cori")[0], RATE), tmp_path / "a.safetensors")


def test_preparing_one_voice_skips_other_peoples_files_and_turns(diarizer, train, tmp_path):
    data = copy_demo(tmp_path / "data", ["john"], range(20, 26))
    wave, turns = talk("john", "cori", "john")
    written(data / "john" / "interview.wav", wave)
    written(data / "john" / "guest.wav", said("cori", 7, RATE))

    def verdicts(*overrides):
        words = ["-c", str(CONFIGS / "flow.yaml"), "--data", str(data), f"dump_dir={tmp_path / 'dump'}"]
        assert main(["prepare", *words, "-o", str(tmp_path / "report.csv"), *overrides]) == 0
        return list(csv.DictReader((tmp_path / "report.csv").read_text("utf-8-sig").splitlines()))

    rows = verdicts("skip_other_speakers=true")
    skipped = {row["recording"].partition(" (")[0] for row in rows if row["verdict"] == "skipped"}
    assert skipped == {"john/guest.wav", "john/interview.wav"}
    assert {row["reason"] for row in rows if row["verdict"] == "skipped"} == {"other speaker"}
    kept = next(float(row["seconds_kept"]) for row in rows if row["recording"] == "john/interview.wav")
    assert kept == pytest.approx(sum(one.stop - one.start for one in turns[::2]) / RATE, abs=1.5)
    assert verdicts("skip_other_speakers=true") == rows
    assert "skipped" not in {row["verdict"] for row in verdicts("skip_other_speakers=false")}
    run = train("flow", "skip_other_speakers=true", data=data)
    assert load(run / "ckpt" / "best.pth")["config"]["skip_other_speakers"]
