"""`rlmt demo`: a whole run on the built-in sample, and then a query over HTTP."""

import argparse
import json
import urllib.request
from pathlib import Path

import rlmt
from actors.cluster import connect
from rlmt.api import train
from rlmt.cli.display import Display
from rlmt.run.config_file import load_config
from rlmt.translation.service import ServedModel

_SAMPLE = Path(rlmt.__file__).parent / "sample"
_QUERY = "You can unlock a bike at any station with your pass."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", default="runs/demo", metavar="DIR", help="the run folder (default: %(default)s)")


def run(arguments: argparse.Namespace) -> None:
    paths = {f"data.{part}": str(_SAMPLE / f"{part}.tsv") for part in ("train", "dev", "test")}
    overrides = [
        f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in {**paths, "output": arguments.output}.items()
    ]
    config, display = load_config(_SAMPLE / "demo.yaml", overrides), Display()
    display.note("Teaching t5-small the house style of a bike-sharing app, from a model-written sample.")
    # One Ray for both training and serving, and its own, as a cluster may not be fit to serve on.
    with connect(private=True):
        with display:
            report = train(config, display)
        [(_, result)] = report.tests.values()
        print(report.text())
        for title, changes in (("improved", result.most_improved[:3]), ("worsened", result.most_worsened[:1])):
            for change in changes:
                print(f"\nAmong the most {title}: {change.source}")
                print(f"  before     {change.before}\n  after      {change.after}\n  reference  {change.reference}")

        from serve.application import published

        with published([ServedModel(model=config.output).open()]) as url:
            body = json.dumps({"q": _QUERY, "source": "en", "target": "de"})
            request = urllib.request.Request(f"{url}/translate", body.encode(), {"Content-Type": "application/json"})
            # A proxy that the environment names could not reach this machine's loopback.
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
                print(f"\nPOST {url}/translate {body}\n  {json.load(response)['translatedText']}")
    display.note(f"\nThe report is {config.output}/report.html. To keep the model serving: rlmt serve {config.output}")
