"""Finds what each model family wants around a sentence: language tags, a chat template, start and end tokens."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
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
    r"|<2(?P<code>[a-z]{2,3}(?:_\w+)?)>"
)
# OPUS and M2M100 each have a code of their own.
_OWN_CODES = {"pob": "pt-BR", "ns": "nso"}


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


def default_prompt(model_type: str, languages: LanguagePair, folder: Path, chat_template: object) -> str:
    """Returns the prompt that the model in `folder` was trained to translate from, or a plain one."""
    source, target = english_name(languages.source), english_name(languages.target)
    if model_type == "t5":
        tags = _madlad_tags(folder)
        return f"{find_tag(languages.target, tags)} {{text}}" if tags else f"translate {source} to {target}: {{text}}"
    if model_type in ENCODER_DECODERS or _takes_language_codes(chat_template):
        return "{text}"
    if chat_template:
        return f"Translate this from {source} into {target}. Answer with the translation only.\n\n{{text}}"
    return f"{source}: {{text}}\n{target}:"


def _madlad_tags(folder: Path) -> set[str]:
    """Finds tags such as `<2de>` in the tokenizer's files, which is seconds quicker than loading it."""
    files = (file for name in ("spiece.model", "tokenizer.json") for file in folder.glob(name))
    return {tag.decode() for file in files for tag in regex.findall(rb"<2[a-z]{2}\w*>", file.read_bytes())}


def _takes_language_codes(chat_template: object) -> bool:
    """Says whether the template writes the instruction itself, as TranslateGemma's does."""
    return "target_lang_code" in str(chat_template)


def frame(
    tokenizer: Any, config: dict[str, Any], generation: dict[str, Any], languages: LanguagePair, prompt: str
) -> Framing:
    """Returns a model's framing, given its config.json and generation_config.json."""
    end, kind = tokenizer.eos_token_id, config["model_type"]
    if kind not in ENCODER_DECODERS:
        return _frame_causal(tokenizer, kind, generation.get("eos_token_id", []), languages, prompt)
    start = config.get("decoder_start_token_id") or generation.get("decoder_start_token_id") or 0
    if not ENCODER_DECODERS[kind].language_tags:
        return Framing(Specials((start,), (end,)), prompt, after=(end,))
    vocabulary = tokenizer.get_vocab()
    if kind == "marian":
        _check_marian(tokenizer, languages)
        # The original models have no padding token: the converter adds one, as the start token.
        written = getattr(tokenizer, "target_encoder", vocabulary)
        banned = (written[tokenizer.pad_token],) if tokenizer.pad_token in written else ()
        specials = Specials((start,), (written[tokenizer.eos_token],), banned)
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
    named = {match[0]: _OWN_CODES.get(match["code"], match["code"]) for match in matches}
    codes = {tag: each for tag, each in named.items() if is_language(each)}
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


def _frame_causal(
    tokenizer: Any, kind: str, configured_ends: int | list[int], languages: LanguagePair, prompt: str
) -> Framing:
    ends = [tokenizer.eos_token_id, *([configured_ends] if isinstance(configured_ends, int) else configured_ends or [])]
    if not tokenizer.chat_template:
        starts_with_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
        specials = Specials((), tuple(dict.fromkeys(ends + _line_ends(tokenizer))))
        before = (tokenizer.bos_token_id,) if starts_with_bos else ()
        return Framing(specials, prompt, before, target_start="" if prompt[-1].isspace() else " ")
    template, answered = _chats(tokenizer, languages, prompt)
    opening, _, closing = answered.rpartition("{answer}")
    markers = {token: index for token, index in tokenizer.get_added_vocab().items() if token.strip()}
    # Command R7B opens each answer with a token that its generation prompt may leave out.
    template = opening if opening.removeprefix(template) in markers else template
    closers = [token for token in tokenizer.encode(closing, add_special_tokens=False) if token in markers.values()]
    # Base models such as Qwen's ship a template whose end they never write. Gemma's do write theirs, listed or not.
    ends_its_turn = kind.startswith("gemma") or not set(closers).isdisjoint(ends)
    ends = closers[:1] + ends if ends_its_turn else ends + _line_ends(tokenizer)
    return Framing(Specials((), tuple(dict.fromkeys(ends))), template)


def _line_ends(tokenizer: Any) -> list[int]:
    """Returns every token with a newline in it. A base model goes on with another example unless they stop it."""
    spellings = ["\n", *tokenizer.tokenize("\n")[-1:]]
    likely = sorted(index for piece, index in tokenizer.get_vocab().items() if any(map(piece.__contains__, spellings)))
    return [index for index in likely if "\n" in tokenizer.decode([index])]


def _chats(tokenizer: Any, languages: LanguagePair, prompt: str) -> tuple[str, str]:
    """Renders the prompt as a chat that awaits its answer, and as one that has `{answer}`."""
    codes = {f"{side}_lang_code": langcodes.standardize_tag(code) for side, code in languages}
    content = [{"type": "text", "text": prompt, **codes}] if _takes_language_codes(tokenizer.chat_template) else prompt
    question, options = [{"role": "user", "content": content}], {"tokenize": False, "enable_thinking": False}
    try:
        return (
            tokenizer.apply_chat_template(question, add_generation_prompt=True, **options),
            tokenizer.apply_chat_template([*question, {"role": "assistant", "content": "{answer}"}], **options),
        )
    except jinja2.TemplateError as error:
        raise UserError(f"the model's chat template refuses the prompt for {languages}: {error}") from None
