"""rlmt serve MODEL..., and the application that Serve's own `serve run` and `serve deploy` build."""

import argparse
import signal
from pathlib import Path
from typing import Any

from rlmt.cli.translate import add_model_options, served_model
from rlmt.common.errors import UserError
from rlmt.common.imports import prepare_imports
from rlmt.translation.service import Service


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", metavar="MODEL", nargs="+", help="a hub name, model or run folder per language pair")
    add_model_options(parser)
    parser.add_argument("--host", default="127.0.0.1", help="any but a loopback address needs a key in RLMT_API_KEY")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one (default: %(default)s)")
    parser.add_argument("--feedback", type=Path, metavar="FILE", help="where /suggest stores (default: in the run)")


def run(arguments: argparse.Namespace) -> None:
    from serve.api.access import KEY_VARIABLE, is_loopback, key_digest
    from serve.hosting import claim_port

    if not is_loopback(arguments.host) and key_digest() is None:
        raise UserError(f"--host {arguments.host} lets other machines call: set an API key in {KEY_VARIABLE}")
    claim_port(arguments.host, arguments.port)
    models = Service(
        models=[served_model(name, arguments, feedback=arguments.feedback) for name in arguments.models]
    ).open()

    from actors.cluster import connect
    from serve.application import published

    with connect(), published(models, arguments.host, arguments.port) as url:
        print(f"serving {', '.join(str(model.card.languages) for model in models)} at {url}", flush=True)
        while True:
            signal.pause()


def build(arguments: Service) -> Any:
    """A Serve config names this rather than our `serve` package, which a user's own serve.py would hide."""
    prepare_imports()
    from serve.application import application

    return application(arguments.open(), arguments.threads)
