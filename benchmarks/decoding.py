"""32 top-10 samples per source: rlmt against `transformers.generate` and CTranslate2.

python benchmarks/decoding.py SENTENCES.en
"""

import argparse
import importlib.util
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import rlmt  # noqa: F401  # isort: skip  # It sets how OpenMP waits, for all sides alike.
import torch
import transformers
from timing import median_rates, spread_lines

from rlmt.config.search import Search
from rlmt.decoding.request import Request
from rlmt.hardware import default_device
from rlmt.models.card import open_model
from rlmt.translator import Translator

SAMPLES, TOP_K = 32, 10
Run = Callable[[list[Request]], float]


def ours(translator: Translator) -> Run:
    return lambda requests: sum(len(each.tokens) for group in translator.decoder.generate(requests) for each in group)


def with_transformers(folder: Path, dtype: torch.dtype, sources_per_batch: int) -> Run:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=dtype).to(default_device())

    def run(requests: list[Request]) -> float:
        tokens, by_length = 0, sorted(requests, key=lambda request: len(request.source))
        for start in range(0, len(requests), sources_per_batch):
            batch = by_length[start : start + sources_per_batch]
            rows = [torch.tensor(request.source, device=model.device) for request in batch]
            inputs = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
            settings = {"do_sample": True, "top_k": TOP_K, "num_return_sequences": SAMPLES}
            outputs = model.generate(
                inputs, attention_mask=inputs != 0, max_new_tokens=batch[-1].max_tokens, **settings
            )
            tokens += int((outputs != model.config.pad_token_id).sum())
        return tokens

    return run


def with_ctranslate2(folder: Path, translator: Translator, compute_type: str) -> Run:
    import ctranslate2

    with tempfile.TemporaryDirectory() as scratch:
        converted = ctranslate2.converters.TransformersConverter(str(folder)).convert(f"{scratch}/model")
        # A translator per core is faster than one that uses all cores.
        model = ctranslate2.Translator(
            converted, compute_type=compute_type, inter_threads=torch.get_num_threads(), intra_threads=1
        )

    def run(requests: list[Request]) -> float:
        results = model.translate_batch(
            [translator.codec.tokenizer.convert_ids_to_tokens(request.source) for request in requests],
            max_batch_size=4,
            beam_size=1,
            sampling_topk=TOP_K,
            num_hypotheses=SAMPLES,
            max_decoding_length=max(request.max_tokens for request in requests),
            return_end_token=True,
        )
        return sum(len(hypothesis) for result in results for hypothesis in result.hypotheses)

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path)
    parser.add_argument("--count", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    card = open_model("google-t5/t5-small", "en", "de")
    translator = Translator(card, "bf16")
    search = Search(method="sample", candidates=SAMPLES, top_k=TOP_K)
    sentences = spread_lines(arguments.sentences, arguments.count)
    requests = translator.requests(sentences, search, [(index,) for index in range(len(sentences))])

    # transformers gets its best batch size and precision, found on other sentences.
    trial = translator.requests(spread_lines(arguments.sentences, 4, offset=1), search)
    choices = [(dtype, size) for dtype in (torch.bfloat16, torch.float32) for size in (1, 2, 4)]
    options = {
        f"transformers, {dtype}, {size} sources a batch": with_transformers(card.folder, dtype, size)
        for dtype, size in choices
    }
    trials = median_rates({name: partial(run, trial) for name, run in options.items()}, rounds=1)
    best = max(trials, key=lambda name: trials[name][0])

    runs = {"rlmt, bf16": ours(translator), "rlmt, fp32": ours(Translator(card, "fp32")), best: options[best]}
    if importlib.util.find_spec("ctranslate2") and not torch.cuda.is_available():
        runs |= {
            f"CTranslate2, {kind}": with_ctranslate2(card.folder, translator, kind) for kind in ("float32", "int8")
        }
    for name, run in runs.items():
        if name != best:
            run(trial)
    rates = median_rates({name: partial(run, requests) for name, run in runs.items()}, arguments.rounds)

    print("| Decoder | Tokens | Tokens/s | rlmt in bf16 is |\n|---|---|---|---|")
    for name, (rate, tokens) in rates.items():
        print(f"| {name.replace('torch.', '')} | {tokens:,.0f} | {rate:,.0f} | {rates['rlmt, bf16'][0] / rate:.1f}x |")


if __name__ == "__main__":
    main()
