"""Loads a model's tokenizer, so that it gives the same ids on every machine and day."""

import json
from datetime import date
from pathlib import Path
from typing import Any

import regex

# Llama 3.2's template falls back on this date where it has no clock.
_TEMPLATE_DATE = date(2024, 7, 26)
_TODAY = regex.compile(r"""strftime_now\(\s*(["'])(?P<format>.*?)\1\s*\)""")
_T5_UNKNOWN = 2


def load_tokenizer(folder: Path, **options: Any) -> Any:
    """Loads a tokenizer with `AutoTokenizer`'s options. A chat template's date is fixed, and is saved so."""
    from transformers import AutoTokenizer

    # Wherever mistral-common is installed, as it is with vLLM, tekken.json would get a class without chat templates.
    tokenizer = AutoTokenizer.from_pretrained(folder, mistral_format=False, **options)
    if isinstance(template := tokenizer.chat_template, dict):
        tokenizer.chat_template = {name: _dated(each) for name, each in template.items()}
    elif template:
        tokenizer.chat_template = _dated(template)
    if type(tokenizer).__name__ == "T5Tokenizer" and tokenizer.unk_token_id != _T5_UNKNOWN:
        # The class gives unknown characters T5's id whatever the vocabulary. In MADLAD-400 that is the end token.
        backend = tokenizer.backend_tokenizer
        pieces = [tuple(piece) for piece in json.loads(backend.to_str())["model"]["vocab"]]
        backend.model = type(backend.model)(pieces, tokenizer.unk_token_id)
    return tokenizer


def _dated(template: str) -> str:
    return _TODAY.sub(lambda call: json.dumps(_TEMPLATE_DATE.strftime(call["format"])), template)


def side_tokenizers(tokenizer: Any, folder: Path) -> tuple[Any, Any]:
    """Returns the tokenizers that can read the source's ids, and the target's.

    Marian's with separate vocabularies reads all ids as the target's, except those that are special in the source.
    """
    if not getattr(tokenizer, "separate_vocabs", False):
        return tokenizer, tokenizer
    source, target = (
        type(tokenizer)(pieces, pieces, str(folder / vocabulary))
        for pieces, vocabulary in zip(tokenizer.spm_files, ("vocab.json", "target_vocab.json"), strict=True)
    )
    return source, target
