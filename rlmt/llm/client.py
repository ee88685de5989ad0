"""Sends prompts to the LLM, and stores each answer in the database, so that none is paid for twice."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.common.progress import Progress
from rlmt.config.preferences import Llm
from rlmt.llm.answer import Answer, OnAnswer
from rlmt.llm.templates import Prompts
from rlmt.models.card import locate_model
from rlmt.preferences import Origin, PreferenceDatabase
from rlmt.preferences.records import digest


class LlmClient:
    def __init__(self, settings: Llm, database: PreferenceDatabase, progress: Progress) -> None:
        self.origin = Origin("llm", settings.model)
        self.languages = database.languages
        self.prompts = Prompts(settings.prompts, database.languages)
        self._settings, self._database, self._progress = settings, database, progress

    def ask(self, task: str, prompts: Sequence[str]) -> list[Answer]:
        settings = self._settings
        keys = {prompt: digest(settings.model, settings.temperature, prompt) for prompt in prompts}
        answers = {}
        stored = self._database.read_cache("answers")
        for prompt, key in keys.items():
            # Only an answer that was cut off is worth asking for again under another limit.
            if found := stored.get(key) or stored.get(digest(key, settings.max_tokens)):
                answers[prompt] = Answer(*found)

        def keep(prompt: str, answer: Answer) -> None:
            key = digest(keys[prompt], settings.max_tokens) if answer.ending == "cut_off" else keys[prompt]
            self._database.write_cache("answers", {key: [answer.text, answer.ending]})
            answers[prompt] = answer
            self._progress.update(task, len(answers), len(keys))

        if missing := [prompt for prompt in keys if prompt not in answers]:
            self._progress.update(task, len(answers), len(keys))
            self._send(missing, keep, has_answered=bool(answers))
        return [answers[prompt] for prompt in prompts]

    def _send(self, prompts: list[str], keep: OnAnswer, has_answered: bool) -> None:
        if self._settings.endpoint:
            from rlmt.llm.endpoint import Endpoint

            Endpoint(self._settings, has_answered).ask(prompts, keep)
        else:
            from rlmt.llm.local import ask_local

            ask_local(self._settings, prompts, keep)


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
