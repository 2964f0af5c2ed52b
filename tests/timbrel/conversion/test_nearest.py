import numpy as np

from timbrel.conversion.nearest import NearestFrames
from util.clock import FrameClock


def test_each_frame_becomes_the_mean_of_the_four_nearest_by_cosine():
    clock = FrameClock(0.01)
    sounds = np.repeat(np.eye(3), 4, axis=0) * np.arange(1, 13)[:, None]  # a length must not matter
    mel = np.arange(12, dtype=np.float32)[:, None]
    references = [{"content": sounds[part], "mel": mel[part]} for part in (slice(0, 5), slice(5, 12))]
    source = np.tile(np.eye(3)[[2, 0, 1]] + 0.1, (400, 1))  # longer than one chunk of queries
    found = NearestFrames(references, clock, clock)(source, len(source))
    np.testing.assert_allclose(found[:, 0], np.tile([9.5, 1.5, 5.5], 400))


def test_content_at_another_rate_is_matched_by_time():
    content = np.repeat(np.eye(2), 5, axis=0)  # the sound changes at 0.09 s
    mel = np.repeat([0, 1], 10).astype(np.float32)[:, None]
    found = NearestFrames([{"content": content, "mel": mel}], FrameClock(0.02), FrameClock(0.01))(content[::-1], 20)
    assert found[:8, 0].tolist() == [1] * 8 and found[11:, 0].tolist() == [0] * 9
