import os
from pathlib import Path

import pytest

from tests import tiny


@pytest.fixture(scope="session")
def data_folder():
    """Real corpora, which are not part of the repository."""
    if "RLMT_DATA" not in os.environ:
        pytest.skip("RLMT_DATA names no folder of real corpora")
    return Path(os.environ["RLMT_DATA"]).resolve()


@pytest.fixture(scope="session")
def t5_small():
    from rlmt.models.card import locate_model

    return locate_model("google-t5/t5-small")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, t5_small):
    """A folder with a tiny random T5 and t5-small's tokenizer."""
    from transformers import AutoTokenizer

    folder = tmp_path_factory.mktemp("tiny-t5")
    tiny.build("t5", vocabulary=32128).save_pretrained(folder)
    AutoTokenizer.from_pretrained(t5_small).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    """A folder with a tiny random mT5 that has a vocabulary of made-up words."""
    return tiny.save("mt5", tmp_path_factory.mktemp("toy"))
