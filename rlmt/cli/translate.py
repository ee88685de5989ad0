"""`rlmt translate` translates a file or standard input, into the format that it came in."""

import argparse
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from io import BufferedIOBase, StringIO
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import ValidationError

from rlmt.common.errors import UserError
from rlmt.common.files import atomic_file
from rlmt.text.document import Flag, Translation
from rlmt.text.sentences import Fences
from rlmt.translation.files import open_file
from rlmt.translation.files.base import SourceFile
from rlmt.translation.job import Job
from rlmt.translation.service import OpenedModel, ServedModel

_BLOCK_BYTES = 1 << 20


def add_language_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-s", "--source", help="the language to translate from; a tuned model knows it")
    parser.add_argument("-t", "--target", help="the language to translate into; a tuned model knows it")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add_language_options(parser)
    parser.add_argument("--beam", type=int, metavar="N", help="beams per sentence; 1 is greedy (default: the model's)")
    parser.add_argument("--int8", action="store_true", help="multiply in 8 bits on a CPU: faster, slightly less exact")
    for option, meaning in {"glossary": "terms to use: a table or TBX", "memory": "approved translations"}.items():
        parser.add_argument(f"--{option}", action="append", default=[], metavar="FILE", help=f"{meaning}; repeatable")
    parser.add_argument(
        "--rerank",
        metavar="REWARD",
        help="choose among the beams by reward_model[:FOLDER], or by minimum Bayes risk with chrf or comet[:MODEL]",
    )


def served_model(name: str, arguments: argparse.Namespace, **more: Any) -> ServedModel:
    names = "source", "target", "beam", "int8", "rerank", "glossary", "memory"
    options = {option: getattr(arguments, option) for option in names}
    try:
        return ServedModel(model=name, **options, **more)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"--{problem['loc'][0]}: {problem['msg'].removeprefix('Value error, ')}") from None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a hub name, a model folder or a run folder")
    parser.add_argument(
        "file",
        metavar="FILE",
        nargs="?",
        default="-",
        help="PO, XLIFF, HTML, Markdown, subtitles, or UTF-8 text (default: standard input)",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="where to write (default: standard output)")
    add_model_options(parser)


def _blocks(stream: BufferedIOBase, name: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the whole lines that have arrived, with their line ends, and the number of the first."""
    number = 1
    while block := stream.read1(_BLOCK_BYTES):
        block += b"" if block.endswith(b"\n") else stream.readline()
        try:
            text = block.decode()
            if "\0" in text:  # UTF-16 can be valid UTF-8.
                raise UnicodeDecodeError("utf-8", block, block.index(0), 0, "")
        except UnicodeDecodeError as error:
            number += block.count(b"\n", 0, error.start)
            raise UserError(f"{name}, line {number}: not UTF-8 text, or holds NUL bytes; save it as UTF-8") from None
        lines = list(StringIO(text, newline="\n"))
        yield number, lines
        number += len(lines)


def run(arguments: argparse.Namespace) -> None:
    model = served_model(arguments.model, arguments).open()
    is_piped = arguments.file == "-"
    name = "standard input" if is_piped else arguments.file
    try:
        stream = open(sys.stdin.fileno() if is_piped else name, "rb")  # noqa: PTH123, SIM115
    except OSError as error:
        raise UserError(f"cannot read {name}: {error.strerror}") from None

    with stream, _output(arguments.output) as output:
        # Appended output would be read and translated again, without end.
        is_file = stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
        if is_file and any(os.path.sameopenfile(stream.fileno(), out) for out in (1, 2)):
            raise UserError(f"{name} is also the output: write the translation to another file")
        file = open_file(Path(name), model.card.languages)
        replaces_input = arguments.output and arguments.output.exists() and not is_piped
        if replaces_input and arguments.output.samefile(name) and not (file and file.keeps_source):
            raise UserError(f"{name} is also the output, and would be lost: write the translation to another file")
        if file:
            _translate_file(file, _runner(model), output)
        else:
            _translate_lines(_blocks(stream, name), _runner(model), output)


@contextmanager
def _output(path: Path | None) -> Iterator[BinaryIO]:
    """Yields where to write. A file appears only once it is whole."""
    if path is None:
        yield sys.stdout.buffer
    elif (path.exists() and not path.is_file()) or not path.parent.is_dir():
        raise UserError(f"--output {path}: name a file, in a folder that exists")
    else:
        with atomic_file(path.resolve()) as partial, partial.open("wb") as stream:
            yield stream


def _runner(model: OpenedModel) -> Callable[[Job], list[Translation]]:
    """Returns what runs jobs. It loads the model for the first, so that a bad file is refused at once."""

    @cache
    def translator() -> Any:
        from rlmt.translation.engine import TextTranslator

        return TextTranslator(model)

    def run(job: Job) -> list[Translation]:
        from rlmt.cli.display import Display

        loaded = translator()
        with Display() as display:
            return loaded.run(job, display)

    return run


def _warn(place: str, flag: Flag) -> None:
    print(f"warning: {place}: {flag.fault}: {flag.message}", file=sys.stderr)


def _translate_file(file: SourceFile, run: Callable[[Job], list[Translation]], output: BinaryIO) -> None:
    translations = file.translate(run)
    output.write(file.write(translations))
    for passage, translation in translations.items():
        for flag in translation.flags:
            below = passage.text.count("\n", 0, flag.start) if passage.is_html else 0
            _warn(f"line {passage.line + below}", flag)


def _translate_lines(
    blocks: Iterator[tuple[int, list[str]]], run: Callable[[Job], list[Translation]], output: BinaryIO
) -> None:
    fences = Fences()
    for first, lines in blocks:
        # Each line is a text of its own, which cannot know of a code block around it.
        translations = run(Job(["" if fences.is_code(line) else line for line in lines]))
        texts = (translation.text or line for translation, line in zip(translations, lines, strict=True))
        output.write("".join(texts).encode())
        output.flush()
        for number, translation in enumerate(translations, first):
            for flag in translation.flags:
                _warn(f"line {number}, column {flag.start + 1}", flag)
            for part in translation.approved:
                print(f"line {number}, column {part.start + 1}: approved in {part.origin}", file=sys.stderr)
