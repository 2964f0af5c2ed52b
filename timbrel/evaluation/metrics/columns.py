"""The key, format and definition of every metric in a report."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Column:
    key: str
    title: str
    better: Literal[1, -1]  # 1 if higher is better
    role: str | None  # the evaluation model that it needs, if any
    decimals: int
    definition: str
    scale: int = 1  # 100 shows a share as a percentage
    bounds: tuple[float, float] = (0, math.inf)
    chance: float | None = None  # what a system that ignores its input gets

    def show(self, value: float, signed: bool = False) -> str:
        return f"{value * self.scale:{'+' if signed else ''}z.{self.decimals}f}"


_ALL = (
    Column(
        "wer", "WER %", -1, "asr", 1, scale=100, chance=0.9,  # even a stock phrase gets a few words right
        definition="Word error rate, in which each character of a script without spaces is a word: "
        "words substituted, dropped or added by Whisper, over all words expected. Both "
        "texts are normalised. Without a transcript, the ASR hypothesis for the unconverted recording is expected.",
    ),
    Column(
        "similarity", "Speaker similarity (SECS)", 1, "speaker", 3,
        "Cosine between the speaker embedding and the target's centroid, taken from a minute of other recordings.",
        bounds=(-1, 1),
    ),
    Column(
        "naturalness", "Predicted MOS", 1, "naturalness", 2,
        "Listeners' rating of quality from 1 to 5, as the evaluation model predicts it: Distill-MOS, unless the report "
        "names DNSMOS, which is deaf to phase. Neither hears above 8 kHz, nor a wrong accent or rhythm.",
        bounds=(1, 5),
    ),
    Column("cer", "CER %", -1, "asr", 1, "Character error rate.", scale=100),
    Column(
        "leakage", "Leakage", -1, "speaker", 3, "Cosine to the source's centroid. Aim for the ground truth's.",
        bounds=(-1, 1),
    ),
    Column(
        "identification", "Identified %", 1, "speaker", 1, scale=100, bounds=(0, 1),
        definition="How often the target's centroid is the nearest, among all sources and targets in the report. "
        "Chance is one over their number.",
    ),
    Column(
        "eer", "EER %", -1, "speaker", 1, scale=100, bounds=(0, 1), chance=0.5,
        definition="Equal error rate of accepting the speech as the target's and refusing it as any other speaker's. "
        "Low means that it passes for the target.",
    ),
    Column(
        "f0_correlation", "F0 corr.", 1, None, 3,
        "Correlation of log F0 with the source's, over frames voiced in both. F0 is tracked by pYIN. "
        "A conversion without voiced frames counts as 0.",
        bounds=(-1, 1), chance=0,
    ),
    Column(
        "pitch_error", "Pitch error, cents", -1, None, 0,
        "Mean absolute distance from the intended pitch: the source's, moved into the target's range. "
        "A conversion without voiced frames counts as 1,200.",
    ),
    Column(
        "in_tune", "In tune %", 1, None, 1, scale=100, bounds=(0, 1),
        definition="The share of the voiced frames of the source that come out within 50 cents of the intended pitch.",
    ),
    Column(
        "high_band", "8.5-16 kHz, dB", 1, None, 1,
        "The share of the power that lies in this band, which no evaluation model hears. Aim for the ground truth's.",
        bounds=(-math.inf, 0),
    ),
    Column(
        "voicing_error", "Voicing error %", -1, None, 1, "Frames whose voicing is not the source's.",
        scale=100, bounds=(0, 1), chance=0.5,
    ),
    Column(
        "mcd", "MCD dB", -1, None, 2,
        "Where the target read the same held-out sentence: (10 / ln 10) sqrt(2 sum d²) over cepstra 1 to 24 of an "
        "80-band log-mel spectrogram at 16 kHz, without pauses, averaged along the DTW path. Values from WORLD or SPTK "
        "cepstra are not comparable. Copy synthesis is compared with its own input, so no conversion can come near it.",
    ),
    Column(
        "rtf", "RTF", -1, None, 3,
        "Seconds of work for a second of audio, from file to file, with the encoder and vocoder, once all is loaded.",
    ),
)  # fmt: skip
COLUMNS = {column.key: column for column in _ALL}
HEADLINE = ("wer", "similarity", "naturalness")  # these decide the ranks
TABULATED = (*HEADLINE, "f0_correlation", "pitch_error", "mcd")  # a printed table has room only for these
# Conversion should improve on the source in these. In the others, it can at best keep the source's value.
IMPROVING = ("similarity", "identification", "eer", "pitch_error", "in_tune", "mcd")
