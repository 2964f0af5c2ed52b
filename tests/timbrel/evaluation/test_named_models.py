"""The evaluation models that papers name. Their published weights are not at hand, so these are small and random."""

import sys

import pytest
import torch

from tests.helpers import demo_audio
from tests.model.test_speaker import save_tiny_ecapa
from timbrel.evaluation.models import EvaluationModels
from timbrel.evaluation.models.naturalness import Dnsmos, Utmos
from timbrel.evaluation.settings import EvaluationModelSettings

HUBCONF = """
import torch, speechmos

class Network(torch.nn.Linear):
    def forward(self, wave, sr):
        return super().forward(torch.tensor([[wave.size(1) / sr]]))[0]

def utmos22_strong(progress=True, pretrained=True):
    assert not pretrained and speechmos.IS_THEIRS
    return Network(1, 1)
"""


def load(role, name):
    return EvaluationModels.load(EvaluationModelSettings(**{role: name}), torch.device("cpu"), only=[role])


def test_ecapa_scores_and_is_named_with_its_revision(tmp_path):
    save_tiny_ecapa(tmp_path)
    models = load("speaker", str(tmp_path))
    assert models.speaker.embed(demo_audio("john", 1)).shape == (6,)
    assert len(models.identities()["speaker"]["revision"]) == 40


def test_utmos_comes_through_torch_hub_with_safe_weights_and_leaves_dnsmos_usable(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (code := tmp_path / "hub" / f"tarepan_SpeechMOS_{Utmos.revision}" / "speechmos").mkdir(parents=True)
    (code / "__init__.py").write_text("IS_THEIRS = True")
    (code.parent / "hubconf.py").write_text(HUBCONF)
    (weights := tmp_path / "hub/checkpoints/utmos22_strong_step7459_v1.pt").parent.mkdir()
    torch.save({"weight": torch.ones(1, 1), "bias": torch.zeros(1)}, weights)
    models, audio = load("naturalness", "utmos"), demo_audio("john", 1)
    assert models.naturalness.rate(audio) == pytest.approx(audio.seconds, abs=1e-3)
    assert models.identities()["naturalness"] == {"name": "utmos", "revision": Utmos.revision}
    assert "speechmos" not in sys.modules and 1 < Dnsmos().rate(audio) < 5
    torch.save(print, weights)
    assert "Cannot download or load UTMOS" in load("naturalness", "utmos").missing["naturalness"]
