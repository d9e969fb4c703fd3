"""Treat SIGTERM and SIGHUP as Ctrl-C, and keep repeated signals from aborting the cleanup."""

import signal
import time

DEBOUNCE_SECONDS = 1.0  # `timeout` signals both the process and its group


class Interrupt(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number


class _SignalHandler:
    def __init__(self) -> None:
        self.is_cleanup_protected = False
        self._previous_signal_at: float | None = None

    def __call__(self, signal_number: int, _frame: object) -> None:
        now = time.monotonic()
        previous = self._previous_signal_at
        if previous is not None and now - previous < DEBOUNCE_SECONDS:
            return
        self._previous_signal_at = now
        is_second_ctrl_c = signal_number == signal.SIGINT and previous is not None
        if is_second_ctrl_c or not self.is_cleanup_protected:
            raise Interrupt(signal_number)


_handler = _SignalHandler()


def install_handlers() -> None:
    """Raise `Interrupt` in the main thread on SIGINT, SIGTERM and SIGHUP."""
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # as nohup sets it
            signal.signal(signal_number, _handler)


def protect_cleanup() -> None:
    """From now on, let only a second Ctrl-C interrupt the command."""
    _handler.is_cleanup_protected = True


def get_exit_code(interrupt: KeyboardInterrupt) -> int:
    """Return the shell's code for the signal: 128 plus its number."""
    return 128 + (interrupt.signal_number if isinstance(interrupt, Interrupt) else signal.SIGINT)
