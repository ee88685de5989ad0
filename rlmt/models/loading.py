"""Between transformers folders and families."""

from pathlib import Path

import torch
import transformers
from safetensors import SafetensorError

from rlmt.common.errors import UserError
from rlmt.models.card import Card
from rlmt.models.codec import Codec
from rlmt.models.families import family_of
from rlmt.models.family import Family
from rlmt.models.framing import ENCODER_DECODERS
from rlmt.models.types import Weights


def load_family(card: Card, device: torch.device) -> Family:
    """Always from the files: a model built from its config ties an output head that the checkpoint keeps apart."""
    transformers.logging.disable_progress_bar()
    # It warns about every untied head, and only warns about missing weights.
    transformers.logging.set_verbosity_error()
    codec = Codec(card)
    is_seq2seq = codec.config["model_type"] in ENCODER_DECODERS
    auto = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    try:
        model, loading = auto.from_pretrained(
            card.local_folder(), trust_remote_code=card.trust_remote_code, dtype=torch.float32, output_loading_info=True
        )
    except (OSError, SafetensorError) as error:
        raise UserError(f"{card.folder}: {error}") from None
    if missing := sorted(loading["missing_keys"]):
        raise UserError(f"{card.folder} lacks {len(missing)} of the model's weights, such as {missing[0]}")
    return family_of(model.to(device).eval(), codec.framing.specials)


def save_translator(family: Family, weights: Weights, card: Card, folder: Path) -> None:
    """A plain transformers folder, with the card beside it."""
    stored = family.model.state_dict().keys()
    buffers = {name: buffer.cpu() for name, buffer in family.model.named_buffers() if name in stored}
    family.model.save_pretrained(folder, state_dict={**weights, **buffers})
    Codec(card).tokenizer.save_pretrained(folder)
    card.save(folder)
