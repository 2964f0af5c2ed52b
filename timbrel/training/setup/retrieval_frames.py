"""Keeping a sample of each speaker's frames with the run, so that retrieval and export need none of its data."""

from collections.abc import Sequence

import torch

from dataset.corpus import Item
from dataset.statistics import excerpts, items_by_speaker
from model.files.frames import FILE_NAME, Frames, find_frames, frames_in, source_of_frames, write_frames
from model.files.tensors import TensorFile
from timbrel.conversion.models.stored_frames import similar_groups
from timbrel.training.setup.plan import Plan
from util.seeds import derive_seed

_MOST_OF_A_SPEAKER, _MOST_OF_ALL = 15_000, 45_000  # five and fifteen minutes at 50 Hz; 1.9 kB each by default


def keep_frames(plan: Plan) -> None:
    """Write the run's frames for retrieval, unless it resumes with the same training items."""
    corpus, resumes = plan.corpus, plan.start is not None and plan.start.resumes
    if not plan.config.settings.task.has_targets:
        return
    source = f"{derive_seed(*sorted(f'{one.audio_hash} {one.speaker}' for one in corpus.items['train'])):x}"
    if resumes and source_of_frames(plan.folder.path) == source:
        return
    items = dict(zip(corpus.speakers, items_by_speaker(corpus), strict=True))
    frames = [
        _sampled(plan, items[name]) if items.get(name) else _inherited(plan, name) for name in plan.statistics.speakers
    ]
    write_frames(plan.folder.path, plan.run_id, source, frames)


def find_run_frames(plan: Plan) -> TensorFile | None:
    """Open the file that `keep_frames` has written."""
    return find_frames(plan.folder.path / FILE_NAME, plan.run_id)


def _sampled(plan: Plan, items: Sequence[Item]) -> Frames:
    corpus, gives_mel = plan.corpus, plan.config.settings.trainer_class.output == "mel"
    most = min(_MOST_OF_A_SPEAKER, max(1, _MOST_OF_ALL // len(corpus.speakers)))
    found = excerpts(corpus, items, most, ("prosody", "mel") if gives_mel else ())
    frames = {name: torch.from_numpy(values).half() for name, values in found.items()}
    clock = torch.tensor([corpus.content_clock.period, corpus.content_clock.first], dtype=torch.float64)
    frames |= {"clock": clock} if gives_mel else {}
    return {**frames, "groups": similar_groups(frames, corpus.spectrum.clock, plan.statistics.of_content())}


def _inherited(plan: Plan, speaker: str) -> Frames:
    """Read a speaker's frames from the run that this one starts from. They are empty if it has none that fit."""
    start = plan.start
    if not start or speaker not in start.statistics.speakers or start.changes(plan.config.settings, ["content"]):
        return {}
    file = find_frames(start.path, start.run_id)
    return {} if file is None else frames_in(file, start.statistics.speakers.index(speaker))
