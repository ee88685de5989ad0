"""Decodes several jobs at a time, in continuous batches. `rlmt translate` and the server both run this loop."""

import itertools
import time
from collections import defaultdict, deque
from collections.abc import Iterator

from rlmt.common.progress import Progress
from rlmt.config.search import Search
from rlmt.decoding.engine import Engine
from rlmt.decoding.request import Hypothesis, Request
from rlmt.text.document import Sentence, Translation
from rlmt.text.terms import Glossary
from rlmt.translation.job import Job
from rlmt.translation.reranking import Reranker
from rlmt.translation.retries import Attempt
from rlmt.translation.service import OpenedModel
from rlmt.translation.translator import Candidate, Translator

# A higher limit gives more jobs the short lane's low latency, and makes that lane's steps slower.
_LONGEST_SHORT_JOB_IN_CHARACTERS = 3000
# More start a long job sooner, and hold up the others' decoding for longer.
_SENTENCES_PREPARED_PER_STEP = 256


class _Lane:
    """The jobs that share one decoder's batches."""

    def __init__(self, decoder: Engine) -> None:
        self.decoder = decoder
        self.jobs: dict[Job, None] = {}
        """An ordered set: the first is the next to have a sentence admitted."""
        self.preparing: dict[Job, Iterator[None]] = {}
        self.running: dict[Request, tuple[Job, Attempt]] = {}

    def admit(self, translator: Translator) -> None:
        """Fills the batch's free rows from the jobs, round robin."""
        attempts: dict[Search, list[tuple[Job, Attempt]]] = defaultdict(list)
        room = self.decoder.free_rows
        turns = deque(job for job in self.jobs if job.waiting)
        while room > 0 and turns:
            job = turns.popleft()
            self.jobs[job] = self.jobs.pop(job)
            attempt = job.waiting.popleft()
            attempts[attempt.search].append((job, attempt))
            room -= attempt.search.candidates
            if job.waiting:
                turns.append(job)
        # The decoder groups only neighbours that are searched alike.
        for search, alike in attempts.items():
            requests = translator.requests([attempt.source for _, attempt in alike], search)
            requests = list(map(translator.with_terms, requests, [attempt.terms for _, attempt in alike]))
            self.running.update(zip(requests, alike, strict=True))
            self.decoder.add(sorted(requests, key=lambda request: -len(request.source)))

    def drop(self, job: Job) -> None:
        self.preparing.pop(job, None)
        self.jobs.pop(job, None)
        if not self.jobs:
            self.running.clear()
            self.decoder.clear()


class TextTranslator:
    """Translates whole texts with one model. It is not thread-safe: one thread adds jobs and steps.

    A step takes longer the more rows it has, so short jobs are not batched with long ones: each kind has a lane,
    and the lanes get equal time.
    """

    def __init__(self, model: OpenedModel, translator: Translator | None = None) -> None:
        card = model.card
        self._translator = translator = translator or Translator(card)
        self._codec, self._search = translator.codec, card.search
        self._memory, self._glossaries = model.memory, model.glossaries
        self._all_terms = Glossary(entry for each in model.glossaries.values() for entry in each.entries.items())
        self._reranker = Reranker(model.rerank, card.languages, model.reward_model) if model.rerank else None
        self._short, self._long = _Lane(translator.decoder), _Lane(translator.decoder.sibling())
        self._seconds_owed_to_short = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._short.jobs or self._long.jobs)

    def add(self, job: Job) -> None:
        lane = self._short if sum(map(len, job.texts)) <= _LONGEST_SHORT_JOB_IN_CHARACTERS else self._long
        lane.jobs[job] = None
        glossary = self._glossaries[job.glossary] if job.glossary else self._all_terms
        lane.preparing[job] = job.prepare(self._codec, self._search, glossary, self._memory)

    def cancel(self, job: Job) -> None:
        self._short.drop(job)
        self._long.drop(job)

    def step(self) -> list[Job]:
        """Decodes one more token in one lane, and returns the jobs that this finished."""
        if not (self._short.jobs and self._long.jobs):
            self._seconds_owed_to_short = 0.0
            return self._advance(self._short if self._short.jobs else self._long)
        lane = self._short if self._seconds_owed_to_short >= 0 else self._long
        started = time.perf_counter()
        finished = self._advance(lane)
        self._seconds_owed_to_short += (time.perf_counter() - started) * (1 if lane is self._long else -1)
        return finished

    def run(self, job: Job, progress: Progress | None = None) -> list[Translation]:
        """Translates one job, which must be the only one, to its end."""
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
        for job, steps in list(lane.preparing.items()):
            if len(list(itertools.islice(steps, _SENTENCES_PREPARED_PER_STEP))) < _SENTENCES_PREPARED_PER_STEP:
                del lane.preparing[job]
        lane.admit(self._translator)
        done = []
        for request, hypotheses in lane.decoder.step():
            job, attempt = lane.running.pop(request)
            if job in lane.jobs and job.check(attempt, hypotheses, self._render, keep_all=bool(self._reranker)):
                done.append(attempt.sentence)
        self._rerank([sentence for sentence in done if len(sentence.candidates) > 1])
        finished = [job for job in lane.jobs if not job.open_sentences and job not in lane.preparing]
        for job in finished:
            lane.drop(job)
        return finished

    def _render(self, sentence: str, hypothesis: Hypothesis) -> Candidate:
        return self._translator.render(sentence, [hypothesis])[0]

    def _rerank(self, sentences: list[Sentence]) -> None:
        if self._reranker is None or not sentences:
            return
        all_scores = self._reranker.scores([each.source for each in sentences], [each.candidates for each in sentences])
        for sentence, scores in zip(sentences, all_scores, strict=True):
            ranked = sorted(zip(sentence.candidates, scores, strict=True), key=lambda entry: -entry[1])
            sentence.candidates = [text for text, _ in ranked]
