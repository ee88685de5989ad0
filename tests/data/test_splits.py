import pickle

import pytest

from rlmt.common.errors import UserError
from rlmt.common.languages import language_pair
from rlmt.config.data import DataConfig
from rlmt.data.corpus import BATCH_ROWS, Corpus
from rlmt.data.splits import read_splits


def table(folder, name, pairs):
    return folder.write(f"{name}.tsv", "".join(f"{en}\t{de}\n" for en, de in [("en", "de"), *pairs]))


def numbered(numbers):
    return [(f"s{number}", f"t{number}") for number in numbers]


def splits(seed=0, **config):
    return read_splits(DataConfig(**config), language_pair("en", "de"), seed)


def test_what_is_in_dev_or_test_leaves_train(folder):
    leaks = [("The  CAFÉ", "x"), ("y", "Ein Test"), ("s1", "t1")]
    config = {
        "train": [table(folder, "a", leaks[:2] + numbered([7])), table(folder, "b", leaks[2:] + numbered([8]))],
        "dev": table(folder, "dev", [("the\u00a0cafe\u0301", "das Café")]),
        "test": [table(folder, "test", [("A test", "Ein Test")]), table(folder, "more", numbered([1]))],
    }
    result = splits(**config)
    assert result.train.sources == ["s7", "s8"]
    assert list(result.tests) == config["test"]
    assert result.summary()[-2:] == [
        "removed from train: 3 also in dev or test",
        "using train 2, dev 1, test 1, test 1",
    ]
    assert len(splits(**config, keep_overlap=True).train) == 5


def test_a_seeded_dev_is_split_off_with_its_repeats(folder):
    train = [table(folder, "a", numbered(range(200)) * 2), folder.write("more.en", "alone\n" * 500)]
    test = table(folder, "test", numbered(range(100)))
    result = splits(train=train, test=test)
    assert len(result.dev) == 10
    assert result.dev.has_references
    assert sorted({*result.train.sources} - {"alone"} ^ {*result.dev.sources}) == [f"s{n}" for n in range(100, 200)]
    assert len(result.train) == 180 + 500
    assert result.dev.sources == splits(train=train, test=test, limit=5).dev.sources
    assert result.dev.sources != splits(seed=1, train=train, test=test).dev.sources
    assert len(splits(train=train, dev_size=3).dev) == 3


def test_limit_is_a_seeded_sample(folder):
    config = {"train": table(folder, "a", numbered(range(100))), "dev": table(folder, "dev", [("a", "b")]), "limit": 9}
    first, again, other = (splits(seed, **config).train.sources for seed in (0, 0, 1))
    assert len(set(first)) == 9
    assert first == again != other


def test_nothing_left_to_train_on(folder):
    only = table(folder, "a", numbered([1]))
    with pytest.raises(UserError, match="is also in dev or test"):
        splits(train=only, dev=only)
    with pytest.raises(UserError, match="too small to split"):
        splits(train=only)


def test_dev_that_is_in_test_is_removed_and_reported(folder):
    dev, test = table(folder, "dev", numbered([1, 3])), table(folder, "test", numbered([1]))
    found = splits(train=table(folder, "a", numbered([2])), dev=dev, test=test)
    assert len(found.dev) == 1 and "removed from dev: 1 also in test" in found.summary()


def test_take_across_batches_and_pickling(folder):
    corpus = folder.corpus(table(folder, "a", numbered(range(3 * BATCH_ROWS))))
    wanted = [2 * BATCH_ROWS, 0, BATCH_ROWS - 1, 0, BATCH_ROWS]
    stored = pickle.dumps(corpus.take(wanted))
    assert len(stored) < 3000
    assert pickle.loads(stored).references == [[f"t{number}"] for number in wanted]
    assert list(pickle.loads(stored).lines) == [number + 2 for number in wanted]
    assert pickle.loads(pickle.dumps(corpus.take([]))).sources == []


def test_the_fingerprint_follows_the_text_alone(folder):
    def fingerprint(sources, references):
        return Corpus.from_texts("any", sources, references).fingerprint

    read = folder.corpus(table(folder, "a", [("ab", "x"), ("dropped", ""), ("c", "y")])).fingerprint
    assert read == fingerprint(["ab", "c"], [["x"], ["y"]])
    assert read != fingerprint(["a", "bc"], [["x"], ["y"]])
    assert read != fingerprint(["ab", "c"], [["x", "y"], []])
    assert read != fingerprint(["ab", "c"], [["x"], ["z"]])
