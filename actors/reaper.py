"""A temporary folder, and processes tied to it, that end with their owner, even one killed by SIGKILL."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_MARK = "RLMT_REAPED_WITH"


@contextmanager
def reaped_folder() -> Iterator[str]:
    """Yields a new folder, which a small process removes when the block ends or this process dies."""
    folder = tempfile.mkdtemp(prefix="rlmt-")
    command = sys.executable, "-P", __file__, folder
    reaper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)
    try:
        yield folder
    finally:
        reaper.communicate(b"\n")


def tied_to(folder: str) -> dict[str, str]:
    """Returns the environment for processes that are to be killed, with all that they start, when `folder` goes."""
    # Without SPT_NOENV, a process that sets its title overwrites the environment that others can read.
    return {_MARK: folder, "SPT_NOENV": "1", "TMPDIR": folder}


def _reap(folder: str) -> None:
    """Waits for the owner's end, then kills what is tied to `folder` and removes it."""
    # A service manager sends it to every process, and the owner may still have work to finish.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Returns when the owner writes, or dies.
    os.read(0, 1)
    while tied := [
        each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get(_MARK) == folder
    ]:
        for process in tied:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(tied, timeout=0.1)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _reap(sys.argv[1])
