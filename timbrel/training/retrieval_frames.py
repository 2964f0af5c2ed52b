"""Keeping a sample of each speaker's content with the run, so that retrieval and export need none of its data."""

import torch

from dataset.statistics import content_frames, items_by_speaker
from model.files.frames import FILE_NAME, find_frames, frame_tensors, frames_in, write_frames
from timbrel.training.plan import Plan

_MOST_OF_A_SPEAKER, _MOST_OF_ALL = 15_000, 45_000  # five and fifteen minutes at 50 Hz; 1.5 kB each by default


def keep_frames(plan: Plan) -> None:
    corpus, resumes = plan.corpus, plan.start is not None and plan.start.resumes
    if not plan.config.settings.trainer_class.converts or (resumes and (plan.folder.path / FILE_NAME).is_file()):
        return
    most = min(_MOST_OF_A_SPEAKER, max(1, _MOST_OF_ALL // len(corpus.speakers)))
    items = dict(zip(corpus.speakers, items_by_speaker(corpus), strict=True))
    frames = [
        torch.from_numpy(content_frames(corpus, items[name], most)).half()
        if items.get(name)
        else _inherited(plan, name)
        for name in plan.statistics.speakers
    ]
    write_frames(plan.folder.path, plan.run_id, frame_tensors(frames))


def _inherited(plan: Plan, speaker: str) -> torch.Tensor:
    """From the run that this one starts from, if that has them; else empty."""
    start, frames = plan.start, None
    if start and speaker in start.statistics.speakers and not start.changes(plan.config.settings, ["content"]):
        file = find_frames(start.path, start.run_id)
        frames = None if file is None else frames_in(file, start.statistics.speakers.index(speaker))
    return torch.empty(0) if frames is None else frames
