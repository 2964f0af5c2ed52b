"""What the adaptive decoder does beyond the contract."""

from dataclasses import replace

import pytest
import torch

from decoder.adaptive.projection import invariant_projection
from decoder.base import Step
from tests.helpers import fresh_voice, made_up_batch, steady_settings, with_nan_padding
from util.errors import TimbrelError


def test_the_projection_keeps_the_sounds_and_drops_the_speakers():
    random = torch.Generator().manual_seed(0)
    sounds = torch.nn.functional.pad(torch.randn(12, 3, generator=random), (0, 5))  # they lie in the first channels
    voices = torch.nn.functional.pad(3 * torch.randn(6, 5, generator=random), (3, 0))  # and these, louder, in the rest

    def said(speaker):
        spoken = sounds[torch.randint(12, (200,), generator=random)]
        return spoken + voices[speaker] + 0.05 * torch.randn(200, 8, generator=random)

    projection = invariant_projection([(speaker, said(speaker)) for speaker in [*range(6)] * 2], 3)
    assert (sounds @ projection).std(dim=0).min() > 10 * (voices @ projection).std(dim=0).max()


def test_one_speaker_gives_a_finite_projection():
    assert invariant_projection([(0, torch.randn(2, 8))], 3).isfinite().all()


@torch.no_grad()
def test_each_speakers_embedding_is_solved_from_their_own_speech():
    settings = steady_settings("adaptive")
    trainer = fresh_voice(settings).trainer.eval()
    trainer.load_base(trainer.state_dict(), trainer.settings)
    batch = made_up_batch(settings, [80])
    louder = replace(batch, mel=batch.mel + 1.5, speaker=1 - batch.speaker)
    trainer.fit_to([batch, louder])
    levels = [trainer.controls(one)[0].mean() for one in (batch, louder)]
    assert levels[1] - levels[0] == pytest.approx(1.5, abs=0.2)


@pytest.mark.parametrize("lengths", [[64, 64], [64, 9], [3]])
def test_pretraining_reads_no_table_and_no_padding(lengths):
    settings = steady_settings("adaptive", "decoder_params.pretraining=true")
    trainer, batch = fresh_voice(settings).trainer, with_nan_padding(made_up_batch(settings, lengths), 5)
    trainer.speaker.vectors.data.fill_(torch.nan)
    sum(trainer.losses("generator", batch, Step(0)).values()).backward()
    learning = {name: weight.grad for name, weight in trainer.named_parameters() if weight.requires_grad}
    assert "speaker.vectors" not in learning and all(gradient.isfinite().all() for gradient in learning.values())


@torch.no_grad()
def test_in_pretraining_no_frame_is_its_own_reference():
    """An item whose folds differ in level cannot be told from the others, as one that is louder throughout can."""
    settings = steady_settings("adaptive", "decoder_params.pretraining=true")
    trainer, batch = fresh_voice(settings).trainer.eval(), made_up_batch(settings, [160])

    def error(gains):
        changed = replace(batch, mel=batch.mel + torch.tensor(gains).repeat_interleave(40)[:, None])
        return trainer.losses("generator", changed, Step(0))["estimate"] / 160

    assert error([3.0, 3, 3, 3]) < 1 and error([3.0, -3, 3, -3]) > 3


def test_an_embedding_of_another_size_is_refused_with_one_that_fits():
    with pytest.raises(TimbrelError, match=r"speaker\.dim=1968"):
        fresh_voice(steady_settings("adaptive", "speaker.dim=64"))
