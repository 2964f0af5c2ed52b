"""EasyVC's kinds of spectrogram, and reading the files of its dump. Nothing here writes to the dump."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from dataset.recordings import Recording
from timbrel.easyvc.settings import EasyVCSettings
from util.audio.core import SPEECH_LEVEL
from util.audio.features import ENERGY, PITCH, VOICED
from util.audio.spectrum import Spectrum
from util.errors import TimbrelError

SAMPLE_RATE, HOP = 24000, 240
FRAME_SECONDS = HOP / SAMPLE_RATE
_SHARED = {"sample_rate": SAMPLE_RATE, "hop_length": HOP, "win_length": 1024, "n_fft": 1024}
_OWN: dict[str, dict[str, float]] = {
    "mel": {"n_fft": 2048, "win_length": 1200, "fmin": 80, "fmax": 7600, "log_floor": 1e-10},
    "ppgvc_mel": {"fmax": 8000},
    "bigvgan_mel": {"n_mels": 100},
    "vits_spec": {},  # linear; the mel bands are those of VITS's loss
}
SPECTRA = {name: Spectrum.model_validate({**_SHARED, **own, "convention": name}) for name, own in _OWN.items()}
_PPGVC_LOGS, _PPGVC_VALUES = (-12.0, 2.5), (-4.0, 4.0)  # ppgvc_mel maps the first range onto the second
_STANDARDISED = "norm_"
_PITCH_AND_ENERGY = "fastspeech2_pitch_energy"
_UNVOICED_HZ = 150.0  # the F0 of a recording without a voiced frame
_LOWEST_HZ = 10.0  # undoing the standardisation leaves an unvoiced frame only near zero
# By Parseval's theorem: the norm of a 2048-point half spectrum, under a Hann window of 1200, at an RMS of 1.
_NORM_AT_UNIT_RMS = math.sqrt(2048 / 2 * 1200 * 3 / 8)
_ACTIVE_POWER_SHARE, _LEAST_RMS = 0.05, 1e-5  # the same as in Timbrel's own measure of level


class BadDumpError(TimbrelError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Cannot use {path}: {reason}.", "Dump it again, or remove it.")


@dataclass(frozen=True)
class Dump:
    """One split of a dump, whose features lie at `folder`/<feature>/<speaker>/<ID>.npy."""

    folder: Path
    settings: EasyVCSettings
    training_folder: Path  # which holds the statistics

    @classmethod
    def of(cls, dump_dir: str, settings: EasyVCSettings, split: str, dataset: str | None = None) -> "Dump":
        root = Path(dump_dir)
        return cls(root / (dataset or settings.dataset) / split, settings, root / settings.dataset / settings.train_set)

    def find(self, feature: str, recording: Recording) -> Path | None:
        """Return the file of the plain feature, or else of the standardised one if its statistics exist."""
        for name in (feature, _STANDARDISED + feature):
            for speaker in _speaker_folders(self.folder / name, recording.speaker):
                path = speaker / f"{recording.id}.npy"
                if path.is_file() and (name == feature or self.statistics(feature).is_file()):
                    return path
        return None

    def statistics(self, feature: str) -> Path:
        given = self.settings.pros_stats if feature == _PITCH_AND_ENERGY else self.settings.mel_stats
        return Path(given) if given else self.training_folder / feature / f"{self.settings.train_set}.npy"

    def read_mel(self, path: Path) -> np.ndarray:
        """Read a dumped mel spectrogram as natural-log magnitudes (T, n_mels)."""
        name, is_standardised = _feature_of(path)
        mel = _finite(path, (None, SPECTRA[name].n_mels))
        if is_standardised:
            mean, deviation = _finite(self.statistics(name), (2, mel.shape[1]))
            mel = mel * deviation + mean
        return as_log_mel(mel, name).astype(np.float32)

    def read_prosody(self, path: Path) -> np.ndarray:
        """Read dumped F0 and energy as Timbrel's prosody frames (T, 3). Energy is constant if the dump has none."""
        name, is_standardised = _feature_of(path)
        hz, *norms = _finite(path, (2, None)) if name == _PITCH_AND_ENERGY else [_finite(path, (None,))]
        if is_standardised:
            pitch_mean, pitch_deviation, mean, deviation = _finite(self.statistics(name), (4, 1))[:, 0]
            hz, norms = hz * pitch_deviation + pitch_mean, [one * deviation + mean for one in norms]
        prosody = flat_prosody(len(hz))
        if len(voiced := np.flatnonzero(hz > _LOWEST_HZ)):
            prosody[:, PITCH] = np.interp(np.arange(len(hz)), voiced, hz[voiced])
            prosody[voiced, VOICED] = 1
        if norms:
            prosody[:, ENERGY] = _levelled_log_rms(norms[0])
        return prosody


