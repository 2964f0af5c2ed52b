"""Translating an EasyVC training config into a Timbrel one."""

from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar

from munch import Munch
from pydantic import PositiveFloat, PositiveInt, model_validator

from model.content.easyvc import WIDTHS
from model.registry import TRAINERS
from timbrel.easyvc.decoders import DECODERS
from timbrel.easyvc.dump import HOP, SAMPLE_RATE, SPECTRA
from util.config.settings import Settings, parse_settings
from util.config.tree import Tree, merge, override_words, parse_overrides, shortened
from util.errors import TimbrelError, name_choices

_TRAINING_KEYS = {"ling_enc", "spk_enc", "pros_enc", "train_meta", "dev_meta"}
_EXTRACTION_KEYS = {"hop_size", "fft_size", "num_mels", "f0_floor"}
_UNUSED = ("drop_last", "sort", "dataset_class", "loss", "losses.alpha")
_UNUSED_PARAMS = ("prosodic_rep_type", "prosodic_net")
_SPEAKER_WIDTHS = {"utt_dvec": 256, "utt_ecapa_tdnn": 192}
_MEL_OF_VOCODER = {"ppgvc_hifigan": "ppgvc_mel", "vctk_hifigan": "mel", "bigvgan": "bigvgan_mel"}
_PROSODY_INPUTS = {None: [], "ppgvc_f0": ["pitch"], "fastspeech2_pitch_energy": ["pitch", "energy"]}
_LENGTHS = ("frames_per_step", "mel_segment_length", "spec_max_len")
_TORCH_BETAS = [0.9, 0.999]

S = TypeVar("S", bound=Settings)


class _TopLevel(Settings):
    """The top-level keys of an EasyVC config that Timbrel lacks or reads differently."""

    dataset: str
    train_meta: str
    dev_meta: str
    train_set: str
    dev_set: str
    ling_enc: str
    spk_enc: str
    pros_enc: Literal["ppgvc_f0", "fastspeech2_pitch_energy", "norm_fastspeech2_pitch_energy", "none", "f0"] = "none"
    mel_type: Literal["mel", "norm_mel", "ppgvc_mel", "bigvgan_mel", "norm_bigvgan_mel", "vits_spec"] | None = None
    mel_stats: str | None = None
    pros_stats: str | None = None
    rm_long_utt: bool = False
    max_utt_duration: PositiveFloat = 10.0
    frames_per_step: PositiveInt | None = None
    mel_segment_length: PositiveInt | None = None
    spec_max_len: PositiveInt | None = None
    sampling_rate: PositiveInt = SAMPLE_RATE
    vits_hop_size: PositiveInt = HOP

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.sampling_rate, self.vits_hop_size) != (SAMPLE_RATE, HOP):
            raise ValueError(f"EasyVC's features need sampling_rate {SAMPLE_RATE} and vits_hop_size {HOP}. Set those.")
        return self


@dataclass(frozen=True)
class Translation:
    tree: Munch
    notices: tuple[str, ...]  # what was assumed or ignored, for the user


def is_easyvc(tree: Tree) -> bool:
    return "config_version" not in tree and not (_TRAINING_KEYS | _EXTRACTION_KEYS).isdisjoint(tree)


