"""Making a voice from some recordings: the training loop runs configs/clone.yaml on features that stay in memory."""

import math
import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from dataset.cache.store import FeatureStore
from dataset.corpus import Corpus, Item
from dataset.extractors import extract
from dataset.recordings import Recording, printable
from model.base import base_statistics
from model.export import check_name, export_voice
from model.files.frames import Frames
from model.settings import ModelSettings
from model.stored import StoredModel
from timbrel.conversion.analysis.features import FeatureExtractor
from timbrel.conversion.files import Sources, expand
from timbrel.conversion.models.references import References
from timbrel.conversion.models.stored_frames import merged_rows, similar_groups
from timbrel.conversion.pipeline import Progress
from timbrel.training.config.loading import SHIPPED_CONFIGS, Config, load_config
from timbrel.training.config.settings import RunSettings
from timbrel.training.data.prepare import build_extractors, measure
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.hardware import Hardware
from timbrel.training.loop import Loop
from timbrel.training.setup.plan import Plan
from timbrel.training.setup.run_folder import RunFolder
from timbrel.training.setup.versions import current_versions
from util.audio.core import Audio
from util.config.settings import parse_settings
from util.devices import choose_device
from util.errors import TimbrelError
from util.files import clear_partial_files, output_path
from util.log import log, with_progress
from util.process.signals import StopRequest

_LEAST_SECONDS, _LEAST_SPEECH_SECONDS = 2.95, 1.5  # of the recordings, and of the speech in them
_STEPS_AT_TEN_SECONDS, _STEPS_POWER = 160, 0.62
_LEAST_RETRIEVAL_SECONDS, _FULL_RETRIEVAL_SECONDS = 30, 90  # less speech lacks many sounds
_MOST_FRAMES = 15_000  # that are merged for retrieval
_ITEM_FRAMES, _LEAST_ITEMS = 250, 32  # items are alike in length, since each is drawn equally often
_ANALYSIS_SHARE = 0.1  # of the time


def clone(
    recordings: Sources,
    output: str | os.PathLike[str],
    *,
    device: str | None = None,
    overwrite: bool = False,
    keep_other_speakers: bool = False,
    progress: Progress | None = None,
) -> Path:
    """Make a voice of the one person in `recordings`, and write it to `output`, a .safetensors file.

    `recordings` is a file, a folder, a glob or (samples, rate), or a list of those. `device` defaults to a GPU if there
    is one. `progress` is called with the share that is done, and may raise any exception to cancel.
    The speech of anyone but the person who speaks most is left out, unless you `keep_other_speakers`.
    """
    check_name(path := output_path(output))
    if path.is_dir() or (path.exists() and not overwrite):
        raise TimbrelError(
            f"{path} exists.", "Choose another output, or add --overwrite (overwrite=True).", "overwrite"
        )
    given, where = [one.audio for one in expand(recordings)], choose_device(device)
    references = References(given, FeatureExtractor(recipe().settings, None, where))
    if not keep_other_speakers:
        references.skip_other_speakers("If it is all one person, add --keep-other-speakers.")
    if references.seconds < _LEAST_SECONDS or references.speech_seconds < _LEAST_SPEECH_SECONDS:
        raise TimbrelError(
            f"A voice needs three seconds of speech, and the recordings hold {references.speech_seconds:.1f}.",
            "Give ten seconds or more.",
        )
    log.info(f"Found {references.speech_seconds:.0f} seconds of usable speech. {_advice(references.speech_seconds)}")
    stored, frames = cloned(references, printable(path.stem), where, progress or (lambda share: None))
    clear_partial_files(path.parent)
    export_voice(stored, path, {0: frames} if frames else None, overwrite)
    log.info(f"Wrote {path}")
    return path


def recipe(steps: int = 1000) -> Config:
    config = load_config(SHIPPED_CONFIGS / "clone.yaml", {"max_steps": steps, "scheduler.total_steps": steps})
    return replace(config, settings=config.settings.pinned())


