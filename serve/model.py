"""The deployment that holds one model."""

import asyncio
import sys

import ray
from ray.serve import metrics

from actors.memory import Device
from actors.ray_internals.serve import bind_replica_to_node_address
from rlmt.common.errors import UserError
from rlmt.models.size import model_size
from rlmt.preferences import PostEdit, PreferenceDatabase
from rlmt.preferences.records import VISITOR
from rlmt.text.document import Translation
from rlmt.translation.corrections import post_edits
from rlmt.translation.job import Job
from rlmt.translation.service import OpenedModel
from serve.replicas import replica_rows

# Room for a million ordinary corrections. Beyond it, callers could fill the run's disk.
_MAX_DATABASE_BYTES = 1 << 30


class Model:
    """A replica: it passes requests to the decode loop, stores corrections, and counts both."""

    def __init__(self, model: OpenedModel, threads: int, gpu: Device | None) -> None:
        """`gpu` is the cluster's smallest."""
        # Here, so that only replicas import torch.
        import torch

        from actors.translators import choose_engine, open_translator
        from rlmt.translation.engine import TextTranslator
        from serve.worker import Worker

        bind_replica_to_node_address()
        self._languages, self._feedback = model.card.languages, model.feedback
        torch.set_num_threads(threads)
        engine = choose_engine(model.card)
        print(f"{self._languages} decodes with {engine}", file=sys.stderr)
        # A Serve config can change what a replica reserves.
        share, rows = ray.get_runtime_context().get_assigned_resources().get("GPU", 0), None
        if gpu and share:
            rows = replica_rows(str(self._languages), model_size(model.card.local_folder()), engine, gpu, share)
        translator = open_translator(model.card, engine, gpus=share, rows=rows)
        self._worker = Worker(TextTranslator(model, translator), threads)
        # A model that loads but cannot decode must not replace one that can.
        self._worker.submit(Job(["Test"])).result()
        self._sentences = metrics.Counter("rlmt_translated_sentences", "Sentences that the model translated.")
        self._flags = metrics.Counter("rlmt_flagged_sentences", "Sentences that stayed faulty.", tag_keys=("fault",))
        self._corrections = metrics.Counter("rlmt_stored_corrections", "New corrections from /suggest.")

    async def translate(self, job: Job) -> list[Translation]:
        translations = await asyncio.wrap_future(self._worker.submit(job))
        if job.sentences:
            self._sentences.inc(job.sentences)
        for translation in translations:
            for flag in translation.flags:
                self._flags.inc(tags={"fault": flag.fault})
        return translations

    async def suggest(self, job: Job, correction: str, shown: str | None, replacing: list[str]) -> list[PostEdit]:
        """Stores and returns what a correction of the job's one text changes. It is on disk when this returns."""
        database = await asyncio.to_thread(self._database)
        if database.path.stat().st_size >= _MAX_DATABASE_BYTES:
            raise UserError(f"{database.path} has reached 1 GiB, and takes no more suggestions")
        await self.translate(job)
        if edits := await asyncio.to_thread(post_edits, job.documents[0], correction, shown):
            earlier = await asyncio.to_thread(self._visitors_edits, replacing)
            if stored := await asyncio.to_thread(database.add_post_edits, edits, restore=True, replacing=earlier):
                self._corrections.inc(stored)
        return edits

    async def withdraw(self, ids: list[str]) -> None:
        await asyncio.to_thread(lambda: self._database().withdraw(self._visitors_edits(ids)))

    def _database(self) -> PreferenceDatabase:
        assert self._feedback is not None
        return PreferenceDatabase(self._feedback, self._languages)

    def _visitors_edits(self, ids: list[str]) -> list[PostEdit]:
        stored, wanted = self._database().post_edits() if ids else [], set(ids)
        return [edit for edit in stored if edit.origin == VISITOR and edit.id in wanted]

    async def check_health(self) -> None:
        if not self._worker.thread.is_alive():
            raise RuntimeError("the decode loop has ended")
