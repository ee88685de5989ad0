"""Reads and fills the prompt templates, which are files that users can replace."""

import json
from pathlib import Path
from string import Template

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair, english_name

_BUILT_IN = Path(__file__).parent / "prompts"
_ALWAYS_KNOWN = {"source_language", "target_language", "source", "reference"}
_REQUIRED = {
    "refine_steps": {"translation"},
    "refine_open": {"translation"},
    "score": {"translation"},
    "judge": {"first", "second", "question"},
}


def _read(name: str, folder: Path) -> Template:
    path = folder / f"{name}.txt"
    try:
        template = Template((path if path.exists() else _BUILT_IN / path.name).read_text("utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"cannot read {path} as UTF-8 text: {error}") from None
    used, known = set(template.get_identifiers()), _REQUIRED[name] | _ALWAYS_KNOWN
    if not template.is_valid() or used - known:
        raise UserError(f"{path} may use only ${', $'.join(sorted(known))}. Write $$ for a dollar sign")
    if missing := _REQUIRED[name] - used:
        raise UserError(f"{path} lacks ${', $'.join(sorted(missing))}")
    return template


class Prompts:
    def __init__(self, folder: Path | None, languages: LanguagePair) -> None:
        if folder and not any((folder / f"{name}.txt").exists() for name in _REQUIRED):
            raise UserError(f"the prompt folder {folder} holds none of {'.txt, '.join(_REQUIRED)}.txt")
        self._templates = {name: _read(name, folder or _BUILT_IN) for name in _REQUIRED}
        self._languages = {f"{side}_language": english_name(code) for side, code in languages}

    def fill(self, name: str, question: str = "", **texts: str | None) -> str:
        """Fills a template. Texts go in as JSON strings, so that none can pass for a part of the prompt."""
        quoted = {key: json.dumps(text, ensure_ascii=False) for key, text in texts.items()}
        return self._templates[name].substitute(self._languages | quoted, question=question)
