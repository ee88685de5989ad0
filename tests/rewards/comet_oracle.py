"""Runs in COMET's own environment: builds checkpoints on a folder's encoder/, and scores its samples.json."""

import functools
import json
import sys
from pathlib import Path

import pytorch_lightning
import torch
import yaml

# COMET imports this private class, which Python 3.14 has dropped.
functools._HashedSeq = tuple
from comet import load_from_checkpoint  # noqa: E402
from comet.models import RankingMetric, ReferencelessRegression, RegressionMetric, UnifiedMetric, XCOMETMetric  # noqa: E402

HEAD = {"hidden_sizes": [16]}
KINDS = {
    "regression": (RegressionMetric, {**HEAD, "layer_transformation": "sparsemax"}),
    "referenceless": (ReferencelessRegression, HEAD),
    "ranking": (RankingMetric, {}),
    "kiwi": (UnifiedMetric, {**HEAD, "input_segments": ["mt", "src"]}),
    "xcomet": (XCOMETMetric, {**HEAD, "word_layer": 2}),
}


def build(folder, kind, settings):
    model = kind(
        encoder_model="XLM-RoBERTa",
        pretrained_model=str(folder.parent / "encoder"),
        load_pretrained_weights=False,
        **settings,
    )
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, mean=float(parameter.ndim == 1) / 2, std=0.3)
    saved = {"state_dict": model.state_dict(), "hyper_parameters": dict(model.hparams)}
    (folder / "checkpoints").mkdir(parents=True)
    torch.save({**saved, "pytorch-lightning_version": pytorch_lightning.__version__}, folder / "checkpoints/model.ckpt")
    # As in the published wmt22-comet-da, whose settings file overrules the checkpoint.
    patch = {"layer_transformation": "sparsemax_patch"} if kind is RegressionMetric else {}
    (folder / "hparams.yaml").write_text(yaml.safe_dump({**model.hparams, **patch}))


def main(root):
    torch.manual_seed(0)
    samples = json.loads((root / "samples.json").read_text())
    scores = {}
    for name, (kind, settings) in KINDS.items():
        build(root / name, kind, settings)
        model = load_from_checkpoint(root / name / "checkpoints/model.ckpt")
        scores[name] = model.predict(samples, gpus=0, progress_bar=False).scores
    without_references = [{"src": sample["src"], "mt": sample["mt"]} for sample in samples]
    scores["xcomet without references"] = model.predict(without_references, gpus=0, progress_bar=False).scores
    (root / "scores.json").write_text(json.dumps(scores))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
