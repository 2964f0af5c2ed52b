"""Giving each talker of one recording an F0 range of their own."""

import numpy as np
from scipy.ndimage import distance_transform_edt

from timbrel.conversion.analysis.recording import SourceAnalysis
from timbrel.conversion.speakers.diarizer import Diarizer
from timbrel.conversion.speakers.segmentation import FIRST_TIME, PERIOD
from timbrel.conversion.synthesis import Synthesizer
from timbrel.conversion.talkers import group_by_talker
from util.audio.pitch import SEMITONES
from util.errors import Problem
from util.log import log

_STRETCH_SECONDS, _LEAST_STRETCHES = 0.75, 4  # of voiced speech
_APART_SEMITONES = 4.0  # people whose F0 never differs by more may as well share a range


def with_own_ranges(analysis: SourceAnalysis, synthesizer: Synthesizer, diarizer: Diarizer) -> SourceAnalysis | None:
    """Move each talker's F0 into the target's range. The result is None if there is only one talker."""
    (hz, sung), count = analysis.voiced_frames(), int(analysis.spoken_seconds / _STRETCH_SECONDS)
    if synthesizer.pitch_range is None or count < _LEAST_STRETCHES:
        return None
    medians = [np.median(one) for one in np.array_split(np.log(hz[~sung]), count)]
    if SEMITONES * np.ptp(medians) < _APART_SEMITONES or not diarizer.is_available:
        return None
    if (found := diarizer(analysis.source, quickly=True)) is None or found.votes.shape[1] < 2:
        return None
    nearest = distance_transform_edt(~found.votes.any(axis=1), return_distances=False, return_indices=True)[0]
    frames = ((np.arange(len(analysis.power)) * analysis.period - FIRST_TIME) / PERIOD).astype(int)
    speakers = found.votes.argmax(axis=1)[nearest][frames.clip(0, len(nearest) - 1)]
    # The embedding takes a shout for another person, and a range of its own would flatten it.
    takes = {
        one: take for one in np.unique(speakers) if (take := synthesizer.take_of(analysis.within(speakers == one)))
    }
    if len(set(groups := group_by_talker(list(takes.values())))) < 2:
        return None
    talkers = np.full(found.votes.shape[1], groups[0])
    talkers[list(takes)] = groups
    cause = f"{analysis.source.path} seems to have {len(set(groups))} talkers, and each gets an F0 range."
    log.info(
        Problem(cause, "All are converted. --only changes one of them, and --talkers one gives them one range.", "only")
    )
    return analysis.moved_into(synthesizer.pitch_range, talkers[speakers])
