import threading

import pytest

from rlmt.data.preferences import PreferenceDatabase
from tests.preferences.helpers import EN_DE, FakeLlm


@pytest.fixture
def database(tmp_path):
    return PreferenceDatabase(tmp_path, EN_DE)


@pytest.fixture
def llm():
    with FakeLlm() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.ended.set()
        server.shutdown()
