"""A plug-in with batch norm, which goes wrong to order."""

import time
from typing import Literal

import torch
from torch import nn

from timbrel import Conditioning, Settings, Trainer


class Fault(Settings):
    kind: Literal["nan_loss", "nan_gradient", "error", "memory", "hang", "stuck", "unrepeatable"] | None = None
    recording: str = ""  # only in batches that have it
    from_step: int = 1


class TrialSettings(Settings):
    ballast: int = 0  # stored numbers, which make a save take time
    sampling: Fault = Fault()  # the one section that may change as a run resumes


class TrialTrainer(Trainer):
    settings_class = TrialSettings
    features = frozenset({"content", "prosody", "mel"})
    loss_weights = {"generator": {"mel": 1.0}}
    output = "mel"

    def __init__(self, settings, setup):
        super().__init__(settings, setup)
        self.fault = settings.sampling
        self.conditioning = Conditioning(setup, setup.speaker_dim)
        self.norm = nn.BatchNorm1d(setup.speaker_dim)
        self.out = nn.Linear(setup.speaker_dim, setup.spectrum.n_mels)
        self.register_buffer("ballast", torch.ones(settings.ballast))

    def synthesize(self, batch, spoil=0.0):
        frames, speaker = self.conditioning(batch)
        valid, normed = batch.mask[..., 0], torch.zeros_like(frames, dtype=torch.float32)
        normed[valid] = self.norm((frames + speaker[:, None])[valid] + spoil)
        return self.out(normed) - 5

    def losses(self, phase, batch, step):
        is_due = self.training and step.number + 1 >= self.fault.from_step
        fault = self.fault.kind if is_due and any(self.fault.recording in name for name in batch.names) else None
        if fault == "error":
            raise KeyError("on purpose")
        if fault == "memory":
            torch.empty(2**55)
        if fault in ("hang", "stuck"):
            print("Hanging.", flush=True)
            try:
                for _ in range(6000):  # one long sleep would miss a signal that reached another thread
                    time.sleep(0.1)
            finally:
                time.sleep(600 if fault == "stuck" else 0)  # as a step that is in native code cannot be interrupted
        if fault == "unrepeatable":
            torch.zeros(2).put_(torch.tensor([0, 0]), torch.ones(2))
        mel = self.synthesize(batch, torch.nan if fault == "nan_loss" else 0.0)
        error = torch.where(batch.mask, mel - batch.mel, 0).square().mean(dim=2).sum()
        return {"mel": error + (0 * error).sqrt() if fault == "nan_gradient" else error}
