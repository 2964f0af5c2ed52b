import shutil

import pytest
import torch
from torch._inductor import config as inductor_config

from decoder.base import Step
from decoder.grad_tts.unet import UNet
from tests.helpers import DEVICES, fresh_voice, made_up_batch, python, steady_settings
from timbrel.training.hardware import CompiledParts

pytestmark = pytest.mark.slow

OVERRIDES = {
    "flow": ["estimator.width=16", "speaker_dropout=0", "sampling.guidance=0"],
    "grad_tts": ["unet.channels=[4,6]"],
}


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", OVERRIDES)
def test_compiled_parts_give_the_same_gradients_and_compile_once_for_all_sizes(model, device):
    settings = steady_settings(model, *(f"decoder_params.{override}" for override in OVERRIDES[model]))
    trainer = fresh_voice(settings).trainer.to(device)
    # The transformer blocks of Grad-TTS's prior are the flow decoder's, so only its U-Net is compiled here.
    part = next((module for module in trainer.modules() if isinstance(module, UNet)), trainer)
    parts, names = CompiledParts(part, is_on=True), list(trainer.state_dict())

    def gradients(lengths):
        losses = trainer.losses("generator", made_up_batch(settings, lengths).to(torch.device(device)), Step(0))
        return torch.autograd.grad(sum(losses.values()), list(trainer.parameters()))

    # Probing the compiler for each vector instruction set would take longer than the compilation.
    with parts.in_use(), inductor_config.patch({"cpp.vec_isa_ok": True, "cpp.simdlen": 256, "compile_threads": 1}):
        gradients([31, 20, 9])
        assert torch._dynamo.utils.counters["stats"]["unique_graphs"]
        with torch.compiler.set_stance("fail_on_recompile"):
            compiled = gradients([45, 45, 7, 12, 30])
    torch.testing.assert_close(compiled, gradients([45, 45, 7, 12, 30]), atol=2e-3, rtol=1e-3)
    assert list(trainer.state_dict()) == names


def test_without_a_compiler_the_message_says_what_to_do(script, tmp_path):
    environment = {"CXX": str(tmp_path / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    result = python(*script("flow", "compile=true"), cwd=tmp_path, **environment)
    assert result.returncode == 2 and "needs a C++ compiler" in result.stderr and "Traceback" not in result.stderr