def tuning_steps(seconds: float) -> int:
    """Choose the number of steps for this much speech. More would lose words, as the decoder learns it by heart."""
    return max(30, round(_STEPS_AT_TEN_SECONDS * (seconds / 10) ** _STEPS_POWER))


def cloned(
    references: References, name: str, device: torch.device, progress: Progress
) -> tuple[StoredModel, Frames | None]:
    """Tune the shipped base on the references, as the speaker `name`. Enough speech also gives merged frames."""
    config = recipe(steps := tuning_steps(references.speech_seconds))
    settings, ticks = config.settings, with_progress(range(steps + 1), "Tuning", "step")
    corpus = _corpus(list(references.speech()), name, settings, device, progress)
    statistics = measure(corpus).model_copy(update=base_statistics(StoredModel.of_base(str(settings.base))))
    hardware, versions = (
        Hardware("cuda" if device.type == "cuda" else "cpu", 1, None),
        current_versions(settings.trainer),
    )
    # Without a checkpoint manager the loop touches no folder.
    plan = Plan(config, RunFolder(Path(os.devnull)), "", None, hardware, corpus, statistics, versions, False)
    on_device = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
    with on_device, torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad(), closing(ticks):
        next(ticks)
        loop = Loop(plan, Ranks(), StopRequest())
        loop.after_step = lambda: progress(_ANALYSIS_SHARE + (1 - _ANALYSIS_SHARE) * next(ticks) / steps)
        loop.run()
    weights = {key: weight.cpu() for key, weight in loop.state.voice.trainer.state_dict().items()}
    retrieval, frames = settings.retrieval * _retrieval_share(references.speech_seconds), None
    if retrieval:
        chunks = dict.fromkeys(item.audio_hash for item in corpus.items["train"])
        content = torch.from_numpy(np.concatenate([corpus.store.read(one, ["content"])["content"] for one in chunks]))
        single = {"content": content[:_MOST_FRAMES]}
        frames = merged_rows([content], similar_groups(single, settings.spectrum.clock, statistics.of_content()))
    own = settings.model_dump(mode="json", include=set(ModelSettings.model_fields)) | {"retrieval": retrieval}
    minutes = loop.state.progress.seconds / 60
    model = parse_settings(ModelSettings, own)
    return StoredModel(Path(name), model, statistics, weights, {}, steps, minutes, versions), frames


def _retrieval_share(seconds: float) -> float:
    return float(np.interp(seconds, (_LEAST_RETRIEVAL_SECONDS, _FULL_RETRIEVAL_SECONDS), (0, 1)).round(2))


def _advice(seconds: float) -> str:
    return "Two minutes would sound more like the person." if seconds < _FULL_RETRIEVAL_SECONDS else "That is plenty."


class _MemoryStore(FeatureStore):
    def __init__(self, features: dict[str, dict[str, np.ndarray]]) -> None:
        self._features = features

    @property
    def names(self) -> Collection[str]:
        return next(iter(self._features.values())).keys()

    def read(self, audio_hash: str, names: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: self._features[audio_hash][name] for name in names}


def _corpus(
    speech: Sequence[Audio], name: str, settings: RunSettings, device: torch.device, progress: Progress
) -> Corpus:
    extractors, features, items = build_extractors(settings, device), {}, []
    wanted = {key: one for key, one in extractors.by_name.items() if key != "wave"}
    for number, audio in enumerate(with_progress(speech, "Analysing", "chunk")):
        progress(_ANALYSIS_SHARE * number / len(speech))
        features[key := str(number)] = extract(audio, wanted)
        frames, recording = len(features[key]["mel"]), Recording(Path(name), f"chunk {key}", name, None)
        for part in np.array_split(range(frames), math.ceil(frames / _ITEM_FRAMES)):
            items.append(Item(recording, key, 0, int(part[0]), len(part)))
    items *= math.ceil(_LEAST_ITEMS / len(items))  # or a batch could not be filled
    content, store = extractors.content, _MemoryStore(features)
    return Corpus(
        (name,), {"train": items, "valid": [], "test": []}, store, settings.spectrum, content.clock, content.dim, []
    )
