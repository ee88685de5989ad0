"""Sampling, diverse beam search and translation, beside transformers and CTranslate2."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import sacrebleu
from harness import MODEL, OLD_PYTHON, Row, Timing, fastest, in_turns, process, require_alike, spread_pairs

from rlmt.config.search import Search
from rlmt.models.card import open_model
from rlmt.translation.engine import TextTranslator
from rlmt.translation.job import Job
from rlmt.translation.service import ServedModel
from rlmt.translation.translator import Translator

CANDIDATES = 32
TOP_10 = Search(method="sample", candidates=CANDIDATES, top_k=10)
Pairs = Sequence[tuple[str, str]]


@cache
def translator(precision: str) -> Translator:
    return Translator(open_model(MODEL, "en", "de"), precision)


def ours(precision: str, search: Search, pairs: Pairs) -> list[list[list[int]]]:
    own = translator("fp32" if precision == "fp32" else "bf16")
    search = search.model_copy(update={"int8": precision == "int8"})
    requests = own.requests([source for source, _ in pairs], search, [(seed,) for seed in range(len(pairs))])
    return [[each.tokens for each in group] for group in own.decoder.generate(requests)]


def at_its_best(
    call: Callable[..., Any], function: str, precision: str, settings: dict, sizes: Sequence[int], trial: Pairs
) -> tuple[str, Callable[[Pairs], Any]]:
    """The peer with the batch size that is fastest on other sentences, and its name."""
    own = translator("bf16")

    def run(pairs: Pairs, size: int) -> Any:
        requests = own.requests([source for source, _ in pairs], Search())
        sources, limits = [each.source for each in requests], [each.max_tokens for each in requests]
        return call(function, str(own.card.folder), precision, sources, limits, size, settings)

    run([("Yes.", "")], 1)
    size = fastest(sizes, partial(run, trial))
    return f"{precision}, batches of {size}", partial(run, size=size)


def _token_rates(timings: dict[str, Timing], tolerance: float) -> dict[str, float]:
    tokens = {name: sum(len(row) for group in each.result for row in group) for name, each in timings.items()}
    require_alike("the count of tokens", list(tokens.values()), tolerance * max(tokens.values()))
    return {name: tokens[name] / each.seconds for name, each in timings.items()}


def sampling(data: Path, rounds: int) -> Iterator[Row]:
    pairs, trial = spread_pairs(data / "newstest2017", 16), spread_pairs(data / "newstest2015", 8)
    drawn = {"beam_size": 1, "sampling_topk": 10, "num_hypotheses": CANDIDATES}
    with process() as call:
        settings = {"do_sample": True, "top_k": 10, "num_return_sequences": CANDIDATES}
        peers = {"transformers": at_its_best(call, "generate", "bfloat16", settings, (1, 2), trial[:2])}
        for kind in ("float32", "int8"):
            peers[f"CTranslate2 {kind}"] = at_its_best(call, "ctranslate2", kind, drawn, (1, 2, 4), trial)
        own = {kind: partial(ours, kind, TOP_10) for kind in ("int8", "bf16", "fp32")}
        for run in own.values():
            run(trial)
        runs = own | {name: run for name, (_, run) in peers.items()}
        rates = _token_rates(in_turns({name: partial(run, pairs) for name, run in runs.items()}, rounds), 0.05)
    for peer, kind, target in [
        ("transformers", "bf16", 10),
        ("CTranslate2 float32", "bf16", 2),
        ("CTranslate2 float32", "fp32", None),
        ("CTranslate2 int8", "bf16", 1.5),
        ("CTranslate2 int8", "int8", 1.5),
    ]:
        named = f"{peer.split()[0]}, {peers[peer][0]}"
        yield Row("32 top-10 samples, tokens/s", named, kind, rates[peer], rates[kind], target)


def diverse_beams(data: Path, rounds: int) -> Iterator[Row]:
    pairs, trial = spread_pairs(data / "newstest2017", 16), spread_pairs(data / "newstest2015", 2)
    search = Search(method="diverse_beam", candidates=CANDIDATES)
    settings = dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences"), CANDIDATES)
    with process(OLD_PYTHON) as call:
        settings |= {"diversity_penalty": search.diversity}
        name, peer = at_its_best(call, "generate", "bfloat16", settings, (1, 2), trial)
        runs = {kind: partial(ours, kind, search) for kind in ("int8", "bf16")}
        for run in runs.values():
            run(trial)
        runs["peer"] = peer
        rates = _token_rates(in_turns({name: partial(run, pairs) for name, run in runs.items()}, rounds), 0.1)
    for kind in ("bf16", "int8"):
        yield Row("32 diverse beams, tokens/s", f"transformers 4.45, {name}", kind, rates["peer"], rates[kind], 10)


def translation(data: Path, rounds: int) -> Iterator[Row]:
    """rlmt's side is all that `rlmt translate` runs once it has started."""
    own, trial = translator("bf16"), spread_pairs(data / "newstest2015", 64)

    def command(int8: bool, pairs: Pairs) -> list[str]:
        model = ServedModel(model=MODEL, source="en", target="de", beam=4, int8=int8).open()
        return [each.text for each in TextTranslator(model, own).run(Job([source for source, _ in pairs]))]

    def as_text(peer: Callable[[Pairs], Any], pairs: Pairs) -> list[str]:
        return own.codec.decode([best for best, *_ in peer(pairs)])

    whole = spread_pairs(data / "newstest2014")
    with process() as call:
        # transformers would take a quarter of an hour over the whole set.
        for label, peer, pairs, turns, target in [
            ("transformers", ("generate", "bfloat16", {"num_beams": 4}, (8, 16, 32)), whole[::20], rounds, 5),
            ("CTranslate2", ("ctranslate2", "int8", {"beam_size": 4}, (8, 16, 32)), whole, 1, 1),
        ]:
            name, run = at_its_best(call, *peer, trial)
            runs = {"int8": partial(command, True), "bf16": partial(command, False)}
            for warm_up in runs.values():
                warm_up(trial)
            runs["peer"] = partial(as_text, run)
            timings = in_turns({kind: partial(run, pairs) for kind, run in runs.items()}, turns)
            references = [[reference for _, reference in pairs]]
            bleu = {kind: sacrebleu.corpus_bleu(each.result, references).score for kind, each in timings.items()}
            for kind in ("bf16", "int8"):
                sides = f"{label}, {name}, BLEU {bleu['peer']:.2f}", f"{kind}, BLEU {bleu[kind]:.2f}"
                rates = (len(pairs) / timings[side].seconds for side in ("peer", kind))
                yield Row(f"beam 4, {len(pairs):,} lines, lines/s", *sides, *rates, target)
            # On so few lines, int8 moves BLEU by more than this.
            require_alike("BLEU", [bleu["peer"], bleu["bf16"]], 0.5)
