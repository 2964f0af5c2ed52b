"""Operations on padded batches of frames that keep the padding out of their results."""

import torch
from torch import Tensor, nn


def masked(values: Tensor, mask: Tensor) -> Tensor:
    """Set values to zero where the mask is False, even NaN. The result may be `values` itself."""
    # Most batches of crops have no padding. A GPU would have to be waited for to tell, and needs no such saving.
    if mask.device.type == "cpu" and not torch.compiler.is_compiling() and mask.all():
        return values
    return torch.where(mask, values, 0)


def frame_l1(prediction: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the absolute error of (B, T, C), averaged over C and summed over the valid frames."""
    return masked(prediction.float() - target, mask).abs().sum() / target.size(2)


def frame_l2(prediction: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the squared error of (B, T, C), averaged over C and summed over the valid frames."""
    return masked(prediction.float() - target, mask).square().sum() / target.size(2)


def sample_mask(mask: Tensor, samples_per_frame: int) -> Tensor:
    """Expand a frame mask (B, T, 1) into a mask of samples (B, T * samples_per_frame)."""
    return mask.expand(-1, -1, samples_per_frame).flatten(1)


def take_frames(frames: Tensor, index: Tensor) -> Tensor:
    """Gather each item's own frames `index` (B, S) from (B, T, C), giving (B, S, C)."""
    return frames.gather(1, index[..., None].expand(-1, -1, frames.size(2)))


def hold_last(frames: Tensor, mask: Tensor, count: int) -> Tensor:
    """Extend (B, T, C) to (B, count, C), repeating each item's last valid frame in place of all that follows it."""
    return take_frames(frames, torch.arange(count, device=mask.device).minimum((mask.sum(dim=1) - 1).clamp_min(0)))


def interpolate_frames(frames: Tensor, mask: Tensor, factor: int) -> Tensor:
    """Upsample (B, T, C) linearly to (B, T * factor, C), with frame t at position t * factor."""
    held = hold_last(frames, mask, frames.size(1) + 1)[:, :, None]
    ramp = (torch.arange(factor, device=frames.device) / factor).to(frames.dtype)[:, None]
    return held[:, :-1].addcmul(held.diff(dim=1), ramp).flatten(1, 2)


def blend_neighbours(frames: Tensor, mask: Tensor, weight: float) -> Tensor:
    """Move each frame of (B, T, C) this far towards the mean of the two beside it. A negative weight sharpens."""
    held = hold_last(frames, mask, frames.size(1) + 1)
    before, after = torch.cat([held[:, :1], held[:, :-2]], dim=1), held[:, 1:]
    return held[:, :-1].lerp((before + after) / 2, weight)


def stack_frames(frames: Tensor, mask: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Join every `count` frames of (B, T, C) into one of count * C channels, and return those with their mask."""
    frames = nn.functional.pad(masked(frames, mask), (0, 0, 0, -frames.size(1) % count))
    return frames.unflatten(1, (-1, count)).flatten(2), mask[:, ::count]
