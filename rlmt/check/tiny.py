"""Makes the tiny models that are checked, and computes their results with transformers, in fp32 on the CPU."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rlmt.common.languages import LanguagePair
from rlmt.models.card import Card, open_model
from rlmt.models.codec import Codec
from rlmt.models.policy import TokenGroup
from rlmt.models.reward_model import PairTokenizer, RewardModel
from rlmt.rewards.reward_model_folder import RewardModelInfo

_PAD, _END, _IGNORED = 0, 1, -100
# Two heads of 64, a size that all of vLLM's attention kernels have.
_WIDTH, _HEADS, _LAYERS = 128, 2, 2
# With fewer, the model is unsure of its sentences, and rounding can change a word. More take longer.
_MEMORISING_STEPS = 50


def _train_tokenizer(texts: Iterable[str]) -> Any:
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(texts, vocab_size=1024, special_tokens=["<pad>", "</s>"], show_progress=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, pad_token="<pad>", eos_token="</s>")


def _untrained(family: str, vocabulary: int) -> Any:
    tokens = {"vocab_size": vocabulary, "pad_token_id": _PAD, "eos_token_id": _END, "bos_token_id": None}
    if family == "t5":
        shape = {"d_model": _WIDTH, "d_ff": 2 * _WIDTH, "num_heads": _HEADS, "num_layers": _LAYERS}
        config = transformers.T5Config(**tokens, **shape, feed_forward_proj="gated-gelu", decoder_start_token_id=_PAD)
        return transformers.T5ForConditionalGeneration(config)
    shape = {"hidden_size": _WIDTH, "intermediate_size": 2 * _WIDTH, "num_attention_heads": _HEADS}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**tokens, **shape, num_hidden_layers=_LAYERS))


def create_translator(
    family: str, languages: LanguagePair, texts: Iterable[str], pairs: Sequence[tuple[str, str]], folder: Path
) -> Card:
    """Writes a T5 or a Llama that knows `pairs` by heart, with a vocabulary learned from `texts`."""
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    tokenizer = _train_tokenizer(texts)
    tokenizer.save_pretrained(folder)
    model = _untrained(family, len(tokenizer)).eval()
    model.save_pretrained(folder)
    card = open_model(folder, languages.source, languages.target)
    sources, targets = Codec(card).encode_pairs(*zip(*pairs, strict=True))
    groups = [TokenGroup(source, [target]) for source, target in zip(sources, targets, strict=True)]
    train(model, torch.optim.AdamW(model.parameters(), lr=1e-3), [groups] * _MEMORISING_STEPS)
    model.save_pretrained(folder)
    card.save(folder)
    return card


def create_reward_model(languages: LanguagePair, texts: Iterable[str], folder: Path) -> None:
    torch.manual_seed(0)
    tokenizer = _train_tokenizer(texts)
    tokenizer.save_pretrained(folder)
    shape = {"hidden_size": _WIDTH, "intermediate_size": 2 * _WIDTH, "num_attention_heads": _HEADS}
    config = transformers.BertConfig(vocab_size=len(tokenizer), num_hidden_layers=_LAYERS, **shape)
    model = RewardModel(transformers.BertModel(config, add_pooling_layer=False))
    torch.nn.init.normal_(model.head.weight, std=_WIDTH**-0.5)
    model.save(folder, model.state_dict())
    RewardModelInfo(languages=languages, reads_source=True, mean=0, deviation=1).write(folder)


@torch.no_grad()
def rewards(folder: Path, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
    return RewardModel.load(folder)(PairTokenizer(folder).encode(*zip(*pairs, strict=True))).sigmoid().numpy()


def load(folder: Path) -> Any:
    is_seq2seq = transformers.AutoConfig.from_pretrained(folder).is_encoder_decoder
    auto_class = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    return auto_class.from_pretrained(folder, dtype=torch.float32)


def logprobs(model: Any, groups: Sequence[TokenGroup], temperature: float = 1) -> Tensor:
    """Gives the log-probability of each target token, end to end: [tokens]."""

    def padded(rows: Iterable[Sequence[int]], filler: int) -> Tensor:
        return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=filler)

    pairs = [(list(group.source), list(target)) for group in groups for target in group.targets]
    if model.config.is_encoder_decoder:
        sources = padded((source for source, _ in pairs), _PAD)
        labels = padded((target for _, target in pairs), _IGNORED)
        logits = model(sources, attention_mask=sources != _PAD, labels=labels).logits
    else:
        labels = padded(([_IGNORED] * (len(source) - 1) + target for source, target in pairs), _IGNORED)
        logits = model(padded((source + target[:-1] for source, target in pairs), _PAD)).logits
    scored = labels != _IGNORED
    return -torch.nn.functional.cross_entropy(logits[scored] / temperature, labels[scored], reduction="none")


def train(model: Any, optimizer: torch.optim.Optimizer, batches: Iterable[Sequence[TokenGroup]]) -> list[float]:
    """Takes a step of cross-entropy on each batch, with gradients clipped to 1, and returns their norms."""
    norms = []
    for groups in batches:
        optimizer.zero_grad()
        (-logprobs(model, groups).mean()).backward()
        norms.append(float(torch.nn.utils.clip_grad_norm_(model.parameters(), 1)))
        optimizer.step()
    return norms
