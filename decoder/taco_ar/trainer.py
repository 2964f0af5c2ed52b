"""Tacotron AR's loss and synthesis."""

from torch import Tensor

from decoder.base import Setup, Step, Trainer
from decoder.layers.masking import frame_l1
from decoder.taco_ar.network import TacotronAR
from decoder.taco_ar.settings import TacoARSettings
from util.batch import Batch


class TacoARTrainer(Trainer):
    settings_class = TacoARSettings
    features = frozenset({"content", "prosody", "mel"})
    loss_weights = {"generator": {"mel": 1.0}}
    output = "mel"

    def __init__(self, settings: TacoARSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.schedule = settings.scheduled_sampling
        self.network = TacotronAR(settings, setup)

    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        # Validation is always teacher-forced, so that its curve means one thing throughout.
        own_share = self.schedule.rate_at(step.number) if self.training else 0.0
        return {"mel": frame_l1(self.network(batch, own_share), batch.mel, batch.mask)}

    def synthesize(self, batch: Batch) -> Tensor:
        return self.network.generate(batch)
