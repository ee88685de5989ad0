"""Reads glossaries, and keeps one in a model's folder."""

from pathlib import Path

from rlmt.common.errors import UserError
from rlmt.common.files import read_record, write_record
from rlmt.common.languages import LanguagePair
from rlmt.data.reader import read_corpus
from rlmt.text.terms import Glossary

GLOSSARY_FILE = "glossary.json"
_FORMAT = 1
# Anything longer is a sentence, and belongs in a memory.
_LONGEST_TERM = 100


def read_glossary(spec: str, languages: LanguagePair) -> Glossary:
    """Reads any corpus whose pairs are terms. Several references are translations of which any will do."""
    corpus = read_corpus(spec, languages)
    entries = list(zip(corpus.sources, corpus.references, strict=True))
    for line, (source, targets) in zip(corpus.lines, entries, strict=True):
        if not targets:
            raise UserError(f"{spec}, line {line}: a glossary needs a {languages.target} column beside its terms")
        for term in (source, *targets):
            if len(term) > _LONGEST_TERM or not any(map(str.isalnum, term)):
                raise UserError(
                    f"{spec}, line {line}: a term has a letter or digit, and {_LONGEST_TERM} characters at most"
                )
    return Glossary(entries)


def save_glossary(glossary: Glossary, folder: Path) -> None:
    write_record(folder / GLOSSARY_FILE, _FORMAT, {"terms": glossary.entries})


def saved_glossary(folder: Path) -> Glossary | None:
    path = folder / GLOSSARY_FILE
    return Glossary(read_record(path, _FORMAT)["terms"].items()) if path.exists() else None
