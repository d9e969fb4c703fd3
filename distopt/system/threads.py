"""Start background threads whose exceptions cannot be lost."""

import threading
from collections.abc import Callable


def start_thread(
    target: Callable[[], object], *, on_error: Callable[[BaseException], object]
) -> threading.Thread:
    """Run `target` in a daemon thread, and pass any exception that it raises to `on_error`.

    `on_error` runs in that thread. It must notify whatever depends on `target`.
    """

    def run_target() -> None:
        try:
            target()
        except BaseException as error:
            on_error(error)

    thread = threading.Thread(target=run_target, daemon=True)
    thread.start()
    return thread
