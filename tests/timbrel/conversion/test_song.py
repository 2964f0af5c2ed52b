import numpy as np
import pytest

from tests.timbrel.conversion.sounds import RATE, hummed, said, sung
from timbrel import Converter, TimbrelError
from timbrel.conversion.analysis.features import FeatureExtractor
from timbrel.conversion.pipeline import Pipeline
from timbrel.conversion.synthesis import Synthesizer
from timbrel.training.config.settings import RunSettings
from util.audio.pitch import PitchRange

MELODY = np.array([392.0, 440.0, 587.3, 523.3])


def note(hz, seconds=0.5):
    time = np.arange(round(seconds * 16000)) / 16000
    return sum(0.1 / k * np.sin(2 * np.pi * k * hz * time) for k in range(1, 6)).astype(np.float32)


def test_a_song_keeps_its_intervals_and_moves_by_whole_octaves_into_the_range():
    asked, extractor = [], FeatureExtractor(RunSettings(trainer="", content={"type": "cepstral"}), None, "cpu")

    def synthesize(features):
        asked.append(features.prosody[25::50, 0])
        return np.ones(160 * len(features.prosody), np.float32)

    pipeline = Pipeline.of(Synthesizer(extractor, synthesize, PitchRange(np.log(105), 0.05), 16000), mode="song")
    pipeline.to_array(pipeline.open((np.concatenate([note(hz) for hz in MELODY]), 16000)))
    np.testing.assert_allclose(asked[0], MELODY / 4, rtol=0.015)


@pytest.mark.parametrize("hz", [65.4, 1318.5], ids=["C2", "E6"])
def test_the_lowest_and_highest_notes_sound_at_their_pitch(finished_runs, hz):
    wave, rate = Converter(finished_runs["vits"]).convert((hummed(hz, 2).samples, 16000), speaker="john", pitch="keep")
    power = np.abs(np.fft.rfft(wave[rate // 2 :][:rate]))
    strongest = 40 + power[40:].argmax()
    assert wave.std() > 0.03 and strongest / hz == pytest.approx(round(strongest / hz), rel=0.015)


def test_a_mel_decoder_warns_of_a_pitch_that_it_has_never_heard(finished_runs, caplog):
    converter, source = Converter(finished_runs["fastspeech2"]), (hummed(415, 1).samples, 16000)
    converter.convert(source, speaker="john", mode="song")
    assert "is far from" not in caplog.text
    converter.convert(source, speaker="john", pitch="keep")
    assert "is far from" in caplog.text
    with pytest.raises(TimbrelError, match="auto, speech or song"):
        converter.convert(source, speaker="john", mode="sung")


def asked_for(wave, **options):
    """The F0 in Hz and whether it is sung, for each voiced frame, with its time."""
    asked, extractor = [], FeatureExtractor(RunSettings(trainer="", content={"type": "cepstral"}), None, "cpu")

    def synthesize(features):
        asked.append(features)
        return np.ones(160 * len(features.prosody), np.float32)

    pipeline = Pipeline.of(Synthesizer(extractor, synthesize, PitchRange(np.log(150), 0.1), 16000), **options)
    pipeline.to_array(pipeline.open((wave, RATE)))
    (features,) = asked
    frames = np.flatnonzero(features.voice & (features.prosody[:, 1] > 0))
    return features.prosody[frames, 0], features.sung[frames], frames / 100


def test_without_a_mode_a_song_stays_in_its_key_and_the_talk_before_it_takes_the_targets_range():
    talk = np.pad(said("cori"), (0, RATE))
    hz, is_sung, times = asked_for(np.concatenate([talk, sung(MELODY, 0.6)]))
    since = times - len(talk) / RATE
    assert np.array_equal(is_sung, since > -0.5) and np.median(hz[~is_sung]) == pytest.approx(150, rel=0.01)
    np.testing.assert_allclose(np.interp(0.3 + 0.6 * np.arange(4), since, hz), MELODY / 4, rtol=0.015)


def test_a_drawn_out_word_in_speech_is_no_song_and_a_mode_decides_for_all():
    word = np.pad(sung([210], 0.8), RATE // 2)
    assert not asked_for(np.concatenate([said("cori"), word, said("cori", 2)]))[1].any()
    assert not asked_for(sung(MELODY, 0.6), mode="speech")[1].any() and asked_for(said("cori"), mode="song")[1].all()
