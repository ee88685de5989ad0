"""`rlmt train`."""

import argparse
from pathlib import Path

from rlmt.api import train
from rlmt.cli.display import Display
from rlmt.run.config_file import load_config
from rlmt.run.folder import RunFolder
from rlmt.stages.preferences import RankingsNeeded


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG", help="a YAML file")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="settings that replace the file's")


def run(arguments: argparse.Namespace) -> None:
    config, display = load_config(arguments.config, arguments.overrides), Display()
    try:
        with display:
            report = train(config, display)
    except RankingsNeeded as pause:
        display.note(str(pause))
        return
    if report.tests or report.feedback:
        print(report.text())
    print(RunFolder(config.output))
