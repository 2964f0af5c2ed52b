import numpy as np
import pytest
import torch

from timbrel.conversion.analysis.features import FrameFeatures
from timbrel.conversion.models.retrieval import ResidualCorrection, Strength, reconstructed
from timbrel.evaluation.knn import NearestFrames
from util.audio.features import FrameClock

CLOCK = FrameClock(0.01)


def features(content, frames, hz=150.0, period=0.01, is_voice=True):
    prosody = np.stack(np.broadcast_arrays(np.full(frames, hz), 1, -3), axis=1).astype(np.float32)
    return FrameFeatures(content, FrameClock(period), prosody, np.full(frames, is_voice), 0)


def runs_of(values, frames):
    return np.repeat(np.array(values, np.float32), frames)[:, None]


def test_content_at_another_rate_is_matched_by_time_whatever_the_speakers_mean():
    content = np.repeat(np.eye(2), 400, axis=0)  # the sound changes at 7.99 s
    nearest = NearestFrames([features(content + np.array([3, 0]), 1600, period=0.02)], [runs_of([0, 1], 800)], CLOCK)
    found = nearest(features(content[::-1], 1600, period=0.02)).round(decimals=1)
    assert (found[:796] == 1).all() and (found[803:] == 0).all()


def test_a_source_of_one_sound_keeps_it():
    content = np.repeat(np.eye(3), 20, axis=0)
    nearest = NearestFrames([features(content, 60)], [runs_of([0, 1, 2], 20)], CLOCK)
    assert [nearest(features(part, 20)).round().unique().tolist() for part in np.split(content, 3)] == [[0], [1], [2]]


def test_among_equal_sounds_the_nearest_pitch_is_taken_and_no_pause():
    content, pitches = np.repeat(np.eye(2), 10, axis=0), (100.0, 200.0, 190.0)
    references = [features(content, 20, hz, is_voice=hz != 190) for hz in pitches]
    nearest = NearestFrames(references, [runs_of([hz], 20) for hz in pitches], CLOCK)
    assert nearest(features(content, 20, 190.0))[:5, 0].tolist() == pytest.approx([200] * 5)


def test_a_sound_that_the_references_lack_goes_beyond_the_nearest():
    content = np.repeat([[-1.0], [1.0]], 200, axis=0)
    nearest = NearestFrames([features(content, 400)], [runs_of([-1, 1], 200)], CLOCK)
    found = nearest(features(3 * content, 400))
    assert found[:190].max() < -1.5 and found[210:].min() > 1.5


def test_adaptation_adds_what_the_decoder_missed_in_the_same_sound():
    content = np.repeat(np.eye(2), 20, axis=0)
    said = [(features(content, 40), torch.tensor(runs_of([3, -1], 20)))]
    target = reconstructed(said, lambda _: torch.ones(40, 1), CLOCK)
    adapt = ResidualCorrection(target, CLOCK, Strength(neighbours=5, gain=1.5))
    found = adapt(features(content[::-1], 40), torch.full((40, 1), 1.5))[:, 0]
    assert found[:19].tolist() == [-3] * 19 and found[21:].tolist() == [3] * 19
