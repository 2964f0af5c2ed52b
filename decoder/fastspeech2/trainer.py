"""FastSpeech2's network and losses."""

from torch import Tensor, nn

from decoder.base import Setup, Step, Trainer
from decoder.conditioning import Conditioning
from decoder.fastspeech2.settings import FS2Settings
from decoder.layers.masking import frame_l1
from decoder.layers.mel import MelScale
from decoder.layers.tacotron import Postnet
from decoder.layers.transformer import Transformer
from util.batch import Batch


class FastSpeech2(nn.Module):
    def __init__(self, settings: FS2Settings, setup: Setup) -> None:
        super().__init__()
        width, n_mels = settings.width, setup.spectrum.n_mels
        self.conditioning = Conditioning(setup, width, settings.content_kernel, Transformer(width, settings.encoder))
        self.decoder = Transformer(width, settings.decoder, setup.speaker_dim)
        self.to_mel = nn.Linear(width, n_mels)
        self.postnet = Postnet(n_mels, settings.postnet) if settings.postnet.layers else None
        self.scale = MelScale(setup)

    def forward(self, batch: Batch) -> list[Tensor]:
        """Return the decoder's log-mel (B, T, n_mels), and then the postnet's if there is one."""
        frames, speaker = self.conditioning(batch)
        stages = [self.to_mel(self.decoder(frames, batch.mask, speaker))]
        if self.postnet is not None:
            stages.append(self.postnet(stages[0], batch.mask))
        return [self.scale.restore(stage) for stage in stages]


class FS2Trainer(Trainer):
    settings_class = FS2Settings
    features = frozenset({"content", "prosody", "mel"})
    loss_weights = {"generator": {"mel": 1.0, "postnet": 1.0}}
    output = "mel"

    def __init__(self, settings: FS2Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.network = FastSpeech2(settings, setup)

    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        stages = zip(("mel", "postnet"), self.network(batch), strict=False)
        return {name: frame_l1(mel, batch.mel, batch.mask) for name, mel in stages}

    def synthesize(self, batch: Batch) -> Tensor:
        return self.network(batch)[-1]
