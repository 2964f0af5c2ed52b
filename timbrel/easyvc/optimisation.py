"""EasyVC's `optimizer` and `scheduler` sections. Their kinds are fixed by the decoder there, and named here."""

from pydantic import PositiveFloat, PositiveInt

from timbrel.easyvc.sections import parse_with_rest, renamed
from util.config import Tree
from util.settings import Settings

_TORCH_BETAS, _TORCH_ADAMW_DECAY = [0.9, 0.999], 0.01


class _InitialRate(Settings):
    init_lr: PositiveFloat = 1e-2


class _WarmUp(Settings):
    warm_up_step: PositiveInt = 4000


def translate_optimisation(decoder: str, optimizer: Tree, scheduler: Tree) -> Tree:
    """Keys that EasyVC lacks are passed on, for Timbrel's own settings to check."""
    kind: Tree = {"type": "adamw", "weight_decay": _TORCH_ADAMW_DECAY}
    if decoder == "FastSpeech2":
        rate, optimizer = parse_with_rest(_InitialRate, optimizer, optimizer, "optimizer")
        warm_up, scheduler = parse_with_rest(_WarmUp, scheduler, scheduler, "scheduler")
        # init_lr * min(step^-0.5, step * warm-up^-1.5) peaks as the warm-up ends, and Timbrel's lr is the peak.
        kind = {"type": "adam", "lr": rate.init_lr / warm_up.warm_up_step**0.5}
        schedule: Tree = {"type": "noam", "warmup_steps": warm_up.warm_up_step}
    elif decoder in ("TacoAR", "TacoMOL"):
        scheduler = renamed(scheduler, num_warmup_steps="warmup_steps", num_training_steps="total_steps")
        schedule = {"type": "linear"}
    elif decoder == "VITS":
        schedule = {"type": "exponential"}
    else:
        kind, schedule = {"type": "adam"}, {"type": "constant"}
    return {"optimizer": {"betas": _TORCH_BETAS, **kind, **optimizer}, "scheduler": {**schedule, **scheduler}}
