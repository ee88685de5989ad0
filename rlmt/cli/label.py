"""`rlmt label` serves the page on which people rank translations."""

import argparse
import sys
from pathlib import Path
from urllib.parse import urlsplit

from rlmt.common.errors import UserError
from rlmt.preferences import PreferenceDatabase
from rlmt.preferences.queue import Queue
from serve.hosting import claim_port, hosted, wait_for_stop
from serve.label.links import addresses, tokens


def _names(given: str) -> list[str]:
    names = [name.strip() for name in given.split(",")]
    if not all(name and name.isprintable() for name in names) or len(set(names)) < len(names) or given.isdecimal():
        raise argparse.ArgumentTypeError("give each person a name of their own, as in ana,ben")
    return names


def _url(given: str) -> str:
    parts = urlsplit(given)
    if parts.scheme not in ("http", "https") or not parts.netloc or parts.query or parts.fragment:
        raise argparse.ArgumentTypeError("give an address such as https://example.org/rank")
    return given.rstrip("/")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", type=Path, help="a run folder, or the output of `rlmt compare`")
    parser.add_argument(
        "--volunteers", type=_names, default="volunteer", metavar="NAME,...", help="who gets a private link"
    )
    parser.add_argument("--host", default="127.0.0.1", help="0.0.0.0 lets other machines open their links")
    parser.add_argument("--port", type=int, default=8100, help="0 takes a free one (default: %(default)s)")
    parser.add_argument("--url", type=_url, help="the address to put in the links, behind a proxy or a tunnel")


def run(arguments: argparse.Namespace) -> None:
    database = PreferenceDatabase(arguments.folder)
    queue = Queue(database)
    if not queue.stats().items:
        queue.offer(database.items())
    if not (stats := queue.stats()).items:
        remedy = "run the `preferences` stage, `rlmt preferences import` or `rlmt compare` first"
        reason = "no sentence got two different translations" if database.read_cache("drafts") else remedy
        raise UserError(f"{database.path} has nothing to rank: {reason}")
    claim_port(arguments.host, arguments.port)
    links = tokens(database.path.parent, arguments.volunteers)

    from actors.cluster import connect
    from serve.api.access import fingerprint
    from serve.application import ingress
    from serve.label.app import build_app

    volunteers = {fingerprint(token): name for name, token in links.items()}
    page = ingress("labelling", capacity=256).bind(build_app, database, volunteers)
    # On a shared cluster, Serve's proxy would open every other application to the volunteers' network too.
    with connect(private=True, dashboard=False), hosted(page, arguments.host, arguments.port) as url:
        url, *others = [arguments.url] if arguments.url else addresses(url)
        print(f"{stats}. Give each person their own link; Ctrl-C stops, and loses nothing.", file=sys.stderr)
        if others:
            print(f"On other networks, begin the links with {' or '.join(others)}", file=sys.stderr)
        wait_for_stop("\n".join(f"{name}\t{url}/#{token}" for name, token in links.items()))
