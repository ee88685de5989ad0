import pickle

import pytest

from rlmt.common.errors import UserError
from rlmt.data.corpus import Corpus
from rlmt.models.card import open_model
from rlmt.models.codec import Codec
from rlmt.training import examples as module
from rlmt.training.examples import tokenize

SOURCES = ["Good morning.", "No translation.", "word " * 40, "Short.", "Thank you.", "The end."]
REFERENCES = [["Guten Morgen.", "Morgen!"], [], ["Wort"], ["Wort " * 40], ["Danke."], []]
CORPUS = Corpus.from_texts("sample", SOURCES, REFERENCES)


def everything(examples):
    return examples.take(range(len(examples)))


def test_ids_are_the_tokenizers_and_overlong_pairs_are_skipped_whole(codec, tmp_path):
    examples = tokenize(CORPUS, codec, tmp_path, max_tokens=20)
    assert (len(examples), examples.overlong) == (4, 2)
    for example, index, row in zip(examples.take([2, 0, 1]), [2, 0, 1], [4, 0, 1], strict=True):
        assert (example.index, example.source, example.references) == (index, SOURCES[row], REFERENCES[row])
        assert example.source_ids == codec.tokenizer(f"translate English to German: {SOURCES[row]}").input_ids
        assert example.target_ids == (codec.tokenizer(REFERENCES[row][0]).input_ids if REFERENCES[row] else [])
        assert examples.source_lengths[index] == len(example.source_ids)
        assert examples.target_lengths[index] == len(example.target_ids)
    with pytest.raises(UserError, match=r"raise data\.max_tokens"):
        tokenize(CORPUS, codec, tmp_path, max_tokens=2)


def test_a_rank_gets_only_the_path(codec, tmp_path):
    examples = tokenize(CORPUS, codec, tmp_path, max_tokens=20)
    expected, stored = everything(examples), pickle.dumps(examples)
    assert len(stored) < len(str(tmp_path)) + 200
    assert everything(pickle.loads(stored)) == expected


def test_only_missing_shards_are_tokenized_again(codec, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "SHARD_ROWS", 2)
    expected = everything(tokenize(CORPUS, codec, tmp_path, 100))
    first, lost, last = sorted(tmp_path.glob("*/*"))
    inodes = first.stat().st_ino, last.stat().st_ino
    lost.unlink()
    assert everything(tokenize(CORPUS, codec, tmp_path, 100)) == expected
    assert (first.stat().st_ino, last.stat().st_ino) == inodes


def test_another_prompt_or_text_is_not_served_from_the_cache(codec, t5_small, tmp_path):
    first = tokenize(CORPUS, codec, tmp_path, 100).take([0])[0]
    assert tokenize(CORPUS, Codec(open_model(t5_small, "en", "fr")), tmp_path, 100).take([0])[0] != first
    assert tokenize(CORPUS.take([5, 4, 3, 2, 1, 0]), codec, tmp_path, 100).take([0])[0].source == SOURCES[5]


def test_worker_processes_give_the_same_examples(codec, tmp_path, monkeypatch):
    expected = everything(tokenize(CORPUS, codec, tmp_path, 100))
    monkeypatch.setattr(module, "SHARD_ROWS", 1)
    monkeypatch.setattr(module, "_workers", lambda shards: 2)
    assert everything(tokenize(CORPUS, codec, tmp_path, 100)) == expected
