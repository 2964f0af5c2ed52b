"""A neural vocoder: one that Timbrel has trained, or a published one."""

from functools import cached_property
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from model.files.checkpoints import is_run
from model.prosody.swift import SwiftF0Settings
from model.vocoder.architecture import StoredVocoder
from model.vocoder.base import F0
from model.vocoder.griffin_lim import GriffinLim, GriffinLimSettings
from model.vocoder.published.reading import PublishedKind, read_published
from model.vocoder.trainable.stored import TrainedArchitecture, read_trained
from util.audio.core import Audio
from util.audio.features import Extractor
from util.audio.spectrum import Spectrum
from util.config.settings import Settings
from util.errors import TimbrelError
from util.files import user_path
from util.pretrained import check_shapes, shapes_of

Architecture = Annotated[TrainedArchitecture | PublishedKind, Field(discriminator="type")]


class NeuralSettings(Settings):
    type: Literal["neural"] = "neural"
    name: str  # a run's folder, a checkpoint, a hub name, or a published vocoder's folder or file
    revision: str | None = None

    def open(self) -> StoredVocoder:
        if is_run(place := user_path(self.name)):
            return read_trained(place)
        return read_published(self.name, self.revision)

    def build(self, spectrum: Spectrum, device: torch.device) -> "NeuralVocoder":
        return NeuralVocoder(self.open(), spectrum, device)


class NeuralVocoder:
    def __init__(self, stored: StoredVocoder, spectrum: Spectrum, device: torch.device) -> None:
        stored.check_fits(spectrum)
        self._spectrum, self._device, self._takes_f0 = spectrum, device, stored.architecture.takes_f0
        with torch.random.fork_rng(devices=[]):  # a run's own random numbers must not depend on its vocoder
            network, weights = stored.architecture.build(), stored.weights()
        try:
            check_shapes(weights, shapes_of(network))
        except ValueError as error:
            raise TimbrelError(
                f"The weights of the vocoder in {stored.name} do not fit its network: {error} Get the file again."
            ) from error
        network.load_state_dict(weights)
        self._network = network.to(device).eval()

    @torch.no_grad()
    def __call__(self, log_mel: Tensor, f0: F0 | None = None) -> Tensor:
        inputs = [log_mel]
        if self._takes_f0:
            inputs.append(torch.stack(tuple(f0 or self._f0_of(log_mel)), dim=1))
        return self._network(*(one[None].float().to(self._device) for one in inputs))[0].cpu()

    def _f0_of(self, log_mel: Tensor) -> F0:
        """Track the F0 in a Griffin-Lim rendering of the mel spectrogram."""
        wave = GriffinLim(GriffinLimSettings(), self._spectrum)(log_mel).nan_to_num(0, 0, 0)
        return F0.of(self._tracker(Audio(wave.numpy(), self._spectrum.sample_rate))[: len(log_mel)])

    @cached_property
    def _tracker(self) -> Extractor:
        return SwiftF0Settings().build(self._spectrum)
