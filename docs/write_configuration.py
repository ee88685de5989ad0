"""Writes configuration.md from the schema: `python docs/write_configuration.py`. A test keeps it current."""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from rlmt.run.config import config_class
from rlmt.run.config_file import section_class

PAGE = Path(__file__).with_name("configuration.md")
INTRODUCTION = """# Configuration

A config is a YAML file with five required keys. `key=value` after the file's name replaces any setting, as in
`rlmt train news.yaml simcl.epochs=2`. Relative paths start from the working directory. An unknown key is an error.

```yaml
model: google-t5/t5-small
languages: {source: en, target: de}
data: {train: [memory.tmx, extra.tsv], dev: newstest2013, test: newstest2014}
output: runs/news
stages: [sft, simcl]
```

The tables come from the schema, by `python docs/write_configuration.py`.
"""


def describe(section: type[BaseModel], name: str) -> str | None:
    """A field that a stage only gives another default is described by its base class."""
    fields = (getattr(base, "model_fields", {}).get(name) for base in section.__mro__)
    return next((field.description for field in fields if field and field.description), None)


def tables(section: type[BaseModel], path: str, homes: dict[type[BaseModel], str]) -> Iterator[str]:
    rows, inner = [], []
    for name, field in section.model_fields.items():
        key, text = f"{path}.{name}".lstrip("."), " ".join((describe(section, name) or "").split())
        default = (
            field.default.model_dump(mode="json", exclude_defaults=True)
            if isinstance(field.default, BaseModel)
            else field.default
        )
        shown = (
            "required"
            if field.is_required()
            else ""
            if default in (None, {})
            else f"`{json.dumps(default, default=str)}`"
        )
        if held := section_class(field.annotation):
            if held not in homes:
                homes[held] = key
                inner.append((held, key))
            text += f" See [`{homes[held]}`](#{homes[held].replace('.', '')})."
        rows.append(f"| `{name}` | {shown} | {text.strip().replace('|', '/')} |")
    yield "\n".join([f"## {path or 'Top level'}", "", "| Key | Default | Meaning |", "|---|---|---|", *rows, ""])
    for held, key in inner:
        yield from tables(held, key, homes)


def render() -> str:
    return "\n".join([INTRODUCTION, *tables(config_class(), "", {})])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
