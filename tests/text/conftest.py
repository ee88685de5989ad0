import pytest

from rlmt.config.service import ServedModel
from rlmt.models.card import open_model
from rlmt.models.codec import Codec


@pytest.fixture(scope="session")
def codec(t5_small):
    return Codec(open_model(t5_small, "en", "de"))


@pytest.fixture(scope="session")
def translator(t5_small):
    from rlmt.text.engine import TextTranslator

    return TextTranslator(ServedModel(model=str(t5_small), source="en", target="de", beam=2).open())
