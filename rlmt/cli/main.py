"""The `rlmt` command. Each subcommand is a module with `configure(parser)` and `run(arguments)`."""

import argparse
import importlib
import os
import signal
import sys
from contextlib import suppress

from rlmt import __version__
from rlmt.common.errors import UserError, describe_error
from rlmt.common.imports import prepare_imports

COMMANDS = {
    "demo": "tune, evaluate and query a real model on the built-in sample",
    "check": "test every role on this machine or cluster, with a tiny model",
    "train": "run a config's stages; the same command again resumes",
    "translate": "translate text, one line out per line in",
    "evaluate": "score models or files of translations on a corpus; the first is the baseline",
    "score": "print a reward, one score per line",
    "data": "say what was read from a corpus, and what was skipped",
    "label": "serve the page on which people rank translations",
    "preferences": "import, export or summarise a run's preferences; list or remove corrections",
    "compare": "have people or an LLM compare models pairwise",
    "feedback": "import translators' post-edits",
    "serve": "serve a model over HTTP",
    "export": "write a model in another runtime's format",
}


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="rlmt", description="Make translation models better from feedback.")
    parser.add_argument("--version", action="version", version=f"rlmt {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        # Only the chosen command is imported, so that help and mistakes answer at once.
        if words[:1] == [name]:
            command = importlib.import_module(f"rlmt.cli.{name}")
            command.configure(subparser)
            subparser.set_defaults(run=command.run)
            return subparser.parse_intermixed_args(words[1:])
    return parser.parse_args(words)


def main() -> None:
    prepare_imports()
    # `ray job stop` and service managers send SIGTERM: it cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        arguments = _parse(sys.argv[1:])
        arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        # The reader has gone, as with `| head`.
        _drop_stdout()
        sys.exit(128 + signal.SIGPIPE)
    except Exception as error:
        print(f"error: {describe_error(error)}", file=sys.stderr)
        if isinstance(error, OSError):
            _drop_stdout()
        sys.exit(2 if isinstance(error, UserError) else 1)


def _drop_stdout() -> None:
    """Keeps Python's last flush from complaining about output that cannot be written."""
    with suppress(OSError):
        sys.stdout.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
