"""Catching Ctrl-C and SIGTERM, so that work can stop in good order."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from util.children import STOP_SIGNALS

# `timeout` and the like signal a process and then its group, which is not a user's second Ctrl-C.
_ECHO_SECONDS = 0.05
_SECONDS_TO_UNWIND = 2


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Off the main thread, where Python allows no handlers, it does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, lambda caught, _: handler(caught)) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier if earlier is not None else signal.SIG_DFL)


class _Keystrokes:
    def __init__(self) -> None:
        self._first_ctrl_c: float | None = None

    def is_second_ctrl_c(self, number: int) -> bool:
        """torchrun passes the first on as it is, and the second as SIGTERM."""
        if number == signal.SIGINT:
            self._first_ctrl_c = self._first_ctrl_c or time.monotonic()
        elif number != signal.SIGTERM or "TORCHELASTIC_RUN_ID" not in os.environ:
            return False
        return self._first_ctrl_c is not None and time.monotonic() - self._first_ctrl_c > _ECHO_SECONDS


class StopRequest:
    """The first signal is only noted. A second Ctrl-C raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.signal_number = 0  # none yet
        self._keystrokes = _Keystrokes()

    def has_come(self) -> bool:
        return bool(self.signal_number)

    @contextmanager
    def listening(self, notice: str = "") -> Iterator[None]:
        with handling(STOP_SIGNALS, lambda number: self._hear(number, notice)), _exit_on_second_ctrl_c():
            yield

    def _hear(self, number: int, notice: str) -> None:
        is_first, self.signal_number = not self.signal_number, self.signal_number or number
        if self._keystrokes.is_second_ctrl_c(number):
            raise KeyboardInterrupt
        if is_first and notice:
            try:
                os.write(2, f"\n{notice}\n".encode())  # unbuffered, since the signal may have come inside a print
            except OSError:
                return


@contextmanager
def _exit_on_second_ctrl_c() -> Iterator[None]:
    """Python's handlers wait for native code, such as a long step or a stuck peer, and a thread does not.

    An interactive session is never ended this way.
    """
    is_interactive = hasattr(sys, "ps1") or "ipykernel" in sys.modules
    if is_interactive or threading.current_thread() is not threading.main_thread():
        yield
        return
    heard, teller = socket.socketpair()
    teller.setblocking(False)
    before, has_left = signal.set_wakeup_fd(teller.fileno()), threading.Event()

    def watch() -> None:
        keystrokes = _Keystrokes()
        with heard:
            while number := heard.recv(1):
                if keystrokes.is_second_ctrl_c(number[0]) and not has_left.wait(_SECONDS_TO_UNWIND):
                    os._exit(128 + signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        has_left.set()
        signal.set_wakeup_fd(before)
        teller.close()