def as_log_mel(values: np.ndarray, name: str) -> np.ndarray:
    """Map the values (T, n_mels) of the dumped spectrogram `name` to natural-log magnitudes."""
    if name == "mel":
        return values * math.log(10)
    return np.interp(values, _PPGVC_VALUES, _PPGVC_LOGS) if name == "ppgvc_mel" else values


def read_content(path: Path, width: int | None = None) -> np.ndarray:
    """Memory-map dumped content frames (U, width)."""
    return _load(path, (None, width))


def read_vector(path: Path, width: int) -> np.ndarray:
    """Read a dumped speaker embedding (width,)."""
    return _finite(path, (width,))


def flat_prosody(frames: int) -> np.ndarray:
    """Return unvoiced prosody frames (T, 3) of constant F0 and energy."""
    prosody = np.zeros((frames, 3), np.float32)
    prosody[:, PITCH], prosody[:, ENERGY] = _UNVOICED_HZ, math.log(SPEECH_LEVEL)
    return prosody


def content_period(content_frames: int, seconds: float) -> float:
    """Infer the seconds per content frame, which a dump does not record. It is a whole number of mel frames."""
    return FRAME_SECONDS * max(1, round(seconds / FRAME_SECONDS / content_frames))


def _feature_of(path: Path) -> tuple[str, bool]:
    """Return the name of a dumped file's feature, and whether it is standardised."""
    folder = path.parents[1].name
    return folder.removeprefix(_STANDARDISED), folder.startswith(_STANDARDISED)


def _speaker_folders(feature: Path, speaker: str) -> list[Path]:
    """Find a speaker's folder, which some of EasyVC's extractors name <dataset>_<speaker>."""
    if (own := feature / speaker).is_dir():
        return [own]
    return _prefixed_folders(feature, speaker, feature.stat().st_mtime_ns) if feature.is_dir() else []


@cache
def _prefixed_folders(feature: Path, speaker: str, _changed: int) -> list[Path]:
    return sorted(folder for folder in feature.iterdir() if folder.name.endswith(f"_{speaker}"))


def _levelled_log_rms(norms: np.ndarray) -> np.ndarray:
    """Turn STFT norms (T,) at the recording's own gain into ln RMS at the level that conversion uses."""
    power = np.square(norms.clip(0) / _NORM_AT_UNIT_RMS)
    active = max(power[power >= _ACTIVE_POWER_SHARE * power.mean()].mean(), _LEAST_RMS**2)
    return 0.5 * np.log(power * SPEECH_LEVEL**2 / active + _LEAST_RMS**2)


def _finite(path: Path, shape: tuple[int | None, ...]) -> np.ndarray:
    values = np.array(_load(path, shape))
    if not np.isfinite(values).all():
        raise BadDumpError(path, "some values are NaN or infinite")
    return values


def _load(path: Path, shape: tuple[int | None, ...]) -> np.ndarray:
    """Memory-map a float array and check its shape, in which None stands for any size but zero."""
    try:
        values = np.lib.format.open_memmap(path, mode="r")  # which never unpickles
    except (OSError, ValueError, EOFError) as error:
        raise BadDumpError(path, "it is cut short, or not a plain NumPy array") from error
    fits = values.ndim == len(shape) and all(
        size in (None, found) for size, found in zip(shape, values.shape, strict=True)
    )
    if not (fits and values.size and values.dtype.kind == "f"):
        wanted = ", ".join(str(size or "N") for size in shape)
        raise BadDumpError(path, f"it holds {values.dtype} {values.shape}, where floats ({wanted}) belong")
    return values
