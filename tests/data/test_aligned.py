import gzip
import io
import os
import threading

import pytest

from rlmt.common.errors import UserError
from rlmt.data.lines import MAX_LINE, read_lines

PAIRS = [("One.", "Eins."), ("Two.", "Zwei.")]


@pytest.mark.parametrize("inside", ["\u2028", "\u2029", "\x85", "\f", "\v", "\r", "\x1c"])
def test_only_lf_ends_a_line(folder, inside):
    folder.write("c.en", f"a{inside}b\nc\n")
    folder.write("c.de", "x\ny\n")
    assert folder.pairs("c") == [(f"a{inside}b", "x"), ("c", "y")]


@pytest.mark.parametrize(
    "english", ["\ufeffOne.\r\nTwo.\r\n", "One.\nTwo.", "One.\nTwo.\n\n \n", " One. \n\ufeffTwo.\n"]
)
def test_saving_changes_nothing(folder, english):
    folder.write("c.en", english)
    folder.write("c.de", "Eins.\nZwei.\n")
    assert folder.pairs("c") == PAIRS


@pytest.mark.parametrize(
    "names",
    [("c.EN", "c.de-AT"), ("c_en.txt", "c_de.txt"), ("c.eng_Latn", "c.deu"), ("c.src", "c.tgt"), ("c.en.gz", "c.de")],
)
def test_file_names(folder, names):
    for name, text in zip(names, [b"One.\nTwo.\n", b"Eins.\nZwei.\n"], strict=True):
        folder.write(name, gzip.compress(text) if name.endswith(".gz") else text)
    for bystander in ("c.bpe.en", "c.de.bak", "c2.de", "c.fr"):
        folder.write(bystander, "no\n")
    assert folder.pairs("c") == PAIRS


def test_several_references_in_order_of_their_numbers(folder):
    for name, text in {"c.en": "a\nb\n", "c.de.10": "z\nz\n", "c.de.2": "y\n\n", "c.de.1": "x\nx\n"}.items():
        folder.write(name, text)
    assert folder.pairs("c") == [("a", "x", "y", "z"), ("b", "x", "z")]


def test_a_blank_side_drops_the_pair_and_translations_still_align(folder):
    folder.write("c.en", "a\n\nc\nd\n")
    folder.write("c.de", "w\nx\n\u00a0\nz\n")
    corpus = folder.corpus("c")
    assert (corpus.sources, corpus.references, list(corpus.lines)) == (["a", "d"], [["w"], ["z"]], [1, 4])
    assert corpus.reading.skipped == {"with a blank source": (1, 2), "with a blank target": (1, 3)}
    assert corpus.align(list("ABCD"), "out") == corpus.align(list("AD"), "out") == ["A", "D"]
    with pytest.raises(UserError, match=r"out has 3 lines, but .* has 2 sources \(4 with"):
        corpus.align(list("ABC"), "out")


@pytest.mark.parametrize(("english", "german"), [(3, 2), (20_000, 20_001)])
def test_unequal_line_counts_gives_both(folder, english, german):
    folder.write("c.en", "a\n" * english)
    folder.write("c.de", "b\n" * german)
    message = folder.refusal("c")
    assert f"c.en has {english:,} lines" in message
    assert f"c.de has {german:,} lines" in message


def test_alt_files_are_joined_by_id(folder):
    folder.write("data_en.txt", "SNT.1.1\tOne.\nSNT.1.2\tOnly here.\nSNT.2.1\tTwo.\nSNT.2.2\tThree.\n")
    folder.write("data_lo.txt", "SNT.2.1\tສອງ\r\nSNT.9.9\tເກົ້າ\r\nSNT.1.1\tໜຶ່ງ\r\nSNT.2.2\r\n")
    corpus = folder.corpus("data", target="lo")
    assert (corpus.sources, corpus.references) == (["One.", "Two."], [["ໜຶ່ງ"], ["ສອງ"]])
    assert corpus.reading.skipped == {"with an id only in data_lo.txt": (1, 2), "with a blank target": (2, 2)}
    assert folder.pairs("data_en.txt", target="lo")[0] == ("One.",)
    folder.write("data_lo.txt", "SNT.1.1\ta\nSNT.1.1\tb\n")
    assert "line 2: the id SNT.1.1 is also on line 1" in folder.refusal("data", target="lo")
    folder.write("data_lo.txt", "a\nb\nc\nd\n")
    assert "data_lo.txt does not" in folder.refusal("data", target="lo")


def test_source_only_text(folder):
    corpus = folder.corpus("news.en", "One.\n\nTwo.\n")
    assert (corpus.sources, corpus.references, corpus.has_references) == (["One.", "Two."], [[], []], False)
    assert "this is de text, not en" in folder.refusal("news.de", "Eins.\n")


def test_a_missing_language_lists_those_found(folder):
    for name in ("c.en", "c.zh-TW", "c.log"):
        folder.write(name, "a\n")
    assert folder.refusal("c", target="zh-CN").endswith("of that stem: en, zh-TW")


def test_a_mistyped_name_suggests_the_nearest(folder):
    folder.write("memory.tmx", "")
    assert folder.refusal("memroy.tmx").endswith("memory.tmx?")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"a\n" * 100_000 + "Tür\n".encode("cp1252"), "line 100001: not UTF-8 text; save the file as UTF-8"),
        ("a\nb\n".encode("utf-16-le"), "line 1: holds NUL bytes"),
        (b"a\n" + b"b" * (MAX_LINE + 1) + b"\n", "line 2: longer than 1 MB"),
        (b"", "it holds no entries"),
    ],
    ids=["cp1252", "utf-16 without a mark", "long", "empty"],
)
def test_refusals_name_the_line(folder, content, expected):
    assert expected in folder.refusal("c.txt", content)


def test_a_cut_gzip_file_is_not_half_read(folder):
    packed = gzip.compress("".join(f"line {number}\n" for number in range(50_000)).encode())
    assert "cannot read" in folder.refusal("c.txt.gz", packed[: len(packed) // 2])


def test_read_lines_keeps_blank_lines():
    assert list(read_lines(io.BytesIO("\ufeffa\r\n\n b\u2028c\rd".encode()))) == ["a", "", " b\u2028c\rd"]


def test_read_lines_does_not_wait_for_a_pipe_to_close():
    reading, writing = os.pipe()
    os.write(writing, b"first\n")
    closer = threading.Timer(10, os.close, [writing])
    closer.start()
    with os.fdopen(reading, "rb") as stream:
        assert next(read_lines(stream)) == "first"
    assert closer.is_alive()
    closer.cancel()
    os.close(writing)
