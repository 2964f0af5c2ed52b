"""What several tests of training share."""

import os

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import fresh_voice, steady_settings
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.hardware import Hardware
from timbrel.training.step import StepRunner


def fault(kind, recording="''", from_step=1):
    return f"decoder_params.sampling={{kind: {kind}, recording: {recording}, from_step: {from_step}}}"


def events(run):
    return EventAccumulator(str(run / "tb")).Reload()


CPU = Hardware("cpu", 1, None)
LENGTHS = [31, 25, 9, 7]  # uneven, so that a mean of means would be wrong


def runner_for(model, *overrides, hardware=CPU, ranks=None):
    settings = steady_settings(model, *overrides)
    trainer = fresh_voice(settings).trainer
    return settings, trainer, StepRunner(trainer, settings, hardware, ranks or Ranks())


def weights(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)
