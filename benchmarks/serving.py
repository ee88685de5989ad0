"""The server under load, on loopback.

python benchmarks/serving.py speed SOURCES   against `rlmt translate`, and against transformers behind Ray Serve
python benchmarks/serving.py soak            5,000 requests across a model update, then a killed replica
"""

import argparse
import asyncio
import itertools
import statistics
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any

import aiohttp
import psutil
import sacrebleu
from ray import serve
from starlette.requests import Request

from actors.cluster import connect
from rlmt.models.card import Card, open_model
from rlmt.text.sentences import sentence_spans
from rlmt.translation.service import OpenedModel, ServedModel
from serve.application import application, published

MODEL = "google-t5/t5-small"
CLIENTS = 32
SENTENCES_PER_PARAGRAPH = 5
PARAGRAPHS = 192
SOAK_REQUESTS = 5000

Ask = Callable[[str], Awaitable[str]]


class Transformers:
    """The peer at its best: sentences of all waiting requests, sorted by length, in batches."""

    def __init__(self, card: Card, precision: str, batch: int) -> None:
        import torch
        import transformers

        self.card, self.batch = card, batch
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(card.folder)
        self.model = transformers.AutoModelForSeq2SeqLM.from_pretrained(card.folder, dtype=getattr(torch, precision))

    def generate(self, sentences: list[str]) -> dict[str, str]:
        import torch

        torch.set_num_threads(psutil.cpu_count() or 1)
        done: dict[str, str] = {}
        for start in range(0, len(sentences), self.batch):
            batch = sentences[start : start + self.batch]
            prompts = [self.card.prompt.format(text=text) for text in batch]
            inputs = self.tokenizer(prompts, padding=True, return_tensors="pt")
            outputs = self.model.generate(**inputs, num_beams=4, max_new_tokens=3 * inputs["input_ids"].shape[1] + 10)
            done.update(zip(batch, self.tokenizer.batch_decode(outputs, skip_special_tokens=True), strict=True))
        return done

    @serve.batch(max_batch_size=CLIENTS, batch_wait_timeout_s=0.05)
    async def translate(self, texts: list[str]) -> list[str]:
        split = [[text[start:end] for start, end in sentence_spans(text, "en", bool)] for text in texts]
        done = await asyncio.to_thread(self.generate, sorted({s for sentences in split for s in sentences}, key=len))
        return [" ".join(map(done.__getitem__, sentences)) for sentences in split]

    async def __call__(self, request: Request) -> dict[str, Any]:
        return {"translatedText": await self.translate((await request.json())["q"])}


def client(session: aiohttp.ClientSession, url: str) -> Ask:
    async def ask(text: str) -> str:
        async with session.post(f"{url}/translate", json={"q": text, "target": "de"}, raise_for_status=True) as reply:
            return (await reply.json())["translatedText"]

    return ask


async def load(ask: Ask, texts: Iterable[str], clients: int) -> tuple[float, list[float], dict[str, str]]:
    """Each client sends its next text once the last is answered. Gives the seconds, latencies and answers."""
    remaining, latencies, answers = iter(texts), [], {}

    async def send() -> None:
        for text in remaining:
            sent = time.perf_counter()
            answers[text] = await ask(text)
            latencies.append(time.perf_counter() - sent)

    started = time.perf_counter()
    await asyncio.gather(*(send() for _ in range(clients)))
    return time.perf_counter() - started, latencies, answers


def row(name: str, answers: dict[str, str], seconds: float, latencies: list[float], expected: dict[str, str]) -> float:
    rate = sum(len(text.split()) for text in answers) / seconds
    cuts = statistics.quantiles(latencies, n=100, method="inclusive") if latencies else None
    agreement = sacrebleu.corpus_chrf(list(answers.values()), [[expected.get(text, "") for text in answers]]).score
    print(f"| {name} | {len(answers)} | {rate:.0f} |", f"{cuts[49]:.2f} | {cuts[98]:.2f}" if cuts else "|", end=" ")
    print(f"| {agreement:.1f} |", flush=True)
    return rate


def offline(model: OpenedModel, paragraphs: list[str], sentences: list[str]) -> tuple[float, dict[str, str]]:
    """What `rlmt translate` runs, without its start-up."""
    from rlmt.translation.engine import TextTranslator
    from rlmt.translation.job import Job

    translator = TextTranslator(model)
    expected = dict(zip(sentences, (result.text for result in translator.run(Job(sentences))), strict=True))
    started = time.perf_counter()
    answers = dict(zip(paragraphs, (result.text for result in translator.run(Job(paragraphs))), strict=True))
    seconds = time.perf_counter() - started
    return row("`rlmt translate`", answers, seconds, [], answers), expected | answers


