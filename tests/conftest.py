"""Shared fixtures. The GPU tests run with torch and transformers alone, so other imports wait until they are used."""

import copy
import json
import os
import random
import signal
import sys
import threading
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer, XLMRobertaConfig, XLMRobertaModel

from rlmt.common.hardware import default_device
from rlmt.models.families import family_of
from tests import oracles, tiny

# A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def forget_users_modules(monkeypatch):
    """Each test's project folder has its own reward module, under the same name."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    for name in ("my_reward", "toy_reward"):
        sys.modules.pop(name, None)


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
    folder = tmp_path_factory.mktemp("tiny-t5")
    tiny.build("t5", vocabulary=32128).save_pretrained(folder)
    AutoTokenizer.from_pretrained(t5_small).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def toy_model(tmp_path_factory):
    """A folder with a tiny random mT5 that has a vocabulary of made-up words."""
    return tiny.save("mt5", tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A tiny random XLM-R for 64 tokens. Its tokenizer is the real one, cut to common pieces and single characters."""
    folder = tmp_path_factory.mktemp("tiny-xlmr")
    tokenizer = json.loads(Path(hf_hub_download("FacebookAI/xlm-roberta-base", "tokenizer.json")).read_bytes())
    pieces = tokenizer["model"]["vocab"]
    pieces[6000:-1] = [piece for piece in pieces[6000:-1] if len(piece[0]) == 1]
    tokenizer["added_tokens"][-1]["id"] = len(pieces) - 1
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = XLMRobertaConfig(vocab_size=len(pieces), max_position_embeddings=66, type_vocab_size=1, **shape)
    XLMRobertaModel(config).save_pretrained(folder)
    return folder


@pytest.fixture(params=tiny.KINDS)
def oracle(request):
    """transformers' own model."""
    torch.backends.cuda.matmul.allow_tf32 = False
    return tiny.build(request.param).to(default_device())


@pytest.fixture
def family(oracle):
    return family_of(copy.deepcopy(oracle), oracles.specials(oracle))


@pytest.fixture
def sources():
    rng = random.Random(0)
    return [[rng.randrange(4, 96) for _ in range(length)] + [tiny.END] for length in (3, 17, 1, 70, 9, 9, 30, 5)]


@pytest.fixture(scope="session")
def codec(t5_small):
    from rlmt.models.card import open_model
    from rlmt.models.codec import Codec

    return Codec(open_model(t5_small, "en", "de"))


@pytest.fixture(scope="session")
def translator(t5_small):
    from rlmt.translation.engine import TextTranslator
    from rlmt.translation.service import ServedModel

    return TextTranslator(ServedModel(model=str(t5_small), source="en", target="de", beam=2).open())


@pytest.fixture
def database(tmp_path):
    from rlmt.preferences import PreferenceDatabase
    from tests.preferences.helpers import EN_DE

    return PreferenceDatabase(tmp_path, EN_DE)


@pytest.fixture
def llm():
    from tests.preferences.helpers import FakeLlm

    with FakeLlm() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.ended.set()
        server.shutdown()
