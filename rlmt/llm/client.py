"""Sends prompts to the LLM, and stores each answer in the database, so that none is paid for twice."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.common.progress import Progress
from rlmt.config.llm import Llm
from rlmt.llm.answer import Answer, OnAnswer, RunLlm
from rlmt.llm.templates import Prompts
from rlmt.models.card import locate_model
from rlmt.preferences import Origin, PreferenceDatabase
from rlmt.preferences.records import digest

if TYPE_CHECKING:
    from rlmt.llm.local import LocalLlm


class LlmClient:
    def __init__(
        self, settings: Llm, database: PreferenceDatabase, progress: Progress, run: RunLlm | None = None
    ) -> None:
        """An LLM without an endpoint is left to `run`, or else is loaded in this process."""
        self.origin = Origin("llm", settings.model)
        self.languages = database.languages
        self.prompts = Prompts(settings.prompts, database.languages)
        self._settings, self._database, self._progress, self._run = settings, database, progress, run
        self._has_answered = False

    def ask(self, task: str, prompts: Sequence[str], may_fail: bool = False) -> list[Answer]:
        """Gives each prompt's answer. With `may_fail`, an endpoint that answers most need not answer all."""
        settings = self._settings
        keys = {prompt: digest(settings.model, settings.temperature, prompt) for prompt in prompts}
        # Only an answer that was cut off is worth asking for again under another limit.
        if_cut_off = {prompt: digest(key, settings.max_tokens) for prompt, key in keys.items()}
        stored = self._database.read_cache("answers", [*keys.values(), *if_cut_off.values()])
        found = {prompt: stored.get(keys[prompt]) or stored.get(if_cut_off[prompt]) for prompt in keys}
        answers = {prompt: Answer(*fields) for prompt, fields in found.items() if fields}
        self._has_answered |= bool(answers)

        def keep(prompt: str, answer: Answer) -> None:
            key = (if_cut_off if answer.ending == "cut_off" else keys)[prompt]
            self._database.write_cache("answers", {key: [answer.text, answer.ending]})
            answers[prompt], self._has_answered = answer, True
            self._progress.update(task, len(answers), len(keys))

        if missing := [prompt for prompt in keys if prompt not in answers]:
            self._progress.update(task, len(answers), len(keys))
            self._send(missing, keep, may_fail)
        return [answers.get(prompt, Answer("", "failed")) for prompt in prompts]

    def _send(self, prompts: list[str], keep: OnAnswer, may_fail: bool) -> None:
        if self._settings.endpoint:
            from rlmt.llm.endpoint import Endpoint

            Endpoint(self._settings, self._has_answered, self._progress).ask(prompts, keep, may_fail)
            return
        settings = self._settings.anchored(Path.cwd())
        for prompt, answer in self._run(settings, prompts) if self._run else self._local.answer(prompts):
            keep(prompt, answer)

    @cached_property
    def _local(self) -> "LocalLlm":
        from rlmt.llm.local import LocalLlm

        return LocalLlm(self._settings)


def check_llm(settings: Llm, languages: LanguagePair) -> None:
    """Finds mistakes without asking or loading the LLM."""
    Prompts(settings.prompts, languages)
    if settings.endpoint is None:
        try:
            locate_model(settings.model)
        except UserError as error:
            raise UserError(f"the LLM has no endpoint, so it would run here, but {error}") from None
    elif settings.key_variable not in (*os.environ, Llm.model_fields["key_variable"].default):
        raise UserError(f"the environment variable {settings.key_variable}, for the LLM's key, is not set")


def describe(counts: Counter[str]) -> Iterator[str]:
    """Yields lines that say how many of the LLM's answers were kept, and why the others were dropped."""
    for kind in ("revisions", "verdicts"):
        outcomes = {key.partition("_")[2]: count for key, count in counts.most_common() if key.startswith(kind)}
        if outcomes:
            kept = outcomes.pop("kept", 0)
            reasons = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in outcomes.items())
            yield f"the LLM's {kind}: {kept:,} kept" + (f"; dropped {reasons}" if outcomes else "")
    if tied := counts["pairs_tied_by_order"]:
        yield f"{tied:,} pairs count as ties, since the verdict changed with their order"
