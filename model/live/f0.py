"""Following a live talker's F0: the notes that they hold, and their median. F0 is in semitones, and time in steps."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from util.audio.pitch import MAX_STRETCH, SEMITONES

RESTING = SEMITONES * math.log(150)

_PITCHED, _LEAP, _NOTE_WIDTH = 0.35, 1.5, 0.6  # a probability of voicing; semitones a step; semitones
_MACHINE_WAVER, _LEAST_WAVER, _MOST_WAVER = 0.015, 0.025, 0.15  # a machine's F0 is steadier than any singer's
_ONSET_STEPS, _MACHINE_STEPS, _NOTE_STEPS, _SONG_STEPS, _WHISPER_STEPS = 3, 9, 15, 100, 15

_PAUSE_STEPS, _PHRASE_STEPS, _TALKER_STEPS = 15, 100, 300  # the last two are the voiced steps that are remembered
_OUTLIER = 7.0
_DECLINATION, _DECLINATION_STEPS = 1.5, 60  # a sentence begins this far above the median
_MEN, _WOMEN, _PRIOR_STEPS = SEMITONES * math.log(114), SEMITONES * math.log(190), 10
_LOWER_TALKER, _HIGHER_TALKER, _DOUBT, _FEWEST_STEPS = 3.0, 4.0, 40.0, 5  # _DOUBT is divided by the phrase's steps
_RAISED, _RAISED_DB, _RAISED_WEIGHT = 2.0, 1.0, 0.1  # the second is for each semitone
_USUAL_SPREAD, _SPREAD_PRIOR_STEPS, _STRETCHED = 2.9, 50, 6.0  # the last is the reach around the median
_SETTLING_STEPS, _SLACK, _CREEP = 50, 2.0, 0.003


class Notes(NamedTuple):
    """What the recent F0 contour says of the kind of sound. Each field is a scalar."""

    smooth: Tensor  # the F0 without its waver
    waver: Tensor
    pitched: Tensor  # steps without a gap or a leap
    held: Tensor  # steps on one note
    song: Tensor  # steps for which the talker still counts as singing
    unvoiced: Tensor  # steps

    def after(self, f0: Tensor, chance: Tensor) -> "Notes":
        """Take in one step's F0 and probability of voicing."""
        off, is_pitched = f0 - self.smooth, (chance > _PITCHED).float()
        goes_on = is_pitched * (off.abs() < _LEAP)
        has_settled = goes_on * (self.pitched >= _ONSET_STEPS)  # the tracker wavers at any onset
        waver = has_settled * (self.waver + 0.1 * (off.abs().clamp_max(_MOST_WAVER) - self.waver))
        held = goes_on * (off.abs() < _NOTE_WIDTH) * (self.held + 1)
        song = torch.maximum(self.song - 1, _SONG_STEPS * (held > _NOTE_STEPS).float())
        unvoiced = (1 - is_pitched) * (self.unvoiced + 1)
        return Notes(f0 - 0.75 * has_settled * off, waver, goes_on * (self.pitched + 1), held, song, unvoiced)

    @property
    def is_vocal(self) -> Tensor:
        """Whether this is a hum, a cry or a sung note, which the voice activity detector does not know."""
        return self.waver > _LEAST_WAVER

    @property
    def is_machine(self) -> Tensor:
        return (self.pitched > _MACHINE_STEPS) & (self.waver < _MACHINE_WAVER)

    def phonation(self, is_speech: Tensor) -> Tensor:
        """Return 1 for singing, -1 for whispering and 0 for speaking."""
        is_sung = self.is_vocal & ((self.held > _NOTE_STEPS) | ~is_speech)
        return is_sung.float() - (self.unvoiced > _WHISPER_STEPS).float()


