"""A lock on an S3 folder: a lease, held by rewriting one object with conditional writes.

No clocks are compared. A newcomer takes the lock over once it has itself watched the object stay unchanged.
"""

import ctypes
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from rlmt.common.errors import UserError
from rlmt.common.remote import address

# A shorter period refuses a second run sooner, and costs more requests.
_RENEWAL_SECONDS = 2.0
# A longer lease protects a stalled run for longer, and delays the rerun of a killed one.
_LEASE_SECONDS = 25.0
_CONFLICTS = ("404", "NoSuchKey", "PreconditionFailed", "ConditionalRequestConflict")


class _Lost(BaseException):
    """Raised in the holder's thread. Like Ctrl-C, it passes through `except Exception`."""


@contextmanager
def remote_lock(path: Path) -> Iterator[None]:
    """Keeps other runs out of the S3 folder that `path` mirrors, if any, and stops the block if the lock is lost."""
    if not (location := address(path)):
        yield
        return
    lease, ended = _Lease(location), threading.Event()
    if not lease.acquire():
        raise UserError(f"another run is using {location}: wait for it, or choose another output")
    renewing = threading.Thread(target=lease.renew, args=(ended, threading.get_ident()), daemon=True)
    renewing.start()
    try:
        yield
    except _Lost:
        raise UserError(f"stopped: the lock on {location} was removed, or another run has taken it") from None
    finally:
        ended.set()
        renewing.join()
        lease.release()


class _Lease:
    """One run's claim on the object `.lock` in an S3 folder."""

    def __init__(self, location: str) -> None:
        from botocore.config import Config
        from botocore.session import Session

        self._location, self._owner = location, uuid.uuid4().hex
        self._bucket, _, self._key = f"{location}/.lock".removeprefix("s3://").partition("/")
        # A call that hangs is retried within the lease. Some S3 servers refuse botocore's default checksums.
        limits = {"connect_timeout": 5, "read_timeout": 10, "retries": {"total_max_attempts": 3}}
        config = Config(**limits, request_checksum_calculation="when_required")
        try:
            self._client = Session().create_client("s3", os.environ.get("AWS_REGION"), config=config)
        except (BotoCoreError, ValueError) as error:
            raise UserError(f"{location}: {error}") from None

    def acquire(self) -> bool:
        """Takes a lock that is free or no longer renewed, and says whether it did."""
        if first := self._version():
            logging.getLogger(__name__).warning(f"{self._location} is locked: waiting to see if that run is alive")
        deadline, version = time.monotonic() + _LEASE_SECONDS, first
        while version and version == first and time.monotonic() < deadline:
            time.sleep(_RENEWAL_SECONDS / 2)
            version = self._version()
        return version in (None, first) and self._write(version)

    def renew(self, ended: threading.Event, holder: int) -> None:
        """Rewrites the lock until `ended` is set, and stops the thread `holder` if it is no longer ours."""
        while not ended.wait(_RENEWAL_SECONDS):
            # An outage alone stops nothing: a run that cannot reach S3 cannot harm the folder either.
            with suppress(UserError):
                if not ((version := self._version(own=True)) and self._write(version)) and not ended.is_set():
                    # A signal would reach only the main thread, and a background job ignores SIGINT.
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(holder), ctypes.py_object(_Lost))
                    return

    def release(self) -> None:
        """Removes the lock. One that cannot be removed only makes the next run wait."""
        with suppress(UserError):
            if version := self._version(own=True):
                self._call("delete_object", IfMatch=version)

    def _version(self, own: bool = False) -> str | None:
        """Returns the lock's ETag, if it exists and, with `own`, is ours."""
        found = self._call("head_object") or {}
        # Servers differ in how they capitalise the key.
        return found.get("ETag") if not own or self._owner in found.get("Metadata", {}).values() else None

    def _write(self, version: str | None) -> bool:
        """Replaces that version of the lock, or creates it, and says whether it is now ours."""
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        written = self._call("put_object", Body=uuid.uuid4().hex, Metadata={"owner": self._owner}, **condition)
        # If an answer is lost, the retry conflicts with the write that it repeats.
        return bool(written or self._version(own=True))

    def _call(self, method: str, **arguments: Any) -> Any:
        """Returns S3's answer about the lock, or None if it is missing or a condition fails."""
        try:
            return getattr(self._client, method)(Bucket=self._bucket, Key=self._key, **arguments)
        except (BotoCoreError, ClientError) as error:
            if isinstance(error, ClientError) and error.response["Error"].get("Code") in _CONFLICTS:
                return None
            raise UserError(f"{self._location}: {error}") from None
