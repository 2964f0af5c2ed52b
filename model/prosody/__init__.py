"""Prosody extractors, which give each frame's F0, voicing and energy."""

from typing import Annotated

from pydantic import Field

from model.prosody.pyin import PyinSettings
from model.prosody.swift import SwiftF0Settings
from util.config.settings import default_type

ProsodySettings = Annotated[SwiftF0Settings | PyinSettings, Field(discriminator="type"), default_type("swift_f0")]
