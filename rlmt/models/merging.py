"""Makes a folder of peft adapters into a plain model, which every engine and every ZeRO stage can load."""

import fcntl
import hashlib
import shutil
import warnings
from pathlib import Path

from rlmt.common.errors import UserError
from rlmt.common.files import atomic_folder, read_json
from rlmt.common.remote import cache_folder
from rlmt.models.families import ENCODER_DECODERS

ADAPTER_CONFIG = "adapter_config.json"
SMALL_FILES = ["*.json", "*.model", "*.spm", "*.txt", "*.jinja"]
"""All that a model needs besides its weights."""


def merged_model(adapters: Path, base: Path, trust_remote_code: bool) -> Path:
    """Returns a cached folder with the adapters merged into the base model, anew if a file of either has changed."""
    files = [file for folder in (base, adapters) for file in sorted(folder.iterdir()) if file.is_file()]
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    folder = cache_folder() / "rlmt-merged" / hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]
    folder.parent.mkdir(parents=True, exist_ok=True)
    # The actors of one node all ask at once.
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with atomic_folder(folder) as partial:
                _merge(adapters, base, trust_remote_code, partial)
                _copy_settings(adapters, base, partial)
    return folder


def _merge(adapters: Path, base: Path, trust_remote_code: bool, folder: Path) -> None:
    import peft
    import torch
    import transformers
    from safetensors import SafetensorError

    from rlmt.models.loading import load_pretrained, save_weights

    is_seq2seq = read_json(base / "config.json")["model_type"] in ENCODER_DECODERS
    auto_class = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    model = load_pretrained(auto_class, base, trust_remote_code=trust_remote_code)
    # Adapters on tied embeddings change one side only, and merging would change both.
    head, ties = model.get_output_embeddings(), getattr(model.config, "tie_word_embeddings", False)
    was_tied = head.weight is model.get_input_embeddings().weight
    head.weight = type(head.weight)(head.weight.detach().clone())
    try:
        adapted = peft.PeftModel.from_pretrained(model, adapters, torch_device="cpu", strict_adapter_check="error")
        if adapted.active_peft_config.is_prompt_learning:
            raise ValueError("they are a learnt prompt, and not a change of weights")
        tokens = torch.arange(4, 12)[None]
        inputs = {"input_ids": tokens, **({"decoder_input_ids": tokens} if is_seq2seq else {})}
        with torch.no_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Input and output embeddings are no longer tied")
            expected, model = adapted(**inputs).logits, adapted.merge_and_unload()
            if not (model(**inputs).logits - expected).abs().max() <= 1e-3 * expected.abs().max():
                raise ValueError("merging would change what they write")
    except (AttributeError, KeyError, OSError, RuntimeError, SafetensorError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise UserError(f"{adapters}: cannot merge these adapters into {base}: {reason}") from None
    head, embeddings = model.get_output_embeddings(), model.get_input_embeddings()
    if was_tied and head.weight.equal(embeddings.weight):
        head.weight = embeddings.weight
    # In an encoder-decoder, the setting also ties the two stacks' embeddings.
    ties = ties and (is_seq2seq or head.weight is embeddings.weight)
    model.config.tie_word_embeddings = ties
    if not is_seq2seq:
        model.config.get_text_config().tie_word_embeddings = ties
    save_weights(model, dict(model.named_parameters()), folder)


def _copy_settings(adapters: Path, base: Path, folder: Path) -> None:
    """Copies the tokenizer, the generation settings and the card. Those beside the adapters replace the base's."""
    files = {
        file.name: file
        for source in (base, adapters)
        for pattern in [*SMALL_FILES, "*.py"]
        for file in source.glob(pattern)
        if file.name not in ("config.json", ADAPTER_CONFIG) and not file.name.endswith(".index.json")
    }
    # A template in a file of its own would win over one inside the adapters' tokenizer_config.json.
    if (adapters / "tokenizer_config.json").exists() and not (adapters / "chat_template.jinja").exists():
        files.pop("chat_template.jinja", None)
    for name, file in files.items():
        shutil.copyfile(file, folder / name)
