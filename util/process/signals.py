"""Ctrl-C and SIGTERM: stopping in good order, and shielding child processes that must not outlive their parent."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import parent_process, resource_tracker

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

# `timeout` and the like signal a process and then its group, which is not a user's second Ctrl-C.
_ECHO_SECONDS = 0.05
_SECONDS_TO_UNWIND = 2


@contextmanager
def signals_blocked() -> Iterator[None]:
    """Block Ctrl-C and SIGTERM in the processes that are started in the block, even while they still import.

    A terminal, torchrun and Slurm all signal every process of a run, but the parent must end its children itself.
    """
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # starting it would unblock both signals
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def unblock_signals() -> None:
    """Unblock the signals in a child that was started under `signals_blocked`, once it has handlers of its own."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def exit_with_parent() -> None:
    """End this process when its parent does. Otherwise a killed command would leave work running, with its locks."""

    def wait() -> None:
        if (parent := parent_process()) is not None:
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Call `handler` on these signals during the block. It does nothing off the main thread, as Python requires."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.signal(number, lambda caught, _: handler(caught)) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier if earlier is not None else signal.SIG_DFL)


class _CtrlCCounter:
    def __init__(self) -> None:
        self._first_ctrl_c: float | None = None

    def is_second_ctrl_c(self, number: int) -> bool:
        """Tell whether this signal is a second Ctrl-C. torchrun passes a second one on as SIGTERM."""
        if number == signal.SIGINT:
            self._first_ctrl_c = self._first_ctrl_c or time.monotonic()
        elif number != signal.SIGTERM or "TORCHELASTIC_RUN_ID" not in os.environ:
            return False
        return self._first_ctrl_c is not None and time.monotonic() - self._first_ctrl_c > _ECHO_SECONDS


class StopRequest:
    """Notes the first Ctrl-C or SIGTERM, so that work can stop in good order. A second Ctrl-C interrupts it."""

    def __init__(self) -> None:
        self.signal_number = 0  # none yet
        self._counter = _CtrlCCounter()

    def has_come(self) -> bool:
        return bool(self.signal_number)

    @contextmanager
    def listening(self, notice: str = "", before_exit: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Listen during the block. If it is slow to end after a second Ctrl-C, another thread calls `before_exit`."""
        with handling(STOP_SIGNALS, lambda number: self._handle(number, notice)), _exit_on_second_ctrl_c(before_exit):
            yield

    def _handle(self, number: int, notice: str) -> None:
        is_first, self.signal_number = not self.signal_number, self.signal_number or number
        if self._counter.is_second_ctrl_c(number):
            raise KeyboardInterrupt
        if is_first and notice:
            with suppress(OSError):
                os.write(2, f"\n{notice}\n".encode())  # unbuffered, since the signal may have come inside a print


@contextmanager
def _exit_on_second_ctrl_c(before_exit: Callable[[], None]) -> Iterator[None]:
    """End the process from a thread on a second Ctrl-C, since Python's handlers wait for native code to return.

    An interactive session is never ended this way.
    """
    is_interactive = hasattr(sys, "ps1") or "ipykernel" in sys.modules
    if is_interactive or threading.current_thread() is not threading.main_thread():
        yield
        return
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    before, has_left = signal.set_wakeup_fd(sender.fileno()), threading.Event()

    def watch() -> None:
        counter = _CtrlCCounter()
        with receiver:
            while number := receiver.recv(1):
                if counter.is_second_ctrl_c(number[0]) and not has_left.wait(_SECONDS_TO_UNWIND):
                    try:
                        before_exit()
                    finally:
                        os._exit(128 + signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        has_left.set()
        signal.set_wakeup_fd(before)
        sender.close()
