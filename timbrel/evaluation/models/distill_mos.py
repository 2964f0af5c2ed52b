"""Distill-MOS (Stahl and Gamper, 2025), which predicts ratings of speech quality, with its makers' weights."""

import torch

from util.audio.core import Audio, to_16k
from util.pretrained import packaged_weights


class DistillMos:
    """Unlike DNSMOS, it hears wrong phases, as those of Griffin-Lim."""

    name = "distill_mos"

    def __init__(self, device: torch.device) -> None:
        path, self.revision = packaged_weights("distillmos", "weights/distill_mos_v7.pt", "distillmos")
        from distillmos import ConvTransformerSQAModel

        with torch.random.fork_rng(devices=[]):  # a run's own random numbers must not depend on its validation
            network = ConvTransformerSQAModel(load_weights=False)  # which would print
        network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True)["model"])
        self._network, self._device = network.to(device).eval(), device

    @torch.inference_mode()
    def rate(self, audio: Audio) -> float:
        """From 1 to 5: the mean over windows of 7.68 seconds, at most a second apart. A shorter clip is padded."""
        return float(self._network(torch.from_numpy(to_16k(audio))[None].to(self._device)))
