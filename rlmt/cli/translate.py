"""`rlmt translate` translates a file or standard input, one line out for each line in."""

import argparse
import os
import stat
import sys
from collections.abc import Iterator
from io import BufferedIOBase, StringIO
from typing import Any

from pydantic import ValidationError

from rlmt.common.errors import UserError
from rlmt.text.sentences import Fences
from rlmt.translation.job import Job
from rlmt.translation.service import ServedModel

_BLOCK_BYTES = 1 << 20


def add_language_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-s", "--source", help="the language to translate from; a tuned model knows it")
    parser.add_argument("-t", "--target", help="the language to translate into; a tuned model knows it")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add_language_options(parser)
    parser.add_argument("--beam", type=int, metavar="N", help="beams per sentence; 1 is greedy (default: the model's)")
    parser.add_argument("--int8", action="store_true", help="multiply in 8 bits on a CPU: faster, slightly less exact")
    parser.add_argument(
        "--rerank",
        metavar="REWARD",
        help="choose among the beams by reward_model[:FOLDER], or by minimum Bayes risk with chrf or comet[:MODEL]",
    )


def served_model(name: str, arguments: argparse.Namespace, **more: Any) -> ServedModel:
    options = {option: getattr(arguments, option) for option in ("source", "target", "beam", "int8", "rerank")}
    try:
        return ServedModel(model=name, **options, **more)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"--{problem['loc'][0]}: {problem['msg'].removeprefix('Value error, ')}") from None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a hub name, a model folder or a run folder")
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help="UTF-8 text (default: standard input)")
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

    with stream:
        # Appended output would be read and translated again, without end.
        is_file = stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
        if is_file and any(os.path.sameopenfile(stream.fileno(), out) for out in (1, 2)):
            raise UserError(f"{name} is also the output: write the translation to another file")
        translator, fences = None, Fences()
        for first, lines in _blocks(stream, name):
            # Only now, so that a file in another encoding is refused at once.
            from rlmt.cli.display import Display
            from rlmt.translation.engine import TextTranslator

            translator = translator or TextTranslator(model)
            # Each line is a text of its own, which cannot know of a code block around it.
            prose = ["" if fences.is_code(line) else line for line in lines]
            with Display() as display:
                translations = translator.run(Job(prose), display)
            texts = (translation.text or line for translation, line in zip(translations, lines, strict=True))
            sys.stdout.buffer.write("".join(texts).encode())
            sys.stdout.buffer.flush()
            for number, translation in enumerate(translations, first):
                for flag in translation.flags:
                    place = f"line {number}, column {flag.start + 1}"
                    print(f"warning: {place}: {flag.fault}: {flag.message}", file=sys.stderr)
