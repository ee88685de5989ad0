"""`rlmt train`."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from rlmt.cli.display import Display
from rlmt.config.run import RunConfig
from rlmt.evaluation.report import Report
from rlmt.run.config import load_config
from rlmt.run.folder import RunFolder
from rlmt.run.inputs import open_start, read_inputs, stage_rewards
from rlmt.stages.preferences import RankingsNeeded


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG", help="a YAML file")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="settings that replace the file's")


def run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    display = Display()
    try:
        with trained(config, display) as report:
            if report.tests:
                print(report.text())
            print(RunFolder(config.output))
    except RankingsNeeded as pause:
        display.note(str(pause))


@contextmanager
def trained(config: RunConfig, display: Display) -> Iterator[Report]:
    """Runs the stages, and yields the report while Ray is still up."""
    folder = RunFolder(config.output)
    inputs = read_inputs(config, display)
    with folder.locked():
        folder.begin(config, inputs.fingerprints)
        if config.data.dev is None:
            folder.keep_dev(inputs.dev)
        start = open_start(config, inputs, folder.start)

        from actors.cluster import connect
        from rlmt.common.hardware import return_freed_memory
        from rlmt.models.codec import Codec
        from rlmt.training.examples import tokenize

        with display:
            codec = Codec(start)
            examples = tokenize(
                inputs.train, codec, folder.cache, min(config.data.max_tokens, codec.max_tokens), display
            )
        if examples.overlong:
            display.note(f"skipped {examples.overlong:,} training pairs of over {examples.max_tokens} tokens")
        folder.store()
        return_freed_memory()
        with connect():
            from actors.backend import RayBackend
            from rlmt.run.pipeline import Pipeline, roles_needed

            parts = [name for spec in stage_rewards(config).values() for name in spec.mix]
            neural_reward = bool(config.comet) or any(name.startswith(("comet", "reward_model")) for name in parts)
            with display, closing(RayBackend(config, roles_needed(config), neural_reward, display)) as crew:
                crew.require_visible(folder.config, "the output folder")
                if not start.hub_name:
                    crew.require_visible(start.folder / "config.json", "the model")
                report = Pipeline(config, start, inputs, examples, folder, crew, display).run()
            folder.store()
            yield report
