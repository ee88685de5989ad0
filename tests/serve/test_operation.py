"""A server on a real Ray cluster, under load while it is updated, broken and killed."""

import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import yaml
from ray import serve
from ray.serve.schema import ServeDeploySchema

from actors.cluster import connect
from rlmt.cli.serve import build
from rlmt.common.errors import UserError
from rlmt.models.card import open_model
from rlmt.translation.service import Service
from serve.hosting import hosted
from tests.serve.helpers import call, make_run, wait_until

KEY = "a key"


def application(run):
    return build(Service(models=[{"model": str(run), "beam": 1}], threads=1))


@pytest.fixture(scope="module")
def runs(tmp_path_factory, t5_small):
    """The `new` model can be told from the `old`: it writes French."""
    folder = tmp_path_factory.mktemp("runs")
    make_run(folder / "old", t5_small)
    make_run(folder / "new", t5_small, prompt=open_model(t5_small, "en", "fr").prompt)
    (make_run(folder / "broken", t5_small) / "model/model.safetensors").unlink()
    return folder


@pytest.fixture(scope="module")
def url(runs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RLMT_API_KEY", KEY)
        patch.setattr("serve.application._REQUESTS_PER_REPLICA", 8)
        patch.setattr("serve.application._WAITING_REQUESTS", 8)
        with connect(private=True, dashboard=False), hosted(application(runs / "old")) as url:
            yield url


def translate(url, text):
    return call(f"{url}/translate", {"q": text, "target": "de", "api_key": KEY})


@contextmanager
def under_load(url):
    """Yields the first word of each answer so far. Every request must succeed, with its own answer."""
    words, numbers, stop = [], itertools.count(), threading.Event()

    def client():
        for number in itertools.islice(numbers, 2000):
            status, reply = translate(url, f"Thank you.\n{number}")
            assert status == 200, reply
            assert reply["translatedText"].endswith(f".\n{number}")
            words.append(reply["translatedText"].split()[0])
            if stop.wait(0.3):
                return

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(client) for _ in range(3)]
        try:
            yield words
        finally:
            stop.set()
        for finished in clients:
            finished.result()


def test_the_key_is_needed_and_taken_in_each_clients_way(url):
    asked = {"q": "1", "target": "de"}
    assert call(f"{url}/translate", asked) == (403, {"error": "Invalid API key"})
    assert call(f"{url}/suggest", asked | {"s": "2", "api_key": "wrong"})[0] == 403
    assert call(f"{url}/v2/translate", {"text": "1", "target_lang": "DE"}) == (403, {"message": "Invalid API key"})
    assert call(f"{url}/translate?q=1&langpair=en|de")[0] == 403
    assert call(f"{url}/translate?q=1&langpair=en|de&key=a+key")[0] == 200
    assert call(f"{url}/translate", asked, {"Authorization": f"Bearer {KEY}", "Host": "example.org"})[0] == 200
    assert call(f"{url}/v2/languages", None, {"Authorization": f"DeepL-Auth-Key {KEY}"})[0] == 200


def test_a_full_queue_refuses_and_then_recovers(url):
    text = " ".join(f"We bought {number} books." for number in range(5))
    with ThreadPoolExecutor(30) as pool:
        answers = list(pool.map(lambda _: translate(url, text), range(30)))
    assert {status for status, _ in answers} == {200, 429}
    assert all("try again" in reply["error"] for status, reply in answers if status == 429)
    assert translate(url, "Thank you.")[0] == 200


@pytest.mark.slow
def test_a_broken_model_and_then_a_new_one_drop_no_request(url, runs):
    with under_load(url) as words:
        with pytest.raises(UserError, match="no file named"):
            application(runs / "broken")
        wait_until(lambda: words)
        assert set(words) == {"Vielen"}
        serve.run(application(runs / "new"), name="rlmt")
        wait_until(lambda: words[-1] != "Vielen")


def test_a_killed_replica_is_replaced_and_its_requests_are_answered(url):
    def replicas():
        return [each for each in psutil.Process().children(recursive=True) if "rlmt:en-de" in str(each.cmdline())]

    with under_load(url) as words:
        wait_until(lambda: words)
        killed = replicas()
        assert killed
        for replica in killed:
            replica.kill()
        answered = len(words)
        wait_until(lambda: len(words) > answered + 6)
    assert call(f"{url}/health")[0] == 200


def test_another_address_needs_a_key(t5_small):
    environment = {name: value for name, value in os.environ.items() if name != "RLMT_API_KEY"}
    command = [sys.executable, "-m", "rlmt", "serve", t5_small, "--host", "0.0.0.0"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert "RLMT_API_KEY" in result.stderr


def test_weights_that_were_cut_off_are_refused_before_anything_is_deployed(t5_small, tmp_path):
    weights = make_run(tmp_path / "run", t5_small) / "model/model.safetensors"
    with weights.open("rb") as whole:
        start = whole.read(1 << 20)
    weights.unlink()
    weights.write_bytes(start)
    with pytest.raises(UserError, match=r"model\.safetensors"):
        application(tmp_path / "run")


def test_the_example_config_fits_serves_schema_and_ours():
    config = ServeDeploySchema(**yaml.safe_load((Path(__file__).parents[2] / "configs/serve.yaml").read_text()))
    (app,) = config.applications
    assert app.import_path == f"{build.__module__}:{build.__name__}"
    assert [str(model.card.languages) for model in Service(**app.args).open()] == ["en-de", "en-fr"]
