"""Translates whole texts, several jobs at a time. `rlmt translate` and the server both run this loop."""

import itertools
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rlmt.common.progress import Progress
from rlmt.config.search import Search
from rlmt.decoding.engine import Engine
from rlmt.decoding.request import Request
from rlmt.text.document import Document, Sentence, Translation
from rlmt.translation.job import best_first, retry_search, segment
from rlmt.translation.reranking import Reranker
from rlmt.translation.service import OpenedModel
from rlmt.translation.translator import Translator

_LONGEST_SHORT_JOB_IN_CHARACTERS = 3000
_SENTENCES_READ_PER_STEP = 256


@dataclass(eq=False)
class Job:
    """Texts that are answered together."""

    texts: Sequence[str]
    is_html: bool = False
    alternatives: int = 0
    documents: list[Document] = field(default_factory=list)
    sentences: int = 0
    """How many go to the model, and how many of those have yet to come back."""
    open_sentences: int = 0

    def translations(self) -> list[Translation]:
        return [document.translation(self.alternatives) for document in self.documents]


@dataclass(eq=False)
class _Task:
    job: Job
    sentence: Sentence
    request: Request
    is_second_try: bool = False


class _Lane:
    """Jobs that share a decoder's batches."""

    def __init__(self, decoder: Engine) -> None:
        self.decoder = decoder
        self.reading: dict[Job, Iterator[None]] = {}
        self.waiting: dict[Job, deque[_Task]] = {}
        self.running: dict[Request, _Task] = {}

    def admit(self) -> None:
        """Jobs take turns to fill the batch, and one that has had a turn goes to the back."""
        admitted: list[_Task] = []
        room = self.decoder.free_rows
        turns = deque(job for job, tasks in self.waiting.items() if tasks) if room else deque()
        while room > 0 and turns:
            job = turns.popleft()
            tasks = self.waiting[job] = self.waiting.pop(job)
            admitted.append(tasks.popleft())
            room -= admitted[-1].request.search.candidates
            if tasks:
                turns.append(job)
        # Requests share a cohort only with neighbours that are searched alike.
        admitted.sort(key=lambda task: (task.is_second_try, task.request.search.candidates, -len(task.request.source)))
        self.running.update((task.request, task) for task in admitted)
        self.decoder.add(task.request for task in admitted)

    def drop(self, job: Job) -> None:
        self.reading.pop(job, None)
        self.waiting.pop(job, None)
        if not self.waiting:
            self.running.clear()
            self.decoder.clear()


class TextTranslator:
    """Not thread-safe: one thread adds and steps.

    A step takes longer the more rows it has, so short jobs are not batched with long ones: each kind has a lane,
    and the lanes get equal time.
    """

    def __init__(self, model: OpenedModel, translator: Translator | None = None) -> None:
        card = model.card
        self._translator = translator = translator or Translator(card)
        self._codec, self._search, self.languages = translator.codec, card.search, card.languages
        self._reranker = Reranker(model.rerank, card.languages, model.reward_model) if model.rerank else None
        self._short, self._long = _Lane(translator.decoder), _Lane(translator.decoder.sibling())
        self._seconds_owed_to_short = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._short.waiting or self._long.waiting)

    def add(self, job: Job) -> None:
        is_short = sum(map(len, job.texts)) <= _LONGEST_SHORT_JOB_IN_CHARACTERS
        lane = self._short if is_short else self._long
        lane.waiting[job] = deque()
        lane.reading[job] = self._read(job, lane.waiting[job])

    def cancel(self, job: Job) -> None:
        self._short.drop(job)
        self._long.drop(job)

    def step(self) -> list[Job]:
        """Does a little work, and returns the jobs that it finished."""
        if not (self._short.waiting and self._long.waiting):
            self._seconds_owed_to_short = 0.0
            return self._advance(self._short if self._short.waiting else self._long)
        lane = self._short if self._seconds_owed_to_short >= 0 else self._long
        started = time.perf_counter()
        finished = self._advance(lane)
        self._seconds_owed_to_short += (time.perf_counter() - started) * (1 if lane is self._long else -1)
        return finished

    def run(self, job: Job, progress: Progress | None = None) -> list[Translation]:
        """Blocks until the job, which must be the only one, is done."""
        self.add(job)
        try:
            while self.busy:
                self.step()
                if progress and job.sentences:
                    progress.update("translating", job.sentences - job.open_sentences, job.sentences)
        finally:
            self.cancel(job)
        return job.translations()

    def _advance(self, lane: _Lane) -> list[Job]:
        for job, reader in list(lane.reading.items()):
            if sum(1 for _ in itertools.islice(reader, _SENTENCES_READ_PER_STEP)) < _SENTENCES_READ_PER_STEP:
                del lane.reading[job]
        lane.admit()
        settled = []
        for request, hypotheses in lane.decoder.step():
            task = lane.running.pop(request)
            if task.job not in lane.waiting:
                continue
            # Lazily, since the first candidate usually settles it.
            ranked = best_first(hypotheses, request.search)
            texts = ((self._codec.decode([entry.tokens])[0], entry.finished) for entry in ranked)
            task.sentence.consider(texts, keep_all=bool(self._reranker or task.job.alternatives))
            if task.sentence.fault and not task.is_second_try:
                again = Request(request.source, retry_search(request.search), request.max_tokens)
                lane.waiting[task.job].appendleft(_Task(task.job, task.sentence, again, is_second_try=True))
            else:
                settled.append(task)
        self._rerank([task.sentence for task in settled if len(task.sentence.candidates) > 1])
        for task in settled:
            task.job.open_sentences -= 1
        finished = [job for job in lane.waiting if not job.open_sentences and job not in lane.reading]
        for job in finished:
            lane.drop(job)
        return finished

    def _read(self, job: Job, queue: deque[_Task]) -> Iterator[None]:
        """Takes the job apart and queues its sentences, pausing after each so that other jobs can go on."""
        job.documents = [Document(text, self.languages, job.is_html) for text in job.texts]
        job.sentences = job.open_sentences = 0
        search = self._search
        if job.alternatives >= search.candidates:
            search = Search(candidates=job.alternatives + 1, length_penalty=search.length_penalty, int8=search.int8)
        tasks: list[_Task] = []
        for sentence in segment(job.documents, self._codec):
            if sentence:
                tasks.append(_Task(job, sentence, self._translator.requests([sentence.source], search)[0]))
            yield
        # Neighbours of like length waste the least, and the longest should not be left to finish alone.
        queue.extend(sorted(tasks, key=lambda task: -len(task.request.source)))
        job.sentences = job.open_sentences = len(tasks)

    def _rerank(self, sentences: list[Sentence]) -> None:
        if self._reranker is None or not sentences:
            return
        restored = [list(map(sentence.masked.restore, sentence.candidates)) for sentence in sentences]
        all_scores = self._reranker.scores([sentence.source for sentence in sentences], restored)
        for sentence, scores in zip(sentences, all_scores, strict=True):
            ranked = sorted(zip(sentence.candidates, scores, strict=True), key=lambda entry: -entry[1])
            sentence.candidates = [text for text, _ in ranked]
