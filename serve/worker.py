"""Runs the decode loop on a thread of its own, for requests that arrive on an event loop."""

import logging
import queue
import threading
import traceback
from concurrent.futures import Future

import torch

from rlmt.text.document import Translation
from rlmt.translation.engine import TextTranslator
from rlmt.translation.job import Job

_log = logging.getLogger("ray.serve")


class TranslationFailed(Exception):
    """A job failed. The message names only the error's type, since its own message could quote the request."""


class Worker:
    def __init__(self, translator: TextTranslator, threads: int) -> None:
        self._translator = translator
        self._arrivals: queue.SimpleQueue[tuple[Job, Future[list[Translation]]]] = queue.SimpleQueue()
        self._open: dict[Job, Future[list[Translation]]] = {}
        self.thread = threading.Thread(target=self._work, args=(threads,), name="translator", daemon=True)
        self.thread.start()

    def submit(self, job: Job) -> Future[list[Translation]]:
        """Queues a job. Cancelling the future stops the work, also once it has begun."""
        future: Future[list[Translation]] = Future()
        self._arrivals.put((job, future))
        return future

    def _work(self, threads: int) -> None:
        torch.set_num_threads(threads)
        while True:
            while not self._open or not self._arrivals.empty():
                job, future = self._arrivals.get()
                self._open[job] = future
                self._translator.add(job)
            for job in [job for job, future in self._open.items() if future.cancelled()]:
                self._translator.cancel(job)
                del self._open[job]
            try:
                for job in self._translator.step():
                    self._answer(job, job.translations())
            except Exception:
                self._run_each_alone()

    def _run_each_alone(self) -> None:
        """Reruns the jobs of a failed batch one by one, so that only the cause gets an error."""
        for job in self._open:
            self._translator.cancel(job)
        for job in list(self._open):
            try:
                self._answer(job, self._translator.run(job))
            except Exception as error:
                _log.error("%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
                self._answer(job, TranslationFailed(type(error).__name__))

    def _answer(self, job: Job, result: list[Translation] | Exception) -> None:
        future = self._open.pop(job)
        if not future.set_running_or_notify_cancel():
            return
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)
