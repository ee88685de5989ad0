"""What rlmt/rewards/comet.py assumes of COMET. test_comet.py compares the scores, in COMET's own environment."""

import ast
import importlib.util
import re
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMET = importlib.util.find_spec("comet")
pytestmark = pytest.mark.skipif(COMET is None, reason="needs `make comet`")


def test_the_version_is_the_one_that_rlmt_adapts():
    [pin] = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["comet"]
    assert pin == f"unbabel-comet=={version('unbabel-comet')}" == "unbabel-comet==2.2.7"


@pytest.mark.parametrize(
    ("file", "function", "parameters"),
    [
        ("models/base.py", "get_sentence_embedding", "self input_ids attention_mask token_type_ids"),
        ("models/base.py", "compute_sentence_embedding", "self input_ids attention_mask token_type_ids"),
        ("models/base.py", "prepare_for_inference", "self sample"),
        ("models/base.py", "predict_step", "self batch batch_idx dataloader_idx"),
        ("encoders/base.py", "prepare_sample", "self sample word_level annotations"),
        ("encoders/bert.py", "forward", "self input_ids attention_mask token_type_ids"),
        ("encoders/xlmr.py", "forward", "self input_ids attention_mask"),
        ("encoders/xlmr.py", "size_separator", "self"),
    ],
)
def test_the_methods_that_rlmt_calls_or_replaces(file, function, parameters):
    # Parsed, since importing COMET takes seconds and changes the logging of the whole process.
    nodes = ast.walk(ast.parse((Path(COMET.origin).parent / file).read_text()))
    [found] = [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == function]
    assert [argument.arg for argument in found.args.args] == parameters.split()


def test_one_module_imports_comet():
    files = [file for package in ("rlmt", "actors", "serve") for file in (ROOT / package).rglob("*.py")]
    importers = [file for file in files if re.search(r"^\s*(from|import) comet\b", file.read_text(), re.MULTILINE)]
    assert importers == [ROOT / "rlmt/rewards/comet.py"]
