"""The `easyvc` section, which keeps what an EasyVC config says about its data. Its train_meta becomes `data`."""

from typing import Literal

from pydantic import PositiveFloat

from util.config.settings import Place, Settings

ProsodyFeature = Literal["ppgvc_f0", "fastspeech2_pitch_energy"]


class EasyVCSettings(Settings):
    dataset: str
    train_set: str
    dev_set: str
    dev_meta: Place
    max_seconds: PositiveFloat | None = None  # items of this length or more are left out
    prosody: ProsodyFeature | None = None
    mel_stats: Place | None = None  # None is the usual place in the dump
    pros_stats: Place | None = None
