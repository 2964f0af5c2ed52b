"""A PulseAudio server of the test's own, whose devices are null sinks."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from tests.processes import wait_until

RAW = ["--raw", "--format=s16le", "--rate=16000", "--channels=1"]


class SoundServer(ExitStack):
    """What is said into the sink `mouth` is heard by the default microphone. `ear` is the default output."""

    def __init__(self, home):
        super().__init__()
        if not shutil.which("pulseaudio"):
            pytest.skip("needs pulseaudio")
        self.home, own = home, {"HOME": str(home), "XDG_RUNTIME_DIR": str(home)}
        self.environment = {**os.environ, **own, "PULSE_SERVER": f"unix:{home}/s"}
        # Without --realtime=no the kernel kills it for running 200 ms on end, as it may on a busy machine.
        options = ["-n", "--exit-idle-time=-1", "--use-pid-file=no", "--realtime=no"]
        socket = f"--load=module-native-protocol-unix socket={home}/s auth-anonymous=1"
        self.process = self.start("pulseaudio", *options, socket, stderr=subprocess.DEVNULL)
        wait_until((home / "s").exists)
        for name in ("ear", "mouth"):
            self.add_output(name)
        self.add_microphone("microphone")
        self.control("set-default-source", "microphone")

    def start(self, *words, **options):
        process = self.enter_context(subprocess.Popen(words, env=self.environment, **options))
        self.callback(process.kill)
        return process

    def control(self, *words):
        return subprocess.check_output(["pactl", *words], env=self.environment, text=True).strip()

    def add_output(self, name, rate=48000):
        """Returns the module's number, which `unload-module` unplugs."""
        own = f"sink_name={name} sink_properties=device.description={name} rate={rate} channels=1 norewinds=1"
        return self.control("load-module", "module-null-sink", own)

    def add_microphone(self, name, rate=48000):
        own = f"master=mouth.monitor source_name={name} source_properties=device.description={name} rate={rate}"
        return self.control("load-module", "module-remap-source", own)

    def recordings_of(self, microphone):
        """The numbers of the streams that record from it."""
        sources, streams = (
            [row.split("\t") for row in self.control("list", "short", kind).splitlines()]
            for kind in ("sources", "source-outputs")
        )
        return [row[0] for row in streams if [row[1], microphone] in [source[:2] for source in sources]]

    def say(self, audio, times):
        (path := self.home / "said").write_bytes(times * (32767 * audio.at_rate(16000)).astype("<i2").tobytes())
        return self.start("pacat", "-d", "mouth", *RAW, path)

    @contextmanager
    def listening(self, sink):
        """Gives the samples of one second after another."""
        ear = self.start("parec", "-d", f"{sink}.monitor", "--latency-msec=50", *RAW, stdout=subprocess.PIPE)
        yield (np.frombuffer(one, "<i2") / 32768 for one in iter(lambda: ear.stdout.read(32000), b""))
        ear.kill()

    def hears_speech(self, sink, within):
        with self.listening(sink) as seconds:
            return any(one.std() > 0.01 for _, one in zip(range(within), seconds, strict=False))
