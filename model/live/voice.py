"""A voice as a module that converts one step."""

import math

import torch
from torch import Tensor, nn

from decoder.base import Block
from model.causal.network import CENTRE, STRIDE
from model.live.f0 import RESTING, Notes, Talker
from model.live.level import DEFAULT_THRESHOLD, Gate, Level, limited
from model.settings import ModelSettings
from model.voice import Voice
from util.audio.core import RATE
from util.audio.pitch import F0_LIMITS, SEMITONES, PitchRange
from util.errors import TimbrelError

STEP_SECONDS = STRIDE / RATE
_FRAMES = 2  # of the decoder and the pitch tracker, in a step
_LOUDEST_INPUT = 4.0
_SURELY_VOICED, _SURELY_SPEECH = 0.8, 2.0  # a probability, and a logit
_GLIDE = 0.35  # how much of a change of speaker or pitch is made in each step


def obstacle_to_live(settings: ModelSettings) -> str | None:
    """Say why a voice with these settings cannot run live, or return None if it can."""
    needs = {
        "its content encoder is not causal": settings.stream_content is not None,
        "its decoder cannot stream": settings.trainer_class.can_stream(settings.decoder_settings()),
        "its frames are not 10 ms apart": math.isclose(_FRAMES * settings.spectrum.clock.period, STEP_SECONDS),
        "it takes energy among its prosody_inputs": "energy" not in settings.prosody_inputs,
    }
    return next((lack for lack, is_met in needs.items() if not is_met), None)


def controls_for(
    semitones: float, to_target: bool, target: PitchRange | None, threshold: float = DEFAULT_THRESHOLD
) -> Tensor:
    """Return five controls: the shift, whether to move into the target's range, that range, and the gate's power."""
    aim = (RESTING, 1.0) if target is None else (SEMITONES * target.centre, SEMITONES * target.spread)
    return torch.tensor([semitones, to_target and target is not None, *aim, 10 ** (threshold / 10)])


class LiveVoice(nn.Module):
    """A module that converts 20 ms of one talker at 16 kHz to 20 ms at the voice's rate."""

    ramp: Tensor
    positions: Tensor

    def __init__(self, voice: Voice) -> None:
        super().__init__()
        if obstacle := obstacle_to_live(voice.settings):
            raise TimbrelError(
                f"This voice cannot run live: {obstacle}.",
                "Make one that can from the same recordings: timbrel clone FOLDER -o voice.safetensors",
                key="live",
            )
        content, spectrum = voice.settings.stream_content, voice.settings.spectrum
        assert content is not None
        self.encoder, self.decoder = content.build(voice.device).network, voice.trainer
        self.rate, self.hop, self.speaker_dim = spectrum.sample_rate, spectrum.hop_length, len(voice.blended({0: 1.0}))
        self._look_ahead = content.look_ahead
        # From the end of the input to the end of the output: the encoder's frame is the last that is synthesised.
        self.lag_seconds = ((self._look_ahead + 1) * STRIDE - CENTRE) / RATE
        self.register_buffer("ramp", torch.arange(1, _FRAMES * self.hop + 1) / (_FRAMES * self.hop), persistent=False)
        self.register_buffer("positions", torch.arange(1, _FRAMES + 1)[None] / _FRAMES, persistent=False)
        self.to(voice.device).eval()
        self._sizes = [len(part) for part in self._initial_parts()]

    def initial_state(self) -> list[Tensor]:
        return [one for part in self._initial_parts() for one in part]

    def _initial_parts(self) -> list[list[Tensor]]:
        zeros = self.ramp.new_zeros
        # The synthesizer glides towards each frame's F0 for a hop, so it is given the next frame's where that is known.
        waiting = zeros(max(0, _FRAMES * self._look_ahead - 1), 2)
        return [
            self.encoder.initial_state(1, self._look_ahead),
            self.encoder.pitch.initial_state(1),
            self.decoder.initial_state(),
            [zeros(1), zeros(1, self.speaker_dim), zeros(5), self.encoder.content_mean[None, None].clone()],
            [waiting, zeros(1) + RESTING, zeros(len(Notes._fields)), zeros(len(Talker._fields))],
            [zeros(1, round(self.lag_seconds * RATE)), zeros(len(Gate._fields)), zeros(len(Level._fields))],
        ]

    def forward(
        self, wave: Tensor, speaker: Tensor, controls: Tensor, noise: Tensor, state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Convert samples (1, 320) to samples (1, 2 * hop), and return them with the next state.

        `speaker` is an embedding (1, dim), `controls` is from `controls_for`, and `noise` (1, 2, hop) is normal.
        """
        rest = iter(state)
        of_encoder, of_tracker, of_decoder, last, of_pitch, of_level = (
            [next(rest) for _ in range(n)] for n in self._sizes
        )
        wave = torch.nan_to_num(wave, 0, 0, 0).clamp(-_LOUDEST_INPUT, _LOUDEST_INPUT)
        has_begun, last_speaker, last_controls, last_content = last
        pace = 1 - (1 - _GLIDE) * has_begun
        speaker, controls = (
            last_speaker + pace * (speaker - last_speaker),
            last_controls + pace * (controls - last_controls),
        )

        (content, speech), of_encoder = self.encoder(wave, of_encoder)
        logits, voicing, of_tracker = self.encoder.pitch(wave, of_tracker)
        content, speech = self.encoder.as_teacher(content), speech[0, 0]
        shift, moves, aim, spread, threshold = controls
        tracked = torch.stack([SEMITONES * self.encoder.pitch.log_hz(logits)[0], voicing[0].sigmoid()], dim=1)
        (waiting, held, of_notes, of_talker), (earlier, of_gate, of_gain) = of_pitch, of_level
        frames, heard = torch.cat([waiting, tracked]), torch.cat([earlier, wave], dim=1)
        (f0, chance), present = frames[_FRAMES - 1], heard[0, :STRIDE]

        notes = Notes(*of_notes).after(f0, chance)
        gate = Gate(*of_gate).after(heard.var(), threshold, speech, notes)
        # Singing would change the median from note to note, and so put the melody out of tune.
        counts = (chance > _SURELY_VOICED) & (speech > _SURELY_SPEECH) & gate.is_open & (notes.song < 1)
        effort = 10 * (present[1:] - present[:-1]).var().clamp_min(1e-12).log10()
        talker, contour = Talker(*of_talker).after(f0, effort, counts.float()), []
        for f0, chance in frames[:_FRAMES]:
            held = held + (3 * chance - 0.5).clamp(0, 1) * (f0 - held)  # it rests in unvoiced frames
            contour.append(held)
        own = torch.cat(contour)[None]
        moved = own + shift + moves * (aim + talker.above_median(own, spread, notes) - own)
        hz = (moved / SEMITONES).exp().clamp(*F0_LIMITS)

        phonation = notes.phonation(speech > 0)
        block = Block(
            torch.cat([last_content, content], dim=1), self.positions, hz, speaker, noise, phonation.expand_as(hz)
        )
        output, of_decoder = self.decoder.stream(block, of_decoder)
        level = (before := Level(*of_gain)).after(present.var(), output.square().mean(), gate, phonation > 0)
        output = limited(output * (before.gain + (level.gain - before.gain) * self.ramp))
        last = [torch.ones_like(has_begun), speaker, controls, content]
        of_pitch = [frames[_FRAMES:], held, torch.stack(notes), torch.stack(talker)]
        of_level = [heard[:, STRIDE:], torch.stack(gate), torch.stack(level)]
        return output, [*of_encoder, *of_tracker, *of_decoder, *last, *of_pitch, *of_level]
