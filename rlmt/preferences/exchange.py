"""Imports and exports preferences: chosen and rejected pairs, scored translations, and post-edits."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from rlmt.common.errors import UserError
from rlmt.common.languages import LanguagePair
from rlmt.data.fields import read_fields
from rlmt.preferences.database import PreferenceDatabase, is_same_pair
from rlmt.preferences.queue import Queue
from rlmt.preferences.records import Candidate, Item, Kind, Origin, PostEdit, Ranking, distinct

VERSION = 1
Record = Ranking | PostEdit | Item
"""A bare `Item` holds translations that are still to be ranked."""


def _last_message(value: Any) -> Any:
    """Returns the last message of a chat, which some data sets hold in place of a text."""
    message = value[-1] if isinstance(value, list) and value and isinstance(value[-1], dict) else value
    return message.get("content") if isinstance(message, dict) else message


def _asked(chat: Any) -> Any:
    """Returns what the user last said before a chat's last message, if it is a chat."""
    earlier = chat[:-1] if isinstance(chat, list) else []
    said = [each.get("content") for each in earlier if isinstance(each, dict) and each.get("role") == "user"]
    return said[-1] if said else None


_Text = Annotated[str, Field(pattern=r"\S")]


class _Fields(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _Line(_Fields):
    origin: Origin | None = None
    languages: LanguagePair | None = None
    reference: str | None = None
    doc: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None


_Answer = Annotated[str, BeforeValidator(_last_message)]


class _Pair(_Line):
    prompt: Annotated[_Text, BeforeValidator(_last_message)]
    chosen: _Answer
    rejected: Annotated[list[_Answer], Field(min_length=1)]

    @model_validator(mode="before")
    @classmethod
    def _usual_forms(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """`rejected` can be one answer or several, and the source can be inside the chats."""
        if (rejected := fields.get("rejected")) is None:
            raise ValueError("rejected is missing")
        is_several = isinstance(rejected, list) and not any(isinstance(each, dict) for each in rejected)
        rejected = rejected if is_several else [rejected]
        asked = _asked(fields["chosen"])
        if asked and any(_asked(each) not in (None, asked) for each in rejected):
            raise ValueError("chosen and rejected answer different messages")
        prompt = fields.get("prompt") or asked or fields.get("source")
        return fields | {"rejected": rejected} | ({"prompt": prompt} if prompt else {})

    def record(self, origin: Origin) -> Ranking:
        candidates = tuple(Candidate(text, Origin("unknown", "")) for text in (self.chosen, *self.rejected))
        scores = (1, *[0] * len(self.rejected))
        return Ranking(Item(self.prompt, candidates, self.reference, self.doc), scores, origin)


class _Translation(_Fields):
    text: str
    score: float | None = None
    system: str = ""
    human: bool | None = None
    kind: Kind | None = None

    def candidate(self) -> Candidate:
        kind = self.kind or ("unknown" if self.human is None else "person" if self.human else "model")
        return Candidate(self.text, Origin(kind, self.system))


def _as_fields(value: Any) -> Any:
    return {"text": value} if isinstance(value, str) else value


class _Scored(_Line):
    source: _Text
    translations: Annotated[list[Annotated[_Translation, BeforeValidator(_as_fields)]], Field(min_length=1)]
    better: _Text | None = None

    def record(self, origin: Origin) -> Ranking | Item:
        item = Item(self.source, tuple(entry.candidate() for entry in self.translations), self.reference, self.doc)
        scores = [entry.score for entry in self.translations]
        if None not in scores:
            return Ranking(item, tuple(score for score in scores if score is not None), origin, better=self.better)
        if set(scores) != {None} or len(scores) < 2 or self.better:
            place = f"translations.{scores.index(None)}.score"
            raise ValueError(f"{place}: give every translation a score, or none of two or more that people are to rank")
        return replace(item, candidates=distinct(item.candidates))


class _Edit(_Line):
    source: _Text
    post_edit: _Text
    machine: str | None = None

    def record(self, origin: Origin) -> PostEdit:
        return PostEdit(self.source, self.post_edit, self.machine, origin)


_SHAPES: dict[str, type[_Pair | _Scored | _Edit]] = {"translations": _Scored, "post_edit": _Edit, "chosen": _Pair}


_HEADERS = [{"chosen", "rejected"}, {"source", "post_edit"}]


def _parse(fields: dict[str, Any], default: Origin, languages: LanguagePair | None) -> Record:
    shape = next((shape for key, shape in _SHAPES.items() if key in fields), None)
    if shape is None:
        raise ValueError("expected an object with prompt, chosen and rejected, or with source and translations")
    if str(fields.get("rlmt_format", VERSION)) != str(VERSION):
        raise ValueError(f"it has format {fields['rlmt_format']}, and this rlmt reads {VERSION}: upgrade rlmt")
    parsed = shape.model_validate_json(json.dumps(fields, default=str))
    if languages and parsed.languages and not is_same_pair(languages, parsed.languages):
        raise ValueError(f"it is for {parsed.languages}, not for {languages}")
    return parsed.record(parsed.origin or default)


def read_preferences(path: Path, kind: Kind = "unknown", languages: LanguagePair | None = None) -> list[Record]:
    """Reads JSON, Parquet or a table. `kind` says who made the lines that name no origin of their own."""
    records = []
    for place, fields in read_fields(path, _HEADERS):
        try:
            records.append(_parse(fields, Origin(kind, path.name), languages))
        except ValidationError as error:
            first = error.errors()[0]
            reason = "it is blank" if first["type"] == "string_pattern_mismatch" else first["msg"]
            where = [place, ".".join(map(str, first["loc"])), reason.removeprefix("Value error, ")]
            raise UserError(": ".join(filter(None, where))) from None
        except ValueError as error:
            raise UserError(f"{place}: {error}") from None
    if not records:
        raise UserError(f"{path} holds no preferences")
    return records


def open_preferences(
    path: Path, kind: Kind = "unknown", languages: LanguagePair | None = None
) -> PreferenceDatabase | list[Record]:
    """Opens a run folder, a database or a file. What is for other `languages` is refused."""
    if not (path.is_dir() or path.suffix == ".sqlite"):
        return read_preferences(path, kind, languages)
    earlier = PreferenceDatabase(path)
    earlier.require(languages or earlier.languages)
    return earlier


def store(database: PreferenceDatabase, records: PreferenceDatabase | list[Record], restore: bool = False) -> int:
    """Adds `records` to the database, and returns how many were new. `restore` brings withdrawn ones back."""
    if isinstance(records, PreferenceDatabase):
        return database.continue_from(records)
    return (
        Queue(database).add(record for record in records if isinstance(record, Item))
        + database.add_rankings((record for record in records if isinstance(record, Ranking)), restore)
        + database.add_post_edits((record for record in records if isinstance(record, PostEdit)), restore)
    )


def _line(database: PreferenceDatabase, origin: Origin, **fields: object) -> str:
    given = {key: value for key, value in fields.items() if value is not None}
    about = {"origin": vars(origin), "languages": database.languages.model_dump(), "rlmt_format": VERSION}
    return json.dumps(given | about, ensure_ascii=False)


def scored_lines(database: PreferenceDatabase) -> Iterator[str]:
    """Yields every training ranking and post-edit, in a form that imports without loss."""
    for ranking in database.rankings():
        item = ranking.item
        translations = [
            {"text": c.text, "score": score, "system": c.origin.name, "kind": c.origin.kind}
            | ({} if c.origin.kind == "unknown" else {"human": c.origin.kind == "person"})
            for c, score in zip(item.candidates, ranking.scores, strict=True)
        ]
        context = {"reference": item.reference, "doc": item.document, "better": ranking.better}
        yield _line(database, ranking.origin, source=item.source, translations=translations, **context)
    for edit in database.post_edits():
        yield _line(database, edit.origin, source=edit.source, post_edit=edit.text, machine=edit.machine)


def pair_lines(database: PreferenceDatabase) -> Iterator[str]:
    """Yields what the reward model learns from, as the pairs that DPO trainers read. Ties have no place in it."""
    for ranking in database.training_rankings():
        for chosen, rejected in dict.fromkeys(ranking.pairs()):
            source, document = ranking.item.source, ranking.item.document
            yield _line(database, ranking.origin, prompt=source, chosen=chosen, rejected=rejected, doc=document)
