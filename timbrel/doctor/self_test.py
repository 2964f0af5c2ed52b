"""The self-test, in which each decoder takes a few steps of the real loop on this machine's devices.

The optimiser is SGD, so the weights change by a sum of the gradients, and two runs can be compared by that.
"""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dataset.recordings import DEMO_CORPUS
from timbrel.training.checkpoints.resume import ResumePoint
from timbrel.training.config.loading import load_config
from timbrel.training.distributed.launch import launched
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.hardware import Hardware
from timbrel.training.loop import Loop
from timbrel.training.setup.plan import Plan
from timbrel.training.setup.planning import CheckedRun
from timbrel.training.setup.run_folder import RunFolder
from util.config.tree import leaves
from util.devices import cpu_has_bf16, usable_gpus
from util.errors import TimbrelError
from util.log import silenced
from util.pretrained import first_line
from util.process.signals import StopRequest

DECODERS = ("fastspeech2", "taco_ar", "taco_mol", "grad_tts", "flow", "diffwave", "vits", "source_filter", "voice")
_STEPS, _CPU = 2, Hardware("cpu", 1, None)
_SAME_DEVICE, _FLOAT32, _REDUCED = 0.01, 0.05, 0.2  # the most that a change may differ by, as a share of its norm
_ZEROED = (".dropout", ".content_dropout", ".content_noise", ".start_step")  # each device draws other random numbers
_SMALL = {
    "base": None,
    "content.type": "cepstral",
    "live_content": None,
    "perturbation.copies": 0,
    "single_speaker": False,
    "batch_size": 2,
    "accumulate": 2,
    "crop_frames": 32,
    "max_steps": _STEPS,
    "max_minutes": None,
    "valid_freq": "1000 steps",
    "valid_items": 1,
    "valid_previews": 0,
    "ema_decay": 0,
    "optimizer": {"type": "sgd", "lr": 0.01, "weight_decay": 0},
    "scheduler.type": "constant",
    "clip_norm": 1,
}


def self_test_lines(decoders: Sequence[str] = DECODERS) -> Iterator[str]:
    """Yield a line for each decoder, and then raise a TimbrelError if a check has failed."""
    gpus = usable_gpus(None)
    one = Hardware("cuda" if gpus else "cpu", 1, None)
    two = Hardware("cuda" if gpus > 1 else "cpu", 2, None)
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False) if gpus else cpu_has_bf16()
    precisions = [*[None] * bool(gpus), *[torch.bfloat16] * has_bf16, *[torch.float16] * bool(gpus)]
    yield f"How far the weights' change in {_STEPS} steps is from that of a reference:"
    yield "  each precision against float32 on the CPU, and a resumed run against an unbroken one;"
    yield f"  and {two.describe()} against one that accumulates."
    with tempfile.TemporaryDirectory() as folder:
        with silenced():
            plans = {name: _plan(name, Path(folder)) for name in decoders}
        settings, failed = plans[decoders[0]].config.settings.distributed, []
        with launched(_follow, [two.device(0), two.device(1)], settings) as ranks:
            for name, plan in plans.items():
                try:
                    with silenced():
                        checks = _checks(plan, one, two, precisions, ranks)
                except Exception as error:  # a driver or a kernel can raise almost anything
                    raise TimbrelError(f"{name} cannot train: {type(error).__name__}: {first_line(error)}") from error
                bad = [title for title, (error, most) in checks.items() if not error <= most]
                failed += [name] * bool(bad)
                told = (f"{title} {error:.2%}{' FAILED' * (title in bad)}" for title, (error, _) in checks.items())
                yield f"{name:14} {', '.join(told)}"
            ranks.broadcast(b"end")
    if failed:
        raise TimbrelError(f"{', '.join(failed)} did not train as on the CPU. Please report that, with this output.")


def _plan(name: str, folder: Path) -> Plan:
    """Prepare a second of each of ten sentences for a shipped config, whose every phase starts at once."""
    rows = [
        f"{DEMO_CORPUS / one / f'demo_00{n}.opus'}\t{one}\t0.5\t1.5" for one in ("john", "cori") for n in range(1, 6)
    ]
    (data := folder / "data.tsv").write_text("\n".join(["path\tspeaker\tstart\tend", *rows]), "utf-8")
    own = leaves({"decoder_params": load_config(name, {}).settings.decoder_params})
    steady: dict[str, Any] = {key: 0 for key in own if key.endswith(_ZEROED)}
    config = load_config(name, {**_SMALL, **steady, "dump_dir": str(folder)}, data)
    with (run := RunFolder(folder / name)).claimed():
        return CheckedRun.checked(config, None, _CPU).prepared(run, is_compared=False)


def _checks(
    plan: Plan, one: Hardware, two: Hardware, precisions: Sequence[torch.dtype | None], ranks: Ranks
) -> dict[str, tuple[float, float]]:
    """Return each check's relative error, and the most that it may be."""
    before = _weights(Loop(plan, Ranks(), StopRequest()))

    def error(found: Tensor, expected: Tensor) -> float:
        return float((found - expected).norm() / (expected - before).norm())

    checks, on_cpu = {}, _weights(_trained(plan, _CPU))
    on_one = on_cpu if one == _CPU else _weights(_trained(plan, one))
    for precision in precisions:
        found = _weights(_trained(plan, replace(one, reduced_precision=precision))) if precision else on_one
        title = str(precision or torch.float32).removeprefix("torch.")
        checks[title] = error(found, on_cpu), _REDUCED if precision else _FLOAT32
    _trained(plan, one, max_steps=1).state.checkpoint("step_1.pth").save(path := plan.folder.checkpoints / "step_1.pth")
    resumed = _trained(replace(plan, start=ResumePoint.read(path, resumes=True)), one)
    checks["resumed"] = error(_weights(resumed), on_one), _SAME_DEVICE
    shared = _trained(plan, two, ranks, accumulate=1)
    checks["two processes"] = error(_weights(shared), on_one if two.kind == one.kind else on_cpu), _SAME_DEVICE
    return checks


def _trained(plan: Plan, hardware: Hardware, ranks: Ranks | None = None, **changes: int) -> Loop:
    config = replace(plan.config, settings=plan.config.settings.model_copy(update=changes))
    plan = replace(plan, config=config, hardware=hardware)
    if ranks is not None:
        ranks.broadcast(plan.to_bytes())
    loop = Loop(plan, ranks or Ranks(), StopRequest())
    if hardware.reduced_precision == torch.float16:  # a run skips its first steps, until its loss scale has come down
        loop.state.stepper.scaler = torch.GradScaler(hardware.kind, init_scale=64.0)
    loop.run()
    return loop


def _follow(ranks: Ranks) -> None:
    with silenced():
        while (told := ranks.broadcast(b"")) != b"end":
            Loop(Plan.from_bytes(told), ranks, StopRequest()).run()


def _weights(loop: Loop) -> Tensor:
    return torch.cat([one.detach().flatten().cpu() for one in loop.state.voice.trainer.parameters()]).double()
