"""The causal encoder's trainer: from noisy audio, it learns what the offline extractors found in the clean."""

import math

import torch
from torch import Tensor, nn

from decoder.base import Setup, Step, Trainer
from decoder.conditioning import align
from decoder.layers.masking import masked, sample_mask, take_frames
from model.causal import network, pitch
from model.causal.augmentation import EncoderInput, augmented, resampled
from model.causal.network import STRIDE, CausalEncoder
from model.causal.settings import MOST_LOOK_AHEAD, CausalEncoderSettings
from util.audio.core import RATE, SPEECH_LEVEL
from util.audio.spectrum import Spectrum
from util.batch import Batch
from util.errors import TimbrelError
from util.pretrained import load_network

_QUIETEST_SPEECH = math.log(SPEECH_LEVEL) - 3.0  # as ln RMS: 26 dB down
_CONSONANT_SECONDS, _MARGIN_SECONDS = 0.2, 0.04
_TRANSPOSITIONS = (1, 1, 2, 1, 1, 3)  # speeds of the pitch tracker's input, since speech has no high notes
_PITCH_SPREAD = 0.7  # the deviation of the soft F0 target, in the tracker's steps
_MEAN_POSITIONS = 400  # the mean of this many of Whisper's position embeddings replaces them all


class CausalEncoderTrainer(Trainer):
    """Distils the teachers behind `Batch.content` and the prosody. Every loss is counted in mel frames."""

    settings_class = CausalEncoderSettings
    features = frozenset({"content", "prosody", "wave"})
    loss_weights = {"generator": {"teacher": 1.0, "speech": 0.05, "pitch": 0.05, "voicing": 0.05}}
    tallied = ("f0_errors",)
    output = "content"
    converts = False

    def __init__(self, settings: CausalEncoderSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.settings, self._spectrum = settings, setup.spectrum
        self.encoder = CausalEncoder(settings.encoder, setup.content_dim)
        if setup.content_statistics is not None:
            self.encoder.content_mean.copy_(setup.content_statistics[0])
            self.encoder.content_deviation.copy_(setup.content_statistics[1])

    @classmethod
    def check(cls, settings: CausalEncoderSettings, spectrum: Spectrum) -> None:
        if spectrum.convention != "timbrel":
            raise TimbrelError("Bad setting spectrum.convention: a causal encoder takes only timbrel. Leave it out.")

    @torch.no_grad()
    def initialise(self) -> None:
        if (name := self.settings.pretrained) is None:
            return
        from transformers import WhisperModel

        advice = "Set decoder_params.pretrained to a Whisper model's folder, or to null for random weights."
        whisper, own = load_network(WhisperModel, name, advice, decoder_layers=0).encoder, self.encoder
        config, sizes, n_mels = whisper.config, own.sizes, own.conv1.in_channels
        theirs = {"width": config.d_model, "heads": config.encoder_attention_heads}
        theirs |= {"filter_channels": config.encoder_ffn_dim, "layers": min(sizes.layers, config.encoder_layers)}
        if sizes.model_dump(include=set(theirs)) != theirs or config.num_mel_bins != n_mels:
            raise TimbrelError(f"{name} needs decoder_params.encoder={theirs}, and {n_mels} mel bands. {advice}")
        pairs = [(own.conv1, whisper.conv1), (own.conv2, whisper.conv2)]
        own.offset.copy_(whisper.embed_positions.weight[:_MEAN_POSITIONS].mean(dim=0))
        for layer, given in zip(own.layers.children(), whisper.layers, strict=False):
            attention = given.self_attn
            query, key, value = attention.q_proj, attention.k_proj, attention.v_proj
            layer.get_parameter("qkv.weight").copy_(torch.cat([query.weight, key.weight, value.weight]))
            layer.get_parameter("qkv.bias").copy_(torch.cat([query.bias, 0 * query.bias, value.bias]))
            parts = {"attention_norm": given.self_attn_layer_norm, "out": attention.out_proj}
            parts |= {"filter_norm": given.final_layer_norm, "expand": given.fc1, "contract": given.fc2}
            pairs += [(layer.get_submodule(part), one) for part, one in parts.items()]  # type: ignore[misc]
        for module, given in pairs:
            module.load_state_dict(given.state_dict())

    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        look_ahead, transposition = self.settings.look_ahead, 1
        if self.training:
            look_ahead = look_ahead if step.number % 2 else step.number // 2 % (MOST_LOOK_AHEAD + 1)
            transposition = _TRANSPOSITIONS[step.number % len(_TRANSPOSITIONS)]
        audio = self._input(batch)
        return self._encoder_losses(batch, audio, look_ahead) | self._pitch_losses(batch, audio, transposition, step)

    def synthesize(self, batch: Batch) -> Tensor:
        return self.encoder.as_teacher(self._analysed(self._input(batch), self.settings.look_ahead).content)

    def _input(self, batch: Batch) -> EncoderInput:
        wave, rate = masked(batch.wave, sample_mask(batch.mask, self._spectrum.hop_length)), self._spectrum.sample_rate
        with torch.autocast(wave.device.type, enabled=False):
            return augmented(wave, rate, batch.seeds) if self.training else resampled(wave, rate)

    def _analysed(self, audio: EncoderInput, look_ahead: int) -> network.Analysis:
        wave = nn.functional.pad(audio.wave, (0, -audio.wave.size(1) % STRIDE))
        return self.encoder(wave, self.encoder.initial_state(len(wave), look_ahead, streaming=False))[0]

    def _aligned(self, batch: Batch, audio: EncoderInput, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the fractional mel frames (B, S) at `samples` (S,) of the input, with two masks.

        The first says where those frames exist, and the second where their speech has not been left out as well.
        """
        places, last = self._frames_per_sample(audio) * samples, batch.mask.sum(dim=1) - 1
        exists = (places >= 0) & (places <= last)
        return places.clamp_min(0).minimum(last), exists, exists & (samples >= audio.onset)

    def _frames_per_sample(self, audio: EncoderInput) -> float:
        return audio.speed / RATE / self._spectrum.clock.period

    def _encoder_losses(self, batch: Batch, audio: EncoderInput, look_ahead: int) -> dict[str, Tensor]:
        encoder, (content, speech) = self.encoder, self._analysed(audio, look_ahead)
        centres = network.CENTRE + STRIDE * (torch.arange(content.size(1), device=content.device) - look_ahead)
        places, exists, is_audible = self._aligned(batch, audio, centres)
        positions = align(masked(batch.content_position[..., None], batch.mask), places, exists[..., None])[..., 0]
        target = (align(batch.content, positions, exists[..., None]) - encoder.content_mean) / encoder.content_deviation
        is_speech = take_frames(self._speech_labels(batch), places.round().long())[..., 0] * is_audible
        cross_entropy = nn.functional.binary_cross_entropy_with_logits(speech, is_speech, reduction="none")
        weight = STRIDE * self._frames_per_sample(audio)
        return {
            "teacher": weight * masked((content - target).square().mean(dim=2), is_audible).sum(),
            "speech": weight * masked(cross_entropy, exists).sum(),
        }

    def _speech_labels(self, batch: Batch) -> Tensor:
        """Label as speech, with a 1 in (B, T, 1), every loud frame that is near a voiced one."""

        def dilated(values: Tensor, seconds: float) -> Tensor:
            reach = round(seconds / self._spectrum.clock.period)
            return nn.functional.max_pool1d(masked(values, batch.mask[..., 0]), 2 * reach + 1, 1, reach)

        is_loud = batch.energy > _QUIETEST_SPEECH
        return dilated(dilated(batch.voiced, _CONSONANT_SECONDS) * is_loud, _MARGIN_SECONDS)[..., None]

    def _pitch_losses(self, batch: Batch, audio: EncoderInput, transposition: int, step: Step) -> dict[str, Tensor]:
        tracker, wave = self.encoder.pitch, nn.functional.avg_pool1d(audio.wave, transposition, ceil_mode=True)
        wave = nn.functional.pad(wave, (0, -wave.size(1) % pitch.HOP))
        logits, voicing, _ = tracker(wave, tracker.initial_state(len(wave)))
        centres = transposition * (pitch.CENTRE + pitch.HOP * torch.arange(logits.size(1), device=wave.device))
        places, exists, is_audible = self._aligned(batch, audio, centres)
        known = masked(torch.stack([batch.pitch, batch.voiced], dim=2), batch.mask)
        hz, voiced = align(known, places, exists[..., None]).unbind(2)
        hz, is_voiced = (hz * audio.speed * transposition).clamp_min(1), (voiced > 0.5) & is_audible
        target = (-((tracker.steps - pitch.step_of(hz)[..., None]) / _PITCH_SPREAD).square() / 2).softmax(dim=2)
        cross_entropy = nn.functional.binary_cross_entropy_with_logits(voicing, is_voiced.float(), reduction="none")
        if not self.training:  # the share of voiced frames that are off by over a semitone
            is_off = (tracker.log_hz(logits) - hz.log()).abs() > math.log(2) / 12
            step.tally("f0_errors", int((is_off & is_voiced).sum()), int(is_voiced.sum()))
        weight = transposition * pitch.HOP * self._frames_per_sample(audio)
        return {
            "pitch": weight * masked(-(target * logits.log_softmax(dim=2)).sum(dim=2), is_voiced).sum(),
            "voicing": weight * masked(cross_entropy, exists).sum(),
        }
