"""`rlmt serve` serves models over HTTP. `build` does so for Ray's own `serve run` and `serve deploy`."""

import argparse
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
    parser.add_argument("--allow-unauthenticated-ray", action="store_true", help="accept a cluster that has no token")


def run(arguments: argparse.Namespace) -> None:
    from serve.api.access import KEY_VARIABLE, is_loopback, key_digest
    from serve.hosting import claim_port, hosted, wait_for_stop

    if not is_loopback(arguments.host) and key_digest() is None:
        raise UserError(f"--host {arguments.host} lets other machines call: set an API key in {KEY_VARIABLE}")
    claim_port(arguments.host, arguments.port)
    served = [served_model(name, arguments, feedback=arguments.feedback) for name in arguments.models]
    models = Service(models=served).open()

    from actors.cluster import connect
    from serve.application import application

    with connect():
        app = application(models, allow_unauthenticated_ray=arguments.allow_unauthenticated_ray)
        with hosted(app, arguments.host, arguments.port) as url:
            wait_for_stop(f"serving {', '.join(str(model.card.languages) for model in models)} at {url}")


def build(arguments: Service) -> Any:
    """Builds the application for a Serve config. It is not in `serve`, which a user's own serve.py would hide."""
    prepare_imports()
    from rlmt.models.loading import map_family
    from serve.application import application

    models = arguments.open()
    # Serve keeps the old deployments if this fails. If a new replica did, it would stop replacing old ones that die.
    for model in models:
        map_family(model.card)
    return application(models, arguments.threads, arguments.allow_unauthenticated_ray)
