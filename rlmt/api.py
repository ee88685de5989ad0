"""Joins what rlmt computes to where it runs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from rlmt.common.progress import Progress
from rlmt.evaluation.report import Report
from rlmt.models.size import config_before_download
from rlmt.run.backend import Backend
from rlmt.run.config import RunConfig
from rlmt.run.pipeline import Pipeline


def train(config: RunConfig, progress: Progress) -> Report:
    """Runs or resumes a config's stages on Ray."""

    @contextmanager
    def on_ray() -> Iterator[Backend]:
        from actors.cluster import connect
        from rlmt.common.hardware import return_freed_memory

        # What reading the data took is not needed again.
        return_freed_memory()
        with connect():
            # It imports Ray, which must find the variables that `connect` sets.
            from actors.backend import RayBackend

            with closing(RayBackend(config, progress)) as backend:
                yield backend

    _refuse_before_download(config)
    return Pipeline(config, progress).run(on_ray)


def _refuse_before_download(config: RunConfig) -> None:
    """Plans the run from the model's config alone, if its weights have yet to be downloaded."""
    if isinstance(config.model, str) and (folder := config_before_download(config.model)):
        from actors.cluster import connect

        with connect(dashboard=False):
            from actors.backend import require_fit

            require_fit(config, folder)
