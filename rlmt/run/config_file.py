"""From a YAML file and `key=value` overrides to a checked config."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rlmt.common.errors import UserError
from rlmt.run.config import RunConfig, config_class

# In an indent, or after a key or a dash. Text that is copied from a web page has them.
_NO_BREAK_SPACE = re.compile(rb"^ *(?:-|[\w.]+:)? *\xc2\xa0", re.MULTILINE)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuses a key that is set twice, of which YAML libraries silently take the last."""
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{name}' is set twice", problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


# `no` is Norwegian. Where a switch is expected, the schema still reads no, yes, on and off.
_Loader.add_constructor(
    "tag:yaml.org,2002:bool", lambda _, node: {"true": True, "false": False}.get(node.value.lower(), node.value)
)


def load_config(path: Path, overrides: Sequence[str] = ()) -> RunConfig:
    try:
        settings = _parse(path.read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    if not isinstance(settings, dict):
        raise UserError(f"{path}: expected the keys model, languages, data, output and stages")
    schema = config_class()
    # A section whose keys are all commented out.
    settings = {key: value for key, value in settings.items() if value is not None or key not in schema.model_fields}
    # A run's own config.yaml is a config too.
    settings.pop("record", None)
    for override in overrides:
        _apply(override, settings)
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, and the misspelling is the news.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise UserError(f"{path}: {_explain(problems[0], schema)}") from None


def section_class(annotation: Any) -> type[BaseModel] | None:
    """Gives the section that a field holds, if any."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_class, get_args(annotation))), None)


def _parse(text: str | bytes, origin: str) -> Any:
    content = text if isinstance(text, bytes) else text.encode(errors="replace")
    if found := _NO_BREAK_SPACE.search(content):
        number = content.count(b"\n", 0, found.end()) + 1
        raise UserError(f"{origin}, line {number}: a no-break space stands where YAML needs a plain one; retype it")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{origin}{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise UserError(f"{origin} is not UTF-8 text: save it as such") from None


def _apply(override: str, settings: dict[str, Any]) -> None:
    key, equals, value = override.partition("=")
    if not equals:
        raise UserError(f"'{override}' is not an override: write key=value, as in ppo.samples=8")
    *sections, last = key.split(".")
    for section in sections:
        if settings.get(section) is None:
            settings[section] = {}
        settings = settings[section]
        if not isinstance(settings, dict):
            raise UserError(f"'{override}': {section} holds a single value, so set it whole")
    settings[last] = _parse(value, f"'{override}'")


def _explain(problem: ErrorDetails, section: type[BaseModel]) -> str:
    parts = [str(part) for part in problem["loc"] if part not in ("", "shape")]  # These tag the kinds of `model`.
    key = ".".join(parts)
    match problem["type"]:
        case "extra_forbidden":
            for part in parts[:-1]:
                section = section_class(section.model_fields[part].annotation) or section
            if nearest := difflib.get_close_matches(parts[-1], section.model_fields, n=1, cutoff=0.5):
                return f"unknown key '{key}': did you mean '{'.'.join([*parts[:-1], *nearest])}'?"
            return f"unknown key '{key}': the keys there are {', '.join(section.model_fields)}"
        case "missing":
            return f"the key '{key}' is missing"
        case "model_type":
            return f"{key}: expected keys and values, not {problem['input']!r}"
        case "value_error":
            return f"{key}: {problem['ctx']['error']}".removeprefix(": ")
    return f"{key}: {problem['msg'][0].lower()}{problem['msg'][1:]}, not {problem['input']!r}"
