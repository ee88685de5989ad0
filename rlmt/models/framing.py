"""Finds what each model family wants around a sentence: language tags, a chat template, start and end tokens."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import langcodes
import regex

from rlmt.common.errors import UserError
from rlmt.common.languages import (
    LanguagePair,
    base_language,
    closeness,
    english_name,
    is_language,
    same_language,
    script,
)
from rlmt.models.families import ENCODER_DECODERS
from rlmt.models.types import Specials

_TAG = regex.compile(
    r"__(?P<code>[a-z]{2,3})__|>>(?P<code>[a-z]{2,3}(?:_\w+)?)<<|(?P<code>[a-z]{3}_[A-Z][a-z]{3})|(?P<code>[a-z]{2})_[A-Z]{2}"
)


@dataclass(frozen=True)
class Framing:
    """The tokens and text that surround a source and its translation."""

    specials: Specials
    template: str
    """The prompt, inside the chat template if there is one."""
    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    """The ids that go before and after the source's."""
    target_start: str = ""
    tags: tuple[str, ...] = ()
    """The source's and the target's language tag, where the tokenizer can add them by itself."""


def default_prompt(model_type: str, languages: LanguagePair, is_chat: bool) -> str:
    source, target = english_name(languages.source), english_name(languages.target)
    if model_type in ENCODER_DECODERS:
        return f"translate {source} to {target}: {{text}}" if model_type == "t5" else "{text}"
    if is_chat:
        return f"Translate this from {source} into {target}. Answer with the translation only.\n\n{{text}}"
    return f"{source}: {{text}}\n{target}:"


def frame(
    tokenizer: Any, config: dict[str, Any], generation: dict[str, Any], languages: LanguagePair, prompt: str
) -> Framing:
    """Returns a model's framing, given its config.json and generation_config.json."""
    end, kind = tokenizer.eos_token_id, config["model_type"]
    if kind not in ENCODER_DECODERS:
        return _frame_causal(tokenizer, generation.get("eos_token_id", []), prompt)
    start = config.get("decoder_start_token_id") or generation.get("decoder_start_token_id") or 0
    if not ENCODER_DECODERS[kind].language_tags:
        return Framing(Specials((start,), (end,)), prompt, after=(end,))
    vocabulary = tokenizer.get_vocab()
    if kind == "marian":
        _check_marian(tokenizer, languages)
        # The original models have no padding token: the converter adds one, as the start token.
        specials = Specials((start,), (end,), banned=(tokenizer.pad_token_id,))
        tags = [token for token in vocabulary if token.startswith(">>") and _TAG.fullmatch(token)]
        return Framing(specials, prompt, (vocabulary[find_tag(languages.target, tags)],) if tags else (), (end,))
    tags = [token for token in {*vocabulary, *getattr(tokenizer, "lang_token_to_id", ())} if _TAG.fullmatch(token)]
    chosen = find_tag(languages.source, tags), find_tag(languages.target, tags)
    source, target = map(tokenizer.convert_tokens_to_ids, chosen)
    if type(tokenizer).__name__ == "MBartTokenizer":
        # mBART-25, unlike mBART-50, puts the source's tag last and starts from the target's.
        return Framing(Specials((target,), (end,)), prompt, after=(end, source), tags=chosen)
    return Framing(Specials((end, target), (end,)), prompt, (source,), (end,), tags=chosen)


def find_tag(code: str, tags: Iterable[str]) -> str:
    """Returns the model's tag for the language, in its script. It never substitutes a related language."""
    matches = filter(None, map(_TAG.fullmatch, sorted(tags)))
    codes = {match[0]: match["code"] for match in matches if is_language(match["code"])}
    scores = {tag: closeness(code, each, any_region=True) for tag, each in codes.items()}
    if not any(scores.values()):
        near = [tag for tag, each in codes.items() if same_language(each, code)] or list(codes)
        listed = ", ".join(near[:12]) + (f" and {len(near) - 12} more" if len(near) > 12 else "")
        raise UserError(
            f"the model has no tag for '{code}' ({english_name(code)} in {script(code)} script); it has {listed}"
        )
    return max(scores, key=lambda tag: (scores[tag], -langcodes.tag_distance(code, codes[tag])))


def _check_marian(tokenizer: Any, languages: LanguagePair) -> None:
    """Refuses a bilingual model of other languages. A multilingual one has a name such as ROMANCE, and passes."""
    for known, wanted in ((tokenizer.source_lang, languages.source), (tokenizer.target_lang, languages.target)):
        if is_language(known or "") and len(base_language(known)) == 2 and not same_language(known, wanted):
            raise UserError(f"the model translates {tokenizer.source_lang}-{tokenizer.target_lang}, not {languages}")


def _frame_causal(tokenizer: Any, configured_ends: int | list[int], prompt: str) -> Framing:
    ends = [tokenizer.eos_token_id, *([configured_ends] if isinstance(configured_ends, int) else configured_ends or [])]
    if not tokenizer.chat_template:
        # A base model goes on with another example, unless the end of the line stops it.
        line_end = tokenizer.encode("\n", add_special_tokens=False)[-1:]
        starts_with_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
        specials = Specials((), tuple(dict.fromkeys(ends + line_end)))
        before = (tokenizer.bos_token_id,) if starts_with_bos else ()
        return Framing(specials, prompt, before, target_start="" if prompt[-1].isspace() else " ")
    question, options = [{"role": "user", "content": prompt}], {"tokenize": False, "enable_thinking": False}
    answered = tokenizer.apply_chat_template([*question, {"role": "assistant", "content": "{answer}"}], **options)
    closing = tokenizer.encode(answered.rpartition("{answer}")[2], add_special_tokens=False)
    ends = [token for token in closing if token in ends][:1] + ends
    template = tokenizer.apply_chat_template(question, add_generation_prompt=True, **options)
    return Framing(Specials((), tuple(dict.fromkeys(ends))), template)
