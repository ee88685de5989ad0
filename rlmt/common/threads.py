"""Work that the process need not wait for."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def in_background[Result](work: Callable[[], Result]) -> Future[Result]:
    """Runs `work` in a daemon thread. An executor's thread would keep the process from exiting."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
