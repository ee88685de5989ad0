"""rlmt beside its peers, with t5-small. DATA is a folder with newstest2014, 2015 and 2017 as .en and .de files."""

import argparse
from pathlib import Path

import rlmt  # noqa: F401  # isort: skip  # Before torch, as in any run.
import decoding
import rewards
import torch
import training
from harness import HEADER, Row, in_turns

WORK = {
    "sampling": decoding.sampling,
    "diverse": decoding.diverse_beams,
    "translation": decoding.translation,
    "simcl": training.simcl_update,
    "ppo": training.ppo_iteration,
    "comet": rewards.comet,
    "overlap": rewards.overlap,
}


def matrix_rate() -> str:
    left, right = torch.randn(2, 2048, 2048).bfloat16()
    [timing] = in_turns({"": lambda: left @ right}, 21).values()
    return f"This machine multiplies large bf16 matrices at {2 * 2048**3 / timing.seconds / 1e9:.0f} GFLOP/s."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--only", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    notes = [matrix_rate()]
    print(HEADER)
    for name in arguments.only:
        for line in WORK[name](arguments.data, arguments.rounds):
            print(line, flush=True) if isinstance(line, Row) else notes.append(line)
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
