"""The peers at their best. Token ids in and out. It imports no rlmt, and runs under old and new transformers."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Ids = Sequence[int]
Group = tuple[Ids, Sequence[Ids], Sequence[float]]
"""A source, its candidates followed by its reference, and the candidates' rewards."""

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@cache
def load(folder: str, precision: str) -> Any:
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).to(getattr(torch, precision))


def _padded(rows: Sequence[Ids], device: torch.device) -> Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(device)


def _batches(sources: Sequence[Ids], size: int) -> Iterator[list[int]]:
    order = sorted(range(len(sources)), key=lambda row: len(sources[row]))
    return (order[start : start + size] for start in range(0, len(order), size))


def generate_with(model: Any, sources: Sequence[Ids], limits: Ids, size: int, settings: dict) -> list[list[Ids]]:
    results: list[list[Ids]] = [[] for _ in sources]
    for rows in _batches(sources, size):
        inputs = _padded([sources[row] for row in rows], model.device)
        outputs = model.generate(inputs, attention_mask=inputs != 0, max_new_tokens=limits[rows[-1]], **settings)
        for row, group in zip(rows, outputs.view(len(rows), -1, outputs.shape[1]).tolist(), strict=True):
            results[row] = [[token for token in output if token] for output in group]
    return results


def generate(folder: str, precision: str, *arguments: Any) -> list[list[Ids]]:
    return generate_with(load(folder, precision), *arguments)


@cache
def _ctranslate2(folder: str, precision: str) -> tuple[Any, Any]:
    import ctranslate2

    with tempfile.TemporaryDirectory() as scratch:
        converted = ctranslate2.converters.TransformersConverter(folder).convert(f"{scratch}/model")
        # A translator per core is faster than one that uses all cores.
        threads = {"inter_threads": torch.get_num_threads(), "intra_threads": 1}
        model = ctranslate2.Translator(converted, compute_type=precision, **threads)
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def ctranslate2(
    folder: str, precision: str, sources: Sequence[Ids], limits: Ids, size: int, settings: dict
) -> list[list[Ids]]:
    model, tokenizer = _ctranslate2(folder, precision)
    pieces = [tokenizer.convert_ids_to_tokens(source) for source in sources]
    results = model.translate_batch(
        pieces, max_batch_size=size, max_decoding_length=max(limits), return_end_token=True, **settings
    )
    return [[tokenizer.convert_tokens_to_ids(each) for each in result.hypotheses] for result in results]


def simcl_update_with(model: Any, optimizer: Any, groups: Sequence[Group], size: int, dtype: torch.dtype) -> float:
    """The paper's loss without label smoothing, on padded rows, with each source encoded once."""
    device, total = model.device, 0.0
    reference_tokens = sum(len(targets[-1]) for _, targets, _ in groups)
    for rows in _batches([source for source, _, _ in groups], size):
        sources, targets, rewards = zip(*(groups[row] for row in rows), strict=True)
        inputs, labels = _padded(sources, device), _padded([row for group in targets for row in group], device)
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            memory = model.get_encoder()(inputs, attention_mask=inputs != 0).last_hidden_state
            logits = model(
                encoder_outputs=(memory.repeat_interleave(len(targets[0]), 0),),
                attention_mask=(inputs != 0).repeat_interleave(len(targets[0]), 0),
                decoder_input_ids=torch.nn.functional.pad(labels[:, :-1], (1, 0)),
                use_cache=False,
            ).logits
            losses = torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), labels.flatten(), ignore_index=0, reduction="none"
            )
        sums = -losses.view(len(rows), len(targets[0]), -1).sum(-1)
        scores = (sums / (labels != 0).sum(-1).view_as(sums) ** 1.5)[:, :-1]
        judged = torch.tensor(rewards, device=device)
        rank = ((scores[:, :, None] - scores[:, None]).relu() * (judged[:, :, None] < judged[:, None])).sum()
        loss = (rank - sums[:, -1].sum()) / reference_tokens
        loss.backward()
        total += loss.item()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    optimizer.zero_grad()
    return total


@cache
def _trainable(folder: str) -> tuple[Any, Any]:
    model = load(folder, "float32")
    return model, torch.optim.AdamW(model.parameters(), lr=1e-9, fused=True)


def simcl_update(folder: str, groups: Sequence[Group], size: int) -> float:
    return simcl_update_with(*_trainable(folder), groups, size, torch.bfloat16)


@cache
def _trl(folder: str, precision: str, sentences: int, size: int, temperature: float) -> Any:
    import trl

    model, reference = (
        trl.AutoModelForSeq2SeqLMWithValueHead.from_pretrained(folder, torch_dtype=getattr(torch, precision))
        for _ in range(2)
    )
    batches = {"batch_size": sentences, "mini_batch_size": size, "gradient_accumulation_steps": sentences // size}
    config = trl.PPOConfig(**batches, ppo_epochs=1, learning_rate=1e-6)
    return trl.PPOTrainer(config, model, reference, transformers.AutoTokenizer.from_pretrained(folder))


def trl_iteration(
    folder: str, precision: str, sources: Sequence[Ids], references: Sequence[str], size: int, temperature: float
) -> int:
    """Generate, reward and update. Returns the tokens sampled."""
    from sacrebleu import sentence_bleu

    trainer = _trl(folder, precision, len(sources), size, temperature)
    order = sorted(range(len(sources)), key=lambda row: len(sources[row]))
    queries = [torch.tensor(sources[row]) for row in order]
    sampling = {"do_sample": True, "top_k": 0, "temperature": temperature, "max_new_tokens": 3 * len(queries[-1])}
    # Its update leaves dropout on, which would make the samples longer and slower.
    trainer.model.eval()
    responses = trainer.generate(queries, batch_size=16, **sampling)
    texts = trainer.tokenizer.batch_decode(responses, skip_special_tokens=True)
    scores = [sentence_bleu(text, [references[row]]).score / 100 for text, row in zip(texts, order, strict=True)]
    trainer.step(queries, responses, list(torch.tensor(scores)))
    return sum(len(response) - 1 for response in responses)


def memory() -> tuple[int, int]:
    """This process's resident bytes: now, and at their peak."""
    from pathlib import Path

    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) << 10, int(status["VmHWM"].split()[0]) << 10
