import numpy as np
import pytest

from dataset.recordings import DEMO_CORPUS
from tests.helpers import demo_audio, demo_path
from timbrel import Converter, TimbrelError
from timbrel.cli import main
from timbrel.conversion.knn import NearestFrames
from util.audio_files import read_audio
from util.clock import FrameClock


def recording(content, frames, hz=150.0, mel=0.0):
    prosody = np.stack(np.broadcast_arrays(np.full(frames, hz), 1, -3), axis=1).astype(np.float32)
    mel = np.broadcast_to(mel, frames).astype(np.float32)[:, None]
    return {"content": content, "prosody": prosody, "kept": np.ones(frames, bool), "mel": mel}


def test_content_at_another_rate_is_matched_by_time_whatever_the_speakers_mean():
    content = np.repeat(np.eye(2), 400, axis=0)  # the sound changes at 7.99 s
    reference = recording(content + np.array([3, 0]), 1600, mel=np.repeat([0, 1], 800))
    found = NearestFrames([reference], FrameClock(0.02), FrameClock(0.01))(recording(content[::-1], 1600))
    assert (found[:796] == 1).all() and (found[803:] == 0).all()


def test_a_source_of_one_sound_keeps_it():
    content, clock = np.repeat(np.eye(3), 20, axis=0), FrameClock(0.01)
    nearest = NearestFrames([recording(content, 60, mel=np.repeat([0, 1, 2], 20))], clock, clock)
    assert [nearest(recording(part, 20)).unique().tolist() for part in np.split(content, 3)] == [[0], [1], [2]]


def test_among_equal_sounds_the_nearest_pitch_is_taken_and_no_pause():
    content, clock = np.repeat(np.eye(2), 10, axis=0), FrameClock(0.01)
    references = [recording(content, 20, hz, mel=hz) for hz in (100.0, 200.0, 190.0)]
    references[2]["kept"][:] = False
    assert NearestFrames(references, clock, clock)(recording(content, 20, 190.0))[:5, 0].tolist() == [200] * 5


@pytest.fixture(scope="module")
def knn():
    try:
        return Converter("knn", device="cpu")
    except TimbrelError as error:
        pytest.skip(str(error))


def test_it_takes_the_voice_from_references_alone(knn, ge2e, tmp_path):
    words = ["knn", demo_path("john", 20), "--reference", DEMO_CORPUS / "cori" / "demo_00?.opus"]
    assert main(["convert", *map(str, words), "-o", str(tmp_path / "out.wav")]) == 0
    heard = ge2e.embed(read_audio(tmp_path / "out.wav"))
    assert heard @ ge2e.embed(demo_audio("cori", 21)) > 0.15 + heard @ ge2e.embed(demo_audio("john", 21))


def test_what_it_cannot_do_is_explained(knn):
    with pytest.raises(TimbrelError, match="--reference"):
        knn.convert(demo_path("john", 1))
    with pytest.raises(TimbrelError, match="Leave out --retrieval"):
        knn.convert(demo_path("john", 1), reference=demo_path("cori", 1), retrieval=0.5)