def translate(given: Tree, timbrel_keys: Collection[str]) -> Translation:
    """Translate a training config. It may also hold top-level `timbrel_keys`, which win over what EasyVC's imply."""
    if _TRAINING_KEYS.isdisjoint(given):
        raise TimbrelError(
            "This is one of EasyVC's preprocess configs, and Timbrel needs none.",
            "Give the training config; what its dump lacks is computed.",
        )
    tree = deepcopy(given)
    decoder = _take_decoder(tree)
    cls = DECODERS[decoder]
    has_prosodic_net = _section(tree, "decoder_params").get("prosodic_rep_type") not in (None, "none")
    unused = _remove(tree, [*_UNUSED, *(f"decoder_params.{key}" for key in (*_UNUSED_PARAMS, *cls.unused))])
    vocoder = tree.pop("vocoder") if isinstance(tree.get("vocoder"), str) else None
    sections = {key: _section(tree, key) for key in ("decoder_params", "optimizer", "scheduler")}
    _remove(tree, sections)
    top, overrides = _parse_own_keys(_TopLevel, tree, timbrel_keys)
    trainer = TRAINERS[cls.trainer]
    params, overrides["decoder_params"] = _parse_own_keys(
        cls, sections["decoder_params"], trainer.settings_class.model_fields, "decoder_params"
    )
    if isinstance(overrides.get("ngpu"), int) and overrides["ngpu"] > 1:
        overrides["ngpu"] = "auto"

    lengths = {name: frames for name in _LENGTHS if (frames := getattr(top, name))}
    dotted = {key: frames for name, frames in lengths.items() for key in cls.lengths.get(name, ())}
    implied = parse_overrides(override_words({**params.translated(), **cls.fixed, **dotted}))
    widths, notices = implied.pop("widths"), list[str]()
    spectrum = _spectrum_name(top, cls.trainer, widths.get("mel"), vocoder, notices)
    prosody = _prosody_feature(top, has_prosodic_net, notices)
    translated: Tree = {
        "trainer": cls.trainer,
        "load_only_params": True,
        "spectrum": SPECTRA[spectrum].model_dump(),
        "prosody_inputs": _PROSODY_INPUTS[prosody],
        **_encoders(top, widths, overrides),
        **({} if "data" in overrides else _data(top, prosody)),
    }
    implied |= _optimisation(implied, sections["optimizer"], sections["scheduler"])
    if unused := unused + [name for name in lengths if name not in cls.lengths]:
        notices.append(f"These keys of the EasyVC config have no effect: {', '.join(unused)}.")
    if trainer.output == "mel" and vocoder not in (None, "none"):
        notices.append(f"The vocoder {vocoder} is not at hand, so Griffin-Lim makes the audio, which sounds rougher.")
    return Translation(merge(merge(translated, implied), overrides), tuple(notices))


def _take_decoder(tree: Tree) -> str:
    decoder, trainer = str(tree.pop("decoder", "")), tree.pop("trainer", None)
    if decoder not in DECODERS:
        raise TimbrelError(f"Bad setting decoder: EasyVC has none named '{decoder}'. {name_choices(decoder, DECODERS)}")
    if trainer not in (None, fitting := DECODERS[decoder].trainer):
        raise TimbrelError(f"Bad setting trainer: {trainer} cannot train the decoder {decoder}. Set it to {fitting}.")
    return decoder


def _spectrum_name(top: _TopLevel, trainer: str, bands: int | None, vocoder: str | None, notices: list[str]) -> str:
    """Return the key of `SPECTRA` that the config names or implies. `bands` is the decoder's stated output width."""
    makes_waves = TRAINERS[trainer].output == "wave"
    if top.mel_type is not None:
        name = top.mel_type.removeprefix("norm_")
    elif makes_waves:
        name = "vits_spec"
    else:
        name = _MEL_OF_VOCODER.get(vocoder or "", "bigvgan_mel" if bands == 100 else "ppgvc_mel")
        notices.append(f"The config names no mel_type, so {name} is used. Add mel_type=NAME for another.")
    if makes_waves != (name == "vits_spec"):
        fix = "vits_spec" if makes_waves else "ppgvc_mel, norm_mel or norm_bigvgan_mel"
        raise TimbrelError(f"Bad setting mel_type: {trainer} cannot train on {top.mel_type}. Set it to {fix}.")
    if bands not in (None, SPECTRA[name].n_mels):
        raise TimbrelError(
            f"The decoder's output is {bands} wide, but {top.mel_type or name} has {SPECTRA[name].n_mels} bands. "
            "Change mel_type, or the width in decoder_params (out_dim, output_dim or n_feats)."
        )
    return name


def _prosody_feature(top: _TopLevel, has_prosodic_net: bool, notices: list[str]) -> str | None:
    if top.pros_enc == "f0":
        if has_prosodic_net:
            raise TimbrelError("Bad setting pros_enc: EasyVC has no feature f0. Set it to ppgvc_f0, or to none.")
        notices.append(
            "pros_enc is f0, which is no feature, and the decoder has no prosodic_rep_type, so it gets no prosody. "
            "Add pros_enc=ppgvc_f0 to give it pitch."
        )
    return None if top.pros_enc in ("none", "f0") else top.pros_enc.removeprefix("norm_")


