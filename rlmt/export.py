"""Writes a translator in another runtime's format."""

import tempfile
from pathlib import Path

import transformers
from ctranslate2.converters import TransformersConverter

from rlmt.errors import UserError
from rlmt.models.card import Card
from rlmt.models.codec import Codec


def export_ctranslate2(card: Card, folder: Path) -> None:
    """In fp32, with the tokenizer and the card. `folder` is new or empty, and appears whole or not at all."""
    transformers.utils.logging.set_verbosity_error()
    transformers.utils.logging.disable_progress_bar()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}-") as scratch:
            converted = Path(scratch) / "model"
            TransformersConverter(str(card.folder)).convert(str(converted), quantization="float32")
            # In a folder of its own, where transformers does not take CTranslate2's config.json for one of its own.
            Codec(card).tokenizer.save_pretrained(converted / "tokenizer")
            card.save(converted)
            converted.replace(folder)
    except OSError as error:
        raise UserError(f"cannot export to {folder}: {error}") from None
