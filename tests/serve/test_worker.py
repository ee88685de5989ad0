import pytest
import torch

from rlmt.translation.engine import TextTranslator
from rlmt.translation.job import Job
from rlmt.translation.service import ServedModel
from serve.worker import TranslationFailed, Worker

REWARD = """
def fussy(sources, translations):
    if "Confidential" in str(sources):
        raise ValueError(sources)
    return [0.5] * len(translations)
"""


def test_a_request_that_breaks_the_batch_fails_alone_and_unquoted(t5_small, tmp_path, caplog):
    (tmp_path / "fussy.py").write_text(REWARD)
    model = ServedModel(model=str(t5_small), source="en", target="de", beam=2, rerank=f"{tmp_path}/fussy.py:fussy")
    worker = Worker(TextTranslator(model.open()), torch.get_num_threads())
    texts = [
        "Yesterday we bought 7 books and 8 newspapers.",
        "Confidential letters were found in the house.",
        "A very long text. " * 5000,
    ]
    good, bad, cancelled = (worker.submit(Job([text])) for text in texts)
    assert cancelled.cancel()
    assert "7 Bücher" in good.result(60)[0].text
    with pytest.raises(TranslationFailed) as failure:
        bad.result(60)
    assert "Confidential" not in f"{failure.value} {caplog.text}"
    assert worker.submit(Job(["Thank you."])).result(60)[0].text == "Vielen Dank."
