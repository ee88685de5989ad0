"""The deployment that holds one model."""

import asyncio
import sys

import ray
from ray.serve import metrics

from actors.memory import Device
from actors.ray_internals.serve import bind_replica_to_node_address
from rlmt.common.errors import UserError
from rlmt.models.size import model_size
from rlmt.preferences import Origin, PostEdit, PreferenceDatabase
from rlmt.text.document import Translation
from rlmt.text.sentences import sentence_pairs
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

    async def suggest(self, source: str, correction: str) -> None:
        """Stores a correction beside the model's own translation. It is on disk when this returns."""
        assert self._feedback is not None
        database = await asyncio.to_thread(PreferenceDatabase, self._feedback, self._languages)
        if database.path.stat().st_size >= _MAX_DATABASE_BYTES:
            raise UserError(f"{database.path} has reached 1 GiB, and takes no more suggestions")
        pairs = await asyncio.to_thread(sentence_pairs, source, correction, self._languages)
        machine = await self.translate(Job([source for source, _ in pairs]))
        origin = Origin("person", "suggest")
        edits = [PostEdit(*pair, own.text, origin) for pair, own in zip(pairs, machine, strict=True)]
        if stored := await asyncio.to_thread(database.add_post_edits, edits):
            self._corrections.inc(stored)

    async def check_health(self) -> None:
        if not self._worker.thread.is_alive():
            raise RuntimeError("the decode loop has ended")