def _encoders(top: _TopLevel, widths: Tree, overridden: Collection[str]) -> Tree:
    """Return the `content` and `speaker` sections, after checking the `widths` that the decoder's keys state."""
    for section, name, known in (("content", top.ling_enc, WIDTHS), ("speaker", top.spk_enc, _SPEAKER_WIDTHS)):
        if section not in overridden and name in known and (stated := widths[section]) not in (None, known[name]):
            raise TimbrelError(
                f"decoder_params gives the {section} a width of {stated}, but {name} is {known[name]} wide. "
                "Change that width, or name the encoder that was meant."
            )
    dim = widths["speaker"] or _SPEAKER_WIDTHS.get(top.spk_enc, 256)
    return {
        "content": {"type": "easyvc", "name": top.ling_enc},
        "speaker": {"type": "easyvc", "name": top.spk_enc, "dim": dim},
    }


def _data(top: _TopLevel, prosody: str | None) -> Tree:
    places = top.model_dump(include={"dataset", "train_set", "dev_set", "dev_meta", "mel_stats", "pros_stats"})
    longest = top.max_utt_duration if top.rm_long_utt else None
    return {"data": top.train_meta, "easyvc": {**places, "prosody": prosody, "max_seconds": longest}}


class _InitialRate(Settings):
    init_lr: PositiveFloat = 1e-2


class _WarmUp(Settings):
    warm_up_step: PositiveInt = 4000


def _optimisation(implied: Tree, optimizer: Tree, scheduler: Tree) -> Tree:
    """Lay EasyVC's two sections over the `implied` ones. Timbrel's own settings check the keys that are passed on."""
    if implied["scheduler"]["type"] == "noam":
        rate, optimizer = _parse_own_keys(_InitialRate, optimizer, optimizer, "optimizer")
        warm_up, scheduler = _parse_own_keys(_WarmUp, scheduler, scheduler, "scheduler")
        # init_lr * min(step^-0.5, step * warm-up^-1.5) peaks as the warm-up ends, and Timbrel's lr is the peak.
        optimizer = {"lr": rate.init_lr / warm_up.warm_up_step**0.5, **optimizer}
        scheduler = {"warmup_steps": warm_up.warm_up_step, **scheduler}
    elif implied["scheduler"]["type"] == "linear":
        names = {"num_warmup_steps": "warmup_steps", "num_training_steps": "total_steps"}
        scheduler = {new: scheduler.pop(old) for old, new in names.items() if old in scheduler} | scheduler
    return {
        "optimizer": {"betas": _TORCH_BETAS, **implied["optimizer"], **optimizer},
        "scheduler": {**implied["scheduler"], **scheduler},
    }


def _section(tree: Tree, key: str) -> Tree:
    section = tree.get(key) or {}
    if not isinstance(section, dict):
        raise TimbrelError(f"Bad setting {key}: this is a section of `key: value` settings, but it is {section!r}.")
    return section


def _remove(tree: Tree, paths: Iterable[str]) -> list[str]:
    """Remove the keys at these dotted paths from `tree`, and return the paths that were there."""
    taken = []
    for path in paths:
        *parents, key = path.split(".")
        section: Any = tree
        for parent in parents:
            section = section.get(parent) if isinstance(section, dict) else None
        if isinstance(section, dict) and key in section:
            del section[key]
            taken.append(path)
    return taken


def _parse_own_keys(cls: type[S], given: Tree, timbrel_keys: Collection[str], section: str = "") -> tuple[S, Tree]:
    """Split a section into EasyVC's keys, validated as `cls`, and the `timbrel_keys`. Any other key is refused."""
    rest = {key: value for key, value in given.items() if key in timbrel_keys and key not in cls.model_fields}
    for key in given.keys() - rest.keys() - cls.model_fields.keys():
        choices = name_choices(shortened(str(key)), {*cls.model_fields, *timbrel_keys}, most=80)
        raise TimbrelError(
            f"Bad setting {section}{'.' if section else ''}{shortened(str(key))}: unknown key. {choices}"
        )
    return parse_settings(cls, {key: value for key, value in given.items() if key not in rest}, section), rest