async def speed(arguments: argparse.Namespace) -> None:
    lines = arguments.sources.read_text(encoding="utf-8").split("\n")
    size = SENTENCES_PER_PARAGRAPH
    paragraphs = [" ".join(lines[start : start + size]) for start in range(0, PARAGRAPHS * size, size)]
    sentences = lines[: PARAGRAPHS * size : 48]
    model = ServedModel(model=MODEL, source="en", target="de", beam=4).open()
    print("| | Texts | Words/s | p50, s | p99, s | chrF against `rlmt translate` |\n|---|---|---|---|---|---|")
    offline_rate, expected = offline(model, paragraphs, sentences)

    async def measure(name: str, ask: Ask, texts: list[str], clients: int) -> float:
        seconds, latencies, answers = await load(ask, texts, clients)
        return row(name, answers, seconds, latencies, expected)

    with connect(private=True), published([model]) as url:
        async with aiohttp.ClientSession() as session:
            ask = client(session, url)
            await load(ask, sentences, CLIENTS)
            served_rate = await measure("`rlmt serve`, paragraphs", ask, paragraphs, CLIENTS)
            await measure("`rlmt serve`, single sentences", ask, sentences, 1)
            document = asyncio.ensure_future(ask("\n".join(lines)))
            await asyncio.sleep(2)
            await measure("the same, beside a long document", ask, sentences, 1)
            document.cancel()
            await asyncio.sleep(1)
            print(f"\n{served_rate / offline_rate:.0%} of `rlmt translate`", flush=True)
            if arguments.peer_batch:
                serve.delete("rlmt")
                peer = serve.deployment(Transformers, max_ongoing_requests=CLIENTS, ray_actor_options={"num_cpus": 0})
                serve.run(peer.bind(model.card, arguments.peer_precision, arguments.peer_batch), name="peer")
                await ask(sentences[0])
                share = paragraphs[:: PARAGRAPHS // CLIENTS]
                peer_rate = await measure(f"transformers, {arguments.peer_precision}", ask, share, CLIENTS)
                print(f"\n{served_rate / peer_rate:.1f}x transformers behind Ray Serve")


def serving_processes() -> dict[str, psutil.Process]:
    """The newest of each kind, among those that this process started."""
    titles = {"proxy": "ProxyActor", "gateway": "rlmt:gateway", "model": "rlmt:en-de"}
    children = sorted(psutil.Process().children(recursive=True), key=psutil.Process.create_time)
    living = [(child, str(child.cmdline())) for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return {kind: child for kind, title in titles.items() for child, command in living if title in command}


async def soak(_: argparse.Namespace) -> None:
    old = ServedModel(model=MODEL, source="en", target="de", beam=1).open()
    # The update can be told from the old model: it writes French.
    new = OpenedModel(old.card.model_copy(update={"prompt": open_model(MODEL, "en", "fr").prompt}))
    numbers = iter(range(10 * SOAK_REQUESTS))
    answers: dict[str, str] = {}

    async def phase(name: str, count: int, during: Awaitable[Any] | None = None) -> None:
        """Sends `count` requests, and more for as long as `during` lasts."""
        task = asyncio.ensure_future(during or asyncio.sleep(0))
        wanted = itertools.takewhile(lambda entry: entry[0] < count or not task.done(), enumerate(numbers))
        _, latencies, got = await load(ask, (f"Thank you, {{user{number}}}." for _, number in wanted), CLIENTS)
        await task
        answers.update(got)
        memory = {kind: process.memory_info().rss >> 20 for kind, process in serving_processes().items()}
        print(f"{name}: {len(got)} requests, slowest {max(latencies):.1f} s, MiB {memory}", flush=True)

    async def kill() -> None:
        await asyncio.sleep(0.2)
        serving_processes()["model"].kill()

    with connect(private=True), published([old]) as url:
        async with aiohttp.ClientSession() as session:
            ask = client(session, url)
            for name in ("first quarter", "second quarter"):
                await phase(name, SOAK_REQUESTS // 4)
            await phase("update", CLIENTS, asyncio.to_thread(serve.run, application([new]), name="rlmt"))
            for name in ("third quarter", "fourth quarter"):
                await phase(name, SOAK_REQUESTS // 4)
            await phase("killed replica", 200, kill())
    wrong = [text for text, answer in answers.items() if text[text.index("{") : -1] not in answer]
    first_words = Counter(answer.split()[0] for answer in answers.values())
    print(f"{len(answers)} answered, {len(wrong)} to the wrong caller; first words: {dict(first_words)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    modes = parser.add_subparsers(required=True)
    modes.add_parser("soak").set_defaults(run=soak)
    options = modes.add_parser("speed")
    options.add_argument("sources", type=Path, help="English sentences, one a line, such as newstest2014.en")
    options.add_argument("--peer-precision", choices=["bfloat16", "float32"], default="bfloat16")
    options.add_argument("--peer-batch", type=int, default=16, help="sentences per batch; 0 leaves the peer out")
    options.set_defaults(run=speed)
    chosen = parser.parse_args()
    asyncio.run(chosen.run(chosen))
