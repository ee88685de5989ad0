"""Runs a local LLM in a process that Ray places, and that gives its GPU back when it ends."""

from collections.abc import Iterator

import ray

from actors.placement import Allocation
from actors.survey import OWN_GPUS_ONLY
from actors.worker import set_threads
from rlmt.common.errors import UserError, describe_error
from rlmt.config.llm import Llm
from rlmt.llm.answer import Answer


def answer_on(allocation: Allocation, settings: Llm, prompts: list[str]) -> Iterator[tuple[str, Answer]]:
    """Yields each prompt with its answer, from a process that reserves what one of `allocation`'s would."""
    task = _answer.options(num_cpus=allocation.cpus, num_gpus=allocation.gpus, label_selector=dict(allocation.selector))
    try:
        yield from map(ray.get, task.remote(settings, prompts, allocation.threads))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError:
        raise UserError(
            f"the LLM '{settings.model}' crashed or ran out of memory: lower its concurrency, or give it an endpoint."
            " The answers so far are stored."
        ) from None


@ray.remote(max_calls=1, max_retries=0, runtime_env={"env_vars": OWN_GPUS_ONLY})
def _answer(settings: Llm, prompts: list[str], threads: int) -> Iterator[tuple[str, Answer]]:
    set_threads(threads)
    from rlmt.llm.local import LocalLlm

    try:
        yield from LocalLlm(settings).answer(prompts)
    except Exception as error:
        raise UserError(describe_error(error)) from None
