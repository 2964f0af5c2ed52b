"""One step of live conversion, which takes and returns plain tensors and state, so that it can be exported to ONNX."""

import math

import torch
from torch import Tensor, nn

from decoder.base import Block
from model.causal.network import CENTRE, STRIDE
from model.settings import ModelSettings
from model.voice import Voice
from util.audio.core import PEAK_LIMIT, RATE, SPEECH_LEVEL
from util.audio.pitch import F0_LIMITS, MAX_STRETCH, PitchRange
from util.errors import TimbrelError

STEP_SECONDS = STRIDE / RATE
_FRAMES = 2  # of the decoder and the pitch tracker, in a step
_LOUDEST_INPUT = 4.0
_RESTING_HZ, _USUAL_SPREAD = 150.0, 0.17  # of ln F0, until the talker's own are known
_RANGE_FRAMES, _PRIOR_FRAMES, _OUTLIER = 1500, 100, 0.5  # voiced frames that the range remembers; an error in ln F0
_DECLINATION, _SENTENCE_FRAMES = 0.13, 250
_LEVEL_STEPS = 150  # of speech that the level remembers
_GLIDE = 0.35  # how much of a change of speaker or pitch is made in each step
_OPENS_AT, _HOLD_STEPS, _CLOSING_STEPS = 0.0, 8, 4  # the first is a logit
_KNEE = 0.7  # of the limiter


def obstacle_to_live(settings: ModelSettings) -> str | None:
    """Say why a voice with these settings cannot run live, or return None if it can."""
    needs = {
        "its content encoder is not causal": settings.stream_content is not None,
        "its decoder cannot stream": settings.trainer_class.can_stream(settings.decoder_settings()),
        "its frames are not 10 ms apart": math.isclose(_FRAMES * settings.spectrum.clock.period, STEP_SECONDS),
        "it takes energy among its prosody_inputs": "energy" not in settings.prosody_inputs,
    }
    return next((lack for lack, is_met in needs.items() if not is_met), None)


def controls_for(semitones: float, to_target: bool, target: PitchRange | None) -> Tensor:
    """Return four controls: the shift in ln Hz, whether to move into the target's range, and its centre and spread."""
    aim = target or PitchRange(math.log(_RESTING_HZ), _USUAL_SPREAD)
    return torch.tensor([semitones * math.log(2) / 12, to_target and target is not None, aim.centre, aim.spread])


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
        zeros, resting = self.ramp.new_zeros, math.log(_RESTING_HZ)
        # The synthesizer glides towards each frame's F0 for a hop, so it is given the next frame's where that is known.
        waiting = zeros(max(0, _FRAMES * self._look_ahead - 1), 2)
        return [
            self.encoder.initial_state(1, self._look_ahead),
            self.encoder.pitch.initial_state(1),
            self.decoder.initial_state(),
            [zeros(1), zeros(1, self.speaker_dim), zeros(4), self.encoder.content_mean[None, None].clone()],
            [waiting, self.ramp.new_tensor([resting, resting, _USUAL_SPREAD**2, 0])],
            [zeros(1, round(self.lag_seconds * RATE)), zeros(4)],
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
        content, is_speech = self.encoder.as_teacher(content), (speech[0, 0] > _OPENS_AT).float()
        logits, voicing, of_tracker = self.encoder.pitch(wave, of_tracker)
        tracked = torch.stack([self.encoder.pitch.log_hz(logits)[0], voicing[0].sigmoid()], dim=1)
        f0, of_pitch = self._f0(tracked, is_speech, controls, *of_pitch)
        block = Block(torch.cat([last_content, content], dim=1), self.positions, f0, speaker, noise)
        output, of_decoder = self.decoder.stream(block, of_decoder)
        output, of_level = self._levelled(output, wave, is_speech, *of_level)
        last = [torch.ones_like(has_begun), speaker, controls, content]
        return output, [*of_encoder, *of_tracker, *of_decoder, *last, *of_pitch, *of_level]

    def _f0(
        self, tracked: Tensor, is_speech: Tensor, controls: Tensor, waiting: Tensor, known: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Map the tracked ln F0 and voicing probability (2, 2) to the output's Hz (1, 2), and update the F0 range."""
        frames = torch.cat([waiting, tracked])
        (held, centre, variance, count), (shift, moves, aim, spread), moved = known.unbind(), controls.unbind(), []
        for log_hz, chance in (frame.unbind() for frame in frames[:_FRAMES].unbind()):
            held = held + (3 * chance - 0.5).clamp(0, 1) * (log_hz - held)  # it rests in unvoiced frames
            counts = (chance > 0.8) * is_speech
            count = (count + counts).clamp_max(_RANGE_FRAMES)
            reach = _OUTLIER + 20 / (count + 1)  # the first frames may lie anywhere
            off = torch.minimum(torch.maximum(log_hz - centre, -reach), reach)
            centre = centre + counts * off / count.clamp_min(1)
            variance = variance + counts * (off.square().clamp_max(_OUTLIER**2 / 2) - variance) / (
                count + _PRIOR_FRAMES
            )
            stretch = (spread / variance.clamp_min(1e-6).sqrt()).clamp(1 / MAX_STRETCH, MAX_STRETCH)
            # A sentence begins high, so the first frames overstate the talker's centre.
            above = held - centre + _DECLINATION * torch.exp(-count / _SENTENCE_FRAMES)
            moved.append(held + shift + moves * (aim + stretch * above - held))
        f0 = torch.stack(moved)[None].exp().clamp(*F0_LIMITS)
        return f0, [frames[_FRAMES:], torch.stack([held, centre, variance, count])]

    def _levelled(
        self, output: Tensor, wave: Tensor, is_speech: Tensor, earlier: Tensor, known: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Bring the output to the talker's recent level, mute it while they are silent, and limit its peaks."""
        heard = torch.cat([earlier, wave], dim=1)
        source, own, hold, last_gain = known.unbind()
        kept = 1 - is_speech / _LEVEL_STEPS
        source = kept * source + is_speech * heard[:, :STRIDE].var()
        own = kept * own + is_speech * output.square().mean()
        hold = torch.maximum(is_speech * (_HOLD_STEPS + _CLOSING_STEPS), hold - 1)
        gain = (source / (own + 0.1 * SPEECH_LEVEL**2)).sqrt() * (hold / _CLOSING_STEPS).clamp_max(1)
        output = output * (last_gain + (gain - last_gain) * self.ramp)
        within, room = output.clamp(-_KNEE, _KNEE), PEAK_LIMIT - _KNEE
        limited = within + room * torch.tanh((output - within) / room)
        return limited, [heard[:, STRIDE:], torch.stack([source, own, hold, gain])]