class Talker(NamedTuple):
    """Running means of the F0 and of the vocal effort in dB, for the talker and for the phrase. Each is a scalar."""

    median: Tensor  # the estimate that is in use, which moves as little as it can
    steps: Tensor
    f0: Tensor
    effort: Tensor
    variance: Tensor  # of the F0, less the usual one
    phrase_steps: Tensor
    phrase_f0: Tensor
    phrase_effort: Tensor
    phrase_median: Tensor  # the mean of those that were in use
    pause: Tensor  # steps

    def after(self, f0: Tensor, effort: Tensor, counts: Tensor) -> "Talker":
        """Take in one step, if it `counts` (1 or 0) as voiced speech.

        A phrase that is far lower than the talker, or far higher and no louder, is taken for a new talker's.
        """
        steps = (self.phrase_steps * (self.pause < _PAUSE_STEPS) + counts).clamp_max(_PHRASE_STEPS)
        phrase = _means(self.phrase_f0, self.phrase_effort, f0, effort, counts, steps)
        rise = _median(phrase[0], steps) - _median(self.f0, self.steps)
        is_raised = (rise > _RAISED) & (phrase[1] - self.effort > _RAISED_DB * rise) & (self.steps > steps)
        doubt = _DOUBT / steps.clamp_min(1)
        is_far = (rise < -_LOWER_TALKER - doubt) | (rise > _HIGHER_TALKER + doubt)
        is_new = is_far & ~is_raised & (steps >= _FEWEST_STEPS)

        weight = counts * (1 - (1 - _RAISED_WEIGHT) * is_raised.float())
        count = (self.steps + weight).clamp_max(_TALKER_STEPS)
        known = count, *_means(self.f0, self.effort, f0, effort, weight, count)
        count, own_f0, own_effort = (torch.where(is_new, *pair) for pair in zip((steps, *phrase), known, strict=True))
        estimate = _median(own_f0, count)
        # A phrase goes on from what the last was given on average, so that a repeat of it comes out alike.
        last = torch.where(self.pause < _PAUSE_STEPS, self.median, self.phrase_median)
        off = (1 - _CREEP * counts) * (last - estimate).clamp(-_SLACK, _SLACK) * (count > _SETTLING_STEPS) * ~is_new
        median = torch.where(counts > 0, estimate + off, last)
        used = self.phrase_median + (median - self.phrase_median) * torch.where(is_new, 1, counts / steps.clamp_min(1))
        surplus = (f0 - own_f0).square().clamp_max(_OUTLIER**2) - _USUAL_SPREAD**2 - self.variance
        variance = (self.variance + weight * surplus / (count + _SPREAD_PRIOR_STEPS)) * ~is_new
        pause = (1 - counts) * (self.pause + 1)
        return Talker(median, count, own_f0, own_effort, variance, steps, *phrase, used, pause)

    def above_median(self, f0: Tensor, spread: Tensor, notes: Notes) -> Tensor:
        """Measure a contour from the median, scaled to another `spread`. A song and the extremes are not scaled."""
        own, above = (self.variance + _USUAL_SPREAD**2).clamp_min(1e-2).sqrt(), (f0 - self.median) * (self.steps > 0)
        stretch = (spread / own).clamp(1 / MAX_STRETCH, MAX_STRETCH)
        return above + (stretch - 1) * (1 - notes.song / _NOTE_STEPS).clamp_min(0) * above.clamp(
            -_STRETCHED, _STRETCHED
        )


def _means(
    mean_f0: Tensor, mean_effort: Tensor, f0: Tensor, effort: Tensor, weight: Tensor, count: Tensor
) -> tuple[Tensor, Tensor]:
    """Add a step of `weight` to two means that then have `count`, and limit what an octave error does."""
    count = count.clamp_min(1)
    reach, share = _OUTLIER + 100 / count.square(), weight / count
    off = torch.minimum(torch.maximum(f0 - mean_f0, -reach), reach)
    return mean_f0 + share * off, mean_effort + share * (effort - mean_effort)


def _median(mean: Tensor, count: Tensor) -> Tensor:
    """Estimate a talker's median F0 from the mean of their first steps. The first few lean on what is usual."""
    own = mean - _DECLINATION * torch.exp(-count / _DECLINATION_STEPS)
    usual = _MEN + (_WOMEN - _MEN) * torch.sigmoid((own - RESTING) / 1.3)
    return own + (usual - own) * _PRIOR_STEPS / (_PRIOR_STEPS + count)
