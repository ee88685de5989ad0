"""Fetches the models that the tests use, for a run without a network: `python -m tests.download [MORE...]`."""

import sys

from huggingface_hub import snapshot_download

from rlmt.models.card import locate_model

if __name__ == "__main__":
    for name in (
        "google-t5/t5-small",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "google-bert/bert-base-chinese",
        *sys.argv[1:],
    ):
        locate_model(name)
    snapshot_download("FacebookAI/xlm-roberta-base", allow_patterns=["*.json", "*.model"], ignore_patterns="*/*")
