"""Which model answers a client. The gateway is real, and each model only says its languages."""

import deepl
import pytest

from rlmt.common.languages import language_pair
from rlmt.text.document import Translation
from serve.api.app import build_app
from serve.api.models import Route
from tests.serve.helpers import call, running


class Naming(Route):
    async def translate(self, job):
        return [Translation(str(self.languages), [], []) for _ in job.texts]


@pytest.fixture(scope="module")
def url():
    pairs = [("en", "zh-TW"), ("en", "no"), ("en", "de"), ("fr", "de"), ("haw", "en")]
    app = build_app([Naming(language_pair(*pair), None, False) for pair in pairs], None)
    with running(app) as address:
        yield address


def test_omegats_zh_finds_traditional_chinese(url):
    assert call(f"{url}/translate?q=Hello&langpair=en|zh")[1]["responseData"] == {"translatedText": "en-zh-TW"}


def test_deepls_nb_finds_norwegian(url):
    assert deepl.DeepLClient("unused", server_url=url).translate_text("Hello", target_lang="NB").text == "en-no"


def test_deepls_usage_has_no_limit_to_reach(url):
    usage = deepl.DeepLClient("unused", server_url=url).get_usage()
    assert usage.character.limit == 10**12 and not usage.character.limit_reached


def test_the_detected_language_chooses_the_model(url):
    client = deepl.DeepLClient("unused", server_url=url)
    for text, source in (("The shop closes at six.", "en"), ("Le magasin ferme à six heures.", "fr")):
        result = client.translate_text(text, target_lang="DE")
        assert (result.text, result.detected_source_lang) == (f"{source}-de", source.upper())
    named = client.translate_text("Le magasin ferme à six heures.", source_lang="EN", target_lang="DE")
    assert (named.text, named.detected_source_lang) == ("en-de", "EN")


def test_a_language_that_cannot_be_detected_is_not_refused(url):
    _, reply = call(f"{url}/translate", {"q": "Aloha kakahiaka, pehea ʻoe i kēia lā?", "target": "en"})
    assert reply == {"translatedText": "haw-en", "detectedLanguage": {"language": "haw", "confidence": 0}}
