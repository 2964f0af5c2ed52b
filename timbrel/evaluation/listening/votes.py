"""Reading a listener's file of votes, and averaging the votes of all listeners."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from model.files.migrations import migrate
from timbrel.evaluation.listening.clips import Clip
from timbrel.evaluation.report.statistics import OUTCOMES, Draws, resample_weights, weighted_means
from util.errors import TimbrelError
from util.text import read_text

FORMAT = "timbrel-votes"
_MOST_BYTES = 10_000_000


class _Naturalness(BaseModel):
    question: Literal["naturalness"]
    clips: tuple[str]
    answer: Literal[1, 2, 3, 4, 5]


class _Similarity(BaseModel):
    question: Literal["similarity"]
    clips: tuple[str]
    answer: Literal[1, 2, 3, 4]


class _Preference(BaseModel):
    question: Literal["preference"]
    clips: tuple[str, str]
    answer: Literal["a", "b", "tie"]


class Listener(BaseModel):
    format: Literal["timbrel-votes"]
    format_version: int
    study: str = Field(pattern=r"^[0-9a-f]{1,32}$")
    listener: str = Field(pattern=r"^[0-9a-f]{1,32}$")
    votes: list[Annotated[_Naturalness | _Similarity | _Preference, Field(discriminator="question")]]

    @classmethod
    def read(cls, path: Path) -> "Listener":
        if path.is_file() and path.stat().st_size > _MOST_BYTES:
            raise TimbrelError(f"{path} is larger than a listener's file may be (10 MB). Is it the right file?")
        try:
            record = TypeAdapter(dict[str, Any]).validate_json(read_text(path))
            if record.get("format") == FORMAT:
                record = migrate(FORMAT, record.get("format_version"), record, path)
            return cls.model_validate(record)
        except ValidationError as error:
            problem = error.errors()[0]
            raise TimbrelError(
                f"{path} is not a listener's file that this Timbrel reads "
                f"({'.'.join(map(str, problem['loc'])) or 'contents'}: {problem['msg']}). "
                "Give the file that the study's page saved, unchanged."
            ) from error


class _Rating(NamedTuple):
    listener: int
    sentence: int
    value: float


def results_of(listeners: Sequence[Listener], clips: Mapping[str, Clip]) -> dict[str, Any]:
    """Return the `listening` section of metrics.json. Votes on other audio than `clips` are left out."""
    ratings: dict[tuple[str, ...], list[_Rating]] = defaultdict(list)
    order = {name: place for place, name in enumerate(dict.fromkeys(clip.system for clip in clips.values()))}
    for place, listener in enumerate(listeners):
        for vote in (one for one in listener.votes if all(name in clips for name in one.clips)):
            heard = [clips[name] for name in vote.clips]
            value = {"a": 1.0, "tie": 0.5, "b": 0.0}[vote.answer] if isinstance(vote.answer, str) else vote.answer
            if order[heard[0].system] > order[heard[-1].system]:
                heard, value = heard[::-1], 1 - value
            ratings[vote.question, *(one.system for one in heard)].append(_Rating(place, heard[0].sentence, value))

    counted = [one for own in ratings.values() for one in own]
    results: dict[str, Any] = {"listeners": len({one.listener for one in counted}), "votes": len(counted)}
    results |= {"naturalness": {}, "similarity": {}, "preferences": []}
    for question, *names in sorted(ratings, key=lambda key: [order[name] for name in key[1:]]):
        draws = _draws(ratings[question, *names])
        if question == "preference":
            sign = Draws(draws.values - 0.5, draws.count, draws.sentences).sign()
            outcome = {"first": names[0], "second": names[1], "better": OUTCOMES[sign]}
            results["preferences"].append({**outcome, "estimate": asdict(draws.estimate())})
        else:
            results[question][names[0]] = asdict(draws.estimate())
    return results


def _draws(ratings: Sequence[_Rating]) -> Draws:
    """Bootstrap the mean over both listeners and sentences, since the votes of each are correlated."""
    listeners, sentences, values = zip(*ratings, strict=True)
    generator = np.random.default_rng(0)
    weights = resample_weights(listeners, generator) * resample_weights(sentences, generator)
    return Draws(weighted_means(values, weights), len(ratings), min(len(set(listeners)), len(set(sentences))))
