"""Sends concurrent requests to an OpenAI-compatible endpoint."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import httpx2
import openai

from rlmt.common.errors import UserError
from rlmt.common.progress import Progress
from rlmt.config.llm import Llm
from rlmt.llm.answer import Answer, OnAnswer

# A higher limit outlasts a longer run of bad prompts, and is slower to give up on a dead server.
_FAILURES_IN_A_ROW = 8


class _GaveUp(openai.OpenAIError):
    """Ends a request's retries, since the client tries again after any error but its own."""


class _RateLimiter:
    """Spaces out all requests and their retries together, since a rate limit holds for them all."""

    def __init__(self, per_minute: float | None) -> None:
        self._gap = 60 / per_minute if per_minute else 0
        self._opens = 0.0

    async def wait(self) -> None:
        while (delay := self._opens - time.monotonic()) > 0:
            await asyncio.sleep(delay)
        self._opens = time.monotonic() + self._gap

    def on_retry(self, retry: Any) -> None:
        if retry.status_code == 429:
            self._opens = max(self._opens, time.monotonic() + retry.planned_delay)


class _HttpClient(openai.DefaultAsyncHttpxClient):
    """Passes each attempt at a request through `around`."""

    def __init__(self, around: Callable[..., Awaitable[httpx2.Response]], **options: Any) -> None:
        super().__init__(**options)
        self._around = around

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        return await self._around(request, partial(super().send, request, **options))


def _answer(completion: Any) -> Answer:
    # The client does not check what a server sends.
    try:
        choice = completion.choices[0]
        text = (choice.message.content or "").encode(errors="replace").decode()
    except (AttributeError, IndexError, KeyError, TypeError):
        raise ValueError("its reply is not a chat completion") from None
    if choice.finish_reason == "content_filter" or choice.message.refusal:
        return Answer(text, "refused")
    return Answer(text, "cut_off" if choice.finish_reason == "length" else "finished")


class Endpoint:
    def __init__(self, settings: Llm, has_answered: bool, progress: Progress) -> None:
        self._settings, self._progress, self._limiter = settings, progress, _RateLimiter(settings.requests_per_minute)
        self._key = os.environ.get(settings.key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"{settings.key_variable} holds characters that no key has")
        self._has_answered = has_answered
        self._failures: dict[str, Exception] = {}
        self._failures_in_a_row = 0
        self._gave_up = self._has_timed_out = False

    def ask(self, prompts: list[str], keep: OnAnswer, may_fail: bool) -> None:
        asyncio.run(self._ask(iter(prompts), keep))
        # Where other prompts get answers, a 400 is about the text (a filter, a length limit), and would recur.
        is_working = self._has_answered and not self._gave_up
        for prompt, error in reversed(self._failures.items()):
            if is_working and isinstance(error, openai.BadRequestError):
                keep(prompt, Answer("", "refused"))
            elif not (is_working and may_fail):
                raise UserError(self._explain(error))

    async def _ask(self, prompts: Iterator[str], keep: OnAnswer) -> None:
        settings = self._settings
        # A proxy named in the environment would take text meant for this machine off it.
        is_here = urlsplit(str(settings.endpoint)).hostname in ("localhost", "127.0.0.1", "::1", "0.0.0.0")
        async with openai.AsyncOpenAI(
            base_url=settings.endpoint,
            # Never None, or the client would send OPENAI_API_KEY to whichever endpoint this is.
            api_key=self._key or "none",
            timeout=None,
            max_retries=settings.retries,
            on_retry=self._limiter.on_retry,
            http_client=_HttpClient(self._attempt, follow_redirects=False, trust_env=not is_here),
        ) as client:
            await asyncio.gather(*(self._work(client, prompts, keep) for _ in range(settings.concurrency)))

    async def _attempt(self, request: httpx2.Request, send: Callable[[], Awaitable[httpx2.Response]]) -> Any:
        """Limits the time for a whole answer. httpx limits only each read, which a trickle of bytes outlasts."""
        await self._limiter.wait()
        if self._gave_up:
            raise _GaveUp
        try:
            async with asyncio.timeout(seconds := self._settings.timeout):
                return await send()
        except TimeoutError:
            if not self._has_timed_out:
                self._progress.note(f"the LLM at {self._settings.endpoint} left a request unanswered for {seconds:g} s")
            self._has_timed_out = True
            raise httpx2.ReadTimeout("timed out", request=request) from None

    async def _work(self, client: openai.AsyncOpenAI, prompts: Iterator[str], keep: OnAnswer) -> None:
        options = self._settings.model_dump(include={"model", "max_tokens", "temperature"}, exclude_none=True)
        # A failure stops no request in flight: those are paid for.
        while not self._gave_up and (prompt := next(prompts, None)):
            try:
                messages: Any = [{"role": "user", "content": prompt}]
                answer = _answer(await client.chat.completions.create(messages=messages, **options))
            except _GaveUp:
                return
            except (openai.APIError, ValueError) as error:
                self._failures[prompt] = error
                self._failures_in_a_row += 1
                self._gave_up |= self._failures_in_a_row >= _FAILURES_IN_A_ROW
            else:
                keep(prompt, answer)
                self._has_answered, self._failures_in_a_row = True, 0

    def _explain(self, error: Exception) -> str:
        said = str(error).replace(self._key, "[key]") if self._key else str(error)
        hint = "The answers so far are stored, and the same command again continues."
        if isinstance(error, openai.AuthenticationError):
            hint = f"Put a valid key in the environment variable {self._settings.key_variable}."
        return f"the LLM at {self._settings.endpoint} failed: {said[:300].rstrip('.')}. {hint}"
