import json
import random
import subprocess
import sys

import pytest

from rlmt.common.languages import language_pair
from rlmt.data.checks import warnings
from rlmt.data.corpus import Corpus
from rlmt.data.reader import read_corpus
from rlmt.data.report import tokenizer_losses

EN_DE = language_pair("en", "de")
SENTENCES = [
    ("The weather will be much better tomorrow.", "Das Wetter wird morgen viel besser sein."),
    ("We would like to order something to eat.", "Wir möchten gern etwas zu essen bestellen."),
    ("She has been working here for three years.", "Sie arbeitet seit drei Jahren hier."),
    ("Please close the window before you leave.", "Bitte schließ das Fenster, bevor du gehst."),
]


def warned(sources, targets, languages=EN_DE):
    return " ".join(warnings(Corpus.from_texts("c", sources, [[target] for target in targets]), languages))


def command(*arguments):
    return subprocess.run([sys.executable, *arguments, "-s", "en", "-t", "de"], capture_output=True, text=True)


def test_a_shift_is_found_where_it_starts():
    sizes = random.Random(0).choices(range(2, 20), k=401)
    sources, targets = ["a" * size for size in sizes], ["b" * (size + 1) for size in sizes]
    assert warned(sources, targets) == ""
    assert warned(sources[:-1], targets[:200] + targets[201:]).endswith("about 200 pairs, first near line 201")


def test_swapped_and_other_languages():
    english, german = zip(*SENTENCES, strict=True)
    assert warned(english, german) == ""
    assert warned(german, english) == "likely swapped: about 100% of pairs read as de-en"
    assert warned(english, german, language_pair("en", "fr")) == "the references read as German, not French"


def test_real_corpora_warn_only_once_damaged(data_folder):
    stems = [(file.with_suffix(""), file.suffix[1:]) for file in data_folder.glob("*/*.??") if file.suffix != ".en"]
    stems = [(stem, code) for stem, code in stems if stem.with_suffix(".en").exists()]
    assert stems
    for stem, code in stems:
        languages = language_pair("en", code)
        corpus = read_corpus(str(stem), languages)
        sources, targets = corpus.sources, [texts[0] for texts in corpus.references]
        assert warned(sources, targets, languages) == "", stem
        assert "swapped" in warned(targets, sources, languages), stem
        lost = min(300, len(targets) // 2)
        assert "misaligned" in warned(sources[:-1], targets[:lost] + targets[lost + 1 :], languages), stem


def test_characters_that_the_tokenizer_loses(t5_small):
    from transformers import AutoTokenizer

    corpus = Corpus.from_texts("c", ["a < b < c {"], [["Tür， zu"]])
    assert dict(tokenizer_losses(corpus, EN_DE, AutoTokenizer.from_pretrained(t5_small))) == {
        "en lost": "3 characters (27%) of 2 kinds: < {",
        "en rewritten": "nothing",
        "de lost": "nothing",
        "de rewritten": "1 characters (14%) of 1 kinds: ， as ,",
    }


def test_the_command_reports_without_heavy_imports(folder):
    path = folder.write("c.csv", "Title\nEN;DE\nab;wxyz\nAB;WXYZ\nab;other\nopen;\nsame;same\n")
    result = command("-X", "importtime", "-m", "rlmt", "data", path)
    assert [" ".join(line.split()) for line in result.stdout.splitlines()] == [
        "read 4 pairs, en-de",
        "as semicolon-separated: EN -> DE",
        "skipped 1 above the header (first at line 1)",
        "skipped 1 with a blank target (first at line 6)",
        "en length median 2 characters, 95% up to 4, longest 4",
        "de length median 4 characters, 95% up to 5, longest 5",
        "duplicates 2 with an earlier source (first at line 4)",
        "duplicates 1 with an earlier source and reference (first at line 4)",
        "duplicates 1 with the source as its reference (first at line 7)",
    ]
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "pyarrow" in imported
    assert not imported & {"torch", "transformers", "ray"}


@pytest.mark.parametrize("text", ["a\u2028b", "ສະບາຍດີ"])
def test_jsonl_output_reads_back_as_the_same_corpus(folder, text):
    path = folder.write("c.tsv", f"en\tde1\tde2\n{text}\tx\ty\nb\tz\t\n")
    output = command("-m", "rlmt", "data", path, "--jsonl").stdout
    assert json.loads(output.splitlines()[1]) == {"source": "b", "target": "z"}
    assert folder.pairs("again.jsonl", output) == [(text, "x", "y"), ("b", "z")]
