"""`rlmt check`: a tiny model goes through every role, on this machine or on the cluster that RAY_ADDRESS names."""

import argparse
import json
import os
import platform
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from importlib import metadata, util
from pathlib import Path
from typing import TYPE_CHECKING

from actors.cluster import connect
from rlmt import __version__
from rlmt.check.results import Process, Result
from rlmt.cli.display import Display
from rlmt.common.errors import UserError

if TYPE_CHECKING:
    from rlmt.check.roles import Checks, Findings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="resources.key=value", help="as for `rlmt train`")
    parser.add_argument("--family", choices=["t5", "llama"], help="of the model (default: llama with vLLM, else t5)")
    parser.add_argument("--folder", type=Path, metavar="DIR", help="for temporary files; every node must see it")
    parser.add_argument(
        "--timeout", type=float, default=300, metavar="SECONDS", help="for each role (default: %(default)s)"
    )


def run(arguments: argparse.Namespace) -> None:
    print(_versions(), flush=True)
    results = []
    with tempfile.TemporaryDirectory(prefix="rlmt-check-", dir=arguments.folder, ignore_cleanup_errors=True) as folder:
        for result in _results(arguments, Path(folder).resolve()):
            print(result, flush=True)
            results.append(result)
    if failed := [result.role for result in results if not result.passed]:
        print(f"{len(failed)} of {len(results)} checks failed: {', '.join(failed)}", flush=True)
        sys.exit(1)
    print(f"all {len(results)} checks passed")


def _results(arguments: argparse.Namespace, folder: Path) -> Iterator[Result]:
    from rlmt.check.roles import Checks, attempt, write_config

    config = write_config(folder, arguments.overrides)
    with connect(dashboard=False):
        # They import Ray, which must find the variables that `connect` sets.
        from actors.backend import RayBackend
        from actors.inspection import RayInspector, count_gpus

        if not (gpus := count_gpus()):
            # One rank would shard nothing. On GPUs, the plan decides.
            config = write_config(folder, ["resources.trainer.count=2", *arguments.overrides])
        checks = Checks(config, arguments.family or ("llama" if util.find_spec("vllm") else "t5"), RayInspector())
        processes: list[Process] = []
        with closing(RayBackend(config, Display())) as backend:
            try:
                backend.require_visible(folder / "config.yaml", "the folder")
            except UserError:
                raise UserError(f"some nodes cannot see {folder.parent}: give --folder one that all mount") from None
            for role, check in checks.of_a_run(backend).items():
                yield (result := attempt(role, check, arguments.timeout))
                processes += result.processes
        if gpus and config.resources.trainer.gpus != 0 and not any(process.used for process in processes):
            yield Result("GPUs", error=f"Ray sees {gpus}, and no role has run on one")
        yield attempt("serving", partial(_serve, checks), arguments.timeout)


def _serve(checks: "Checks") -> "Findings":
    from rlmt.translation.service import ServedModel
    from serve.application import published

    with published([ServedModel(model=str(checks.card.folder)).open()]) as url:
        return checks.serving(partial(translate_over_http, url))


def translate_over_http(url: str, texts: list[str]) -> list[str]:
    """Asks a server on this machine for German translations."""
    from serve.api.access import KEY_VARIABLE

    body = json.dumps({"q": texts, "source": "en", "target": "de", "api_key": os.environ.get(KEY_VARIABLE, "")})
    request = urllib.request.Request(f"{url}/translate", body.encode(), {"Content-Type": "application/json"})
    # A proxy that the environment names could not reach this machine's loopback.
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
        return json.load(response)["translatedText"]


def _versions() -> str:
    import torch

    versions = {"rlmt": __version__, "Python": platform.python_version()}
    for name in ("torch", "transformers", "ray", "deepspeed", "peft", "vllm"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    versions["CUDA"] = torch.version.cuda or "not in this torch"
    if torch.version.cuda and torch.distributed.is_nccl_available():
        versions["NCCL"] = ".".join(map(str, torch.cuda.nccl.version()))
    return f"{', '.join(f'{name} {version}' for name, version in versions.items())}; {platform.platform()}"
