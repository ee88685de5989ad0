"""Writes a translator in another runtime's format."""

import json
from pathlib import Path
from typing import Any

import ctranslate2
import transformers
from ctranslate2.converters import transformers as converters

from rlmt.common.errors import UserError
from rlmt.common.files import atomic_folder, read_json, write_record
from rlmt.config.search import Search
from rlmt.models.card import Card
from rlmt.models.codec import Codec
from rlmt.models.generation import suppressed_tokens
from rlmt.translation.translator import Translator

_FRAMING_FORMAT = 1
_PROBES = ["Thank you.", "a b c, 1 2 3"]
# A longer probe would catch smaller differences, and also near ties that rounding alone decides.
_PROBE_TOKENS = 12


@converters.register_loader("MarianConfig")
class _MarianLoader(converters.BartLoader):
    """Converts Marian as BART. CTranslate2's own loader assumes a start token of zeros, which tuning changes."""

    architecture_name = "MarianMTModel"

    def get_model_spec(self, model: Any) -> Any:
        model.config.normalize_before = model.config.normalize_embedding = False
        model.final_logits_bias[0, model.config.pad_token_id] = -1e9
        return super().get_model_spec(model)

    def set_config(self, config: Any, model: Any, tokenizer: Any) -> None:
        config.eos_token, config.unk_token = tokenizer.eos_token, tokenizer.unk_token


@converters.register_loader("MBartConfig")
class _MBartLoader(converters.MBartLoader):
    def get_model_spec(self, model: Any) -> Any:
        # The converter reads this from the config, where only older checkpoints have it.
        model.config.normalize_before = True
        return super().get_model_spec(model)

    def set_config(self, config: Any, model: Any, tokenizer: Any) -> None:
        super().set_config(config, model, tokenizer)
        config.bos_token = tokenizer.bos_token or tokenizer.cls_token


def export_ctranslate2(card: Card, folder: Path) -> None:
    """Converts a model in fp32. `folder` is new or empty, and is filled only once CTranslate2 decodes as rlmt does."""
    transformers.utils.logging.set_verbosity_error()
    translator = Translator(card, "fp32")
    try:
        with atomic_folder(folder) as converted:
            converter = converters.TransformersConverter(str(card.folder), trust_remote_code=card.trust_remote_code)
            converter.convert(str(converted), quantization="float32", force=True)
            # In a folder of its own, where transformers does not take CTranslate2's config.json for one of its own.
            translator.codec.tokenizer.save_pretrained(converted / "tokenizer")
            card.save(converted)
            _check(translator, converted, _write_framing(translator, converted))
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(f"cannot export {card.folder} to {folder}: {error}") from None


def _write_framing(translator: Translator, folder: Path) -> dict[str, Any]:
    """Writes framing.json, which says what a caller must put around a sentence, and how to search."""
    framing, spell = translator.codec.framing, translator.codec.tokenizer.convert_ids_to_tokens
    prefix = spell(list(framing.specials.prefix))
    if prefix:
        # The converter guesses the start token, wrongly for mBART-50.
        config = read_json(folder / "config.json") | {"decoder_start_token": prefix[0]}
        (folder / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
    record = {
        "template": framing.template,
        "before": spell(list(framing.before)),
        "after": spell(list(framing.after)),
        "target_prefix": prefix[1:],
        "end_tokens": spell(list(framing.specials.ends)),
        "options": _options(translator.codec),
    }
    write_record(folder / "framing.json", _FRAMING_FORMAT, record)
    return record


def _options(codec: Codec) -> dict[str, Any]:
    """Returns the card's search as keyword arguments of `translate_batch`, or of `generate_batch` without a prefix."""
    search, specials, spell = codec.card.search, codec.framing.specials, codec.tokenizer.convert_ids_to_tokens
    options = {
        "beam_size": search.candidates,
        "length_penalty": search.length_penalty,
        # CTranslate2 stops once this many times `beam_size` beams have ended. At 1 it stops well before rlmt does.
        "patience": 2 if search.method != "sample" and search.candidates > 1 else 1,
        "end_token": spell(list(specials.ends)),
        "suppress_sequences": [[token] for token in spell(suppressed_tokens(codec))],
    }
    if search.method == "sample":
        options |= {"beam_size": 1, "sampling_temperature": search.temperature}
        options |= {"sampling_topk": search.top_k or 0, "sampling_topp": search.top_p or 1}
    if specials.prefix:
        return options | {"max_decoding_length": codec.max_tokens}
    return options | {"max_length": codec.max_tokens, "include_prompt_in_result": False}


def _check(translator: Translator, folder: Path, framing: dict[str, Any]) -> None:
    spell, greedy = translator.codec.tokenizer.convert_ids_to_tokens, Search(candidates=1)
    sources = [spell(ids) for ids in translator.codec.encode_sources(_PROBES)]
    options = {"beam_size": 1, "end_token": framing["end_tokens"], "return_end_token": True}
    if translator.codec.framing.specials.prefix:
        prefix = framing["target_prefix"]
        results = ctranslate2.Translator(str(folder)).translate_batch(
            sources, [prefix] * len(sources), min_decoding_length=0, max_decoding_length=2 * _PROBE_TOKENS, **options
        )
        outputs = [result.hypotheses[0][len(prefix) :] for result in results]
    else:
        generator = ctranslate2.Generator(str(folder))
        options |= {"include_prompt_in_result": False, "max_length": _PROBE_TOKENS}
        outputs = [generator.generate_batch([source], **options)[0].sequences[0] for source in sources]
    for theirs, (ours,) in zip(outputs, translator.candidates(_PROBES, greedy), strict=True):
        if theirs[:_PROBE_TOKENS] != spell(ours.tokens[:_PROBE_TOKENS]):
            raise ValueError(f"CTranslate2 writes {theirs[:_PROBE_TOKENS]} where rlmt writes {ours.text!r}")
