"""Makes v1.tar.xz: tiny runs, and each stage's loss curve, as the first release stored them.

    git worktree add /tmp/v1 caa7f5b
    python -m tests.released.make /tmp/v1

The archive holds the project folder: two tiny random models, made-up corpora, a config for each run, the runs
`finished` and `cut`, and in expected.json what the release printed and logged.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import torch
import transformers
import yaml
from tokenizers import Tokenizer, models, pre_tokenizers, processors

ARCHIVE = Path(__file__).with_name("v1.tar.xz")
SOURCE_WORDS, TARGET_WORDS = "abcdef", "klmnop"
# No two translations tie, and the temperature is 1 where references are trained on: the release's PPO was wrong in
# both cases, so those curves are not to be reproduced.
REWARD = """import zlib

def score(sources, translations):
    return [zlib.crc32(f"{row} {text}".encode()) / 2**32 for row, text in enumerate(translations)]
"""
SHORT = {"steps": 4, "validate_every": 2, "learning_rate": 3e-3, "metric": "chrf"}
SFT = SHORT | {"steps": 40, "validate_every": 20, "learning_rate": 3e-2, "batch_tokens": 200}
PPO = SHORT | {"batch_sources": 4, "samples": 4, "reward": {"toy_reward:score": 1, "guards": False}}
SHARED = {
    "model": "base",
    "languages": {"source": "en", "target": "de"},
    "data": {"train": "train.tsv", "test": "test.tsv", "dev_size": 10},
    "resources": {"precision": "fp32"},
}
FIXED_SEARCH = {"search": {"candidates": 2, "max_length_ratio": 0.5}}
CONFIGS = {
    "finished": {
        **FIXED_SEARCH,
        "stages": ["sft", "simcl", "preferences", "reward_model", "ppo", "dpo"],
        "sft": SFT,
        "simcl": SHORT | {"batch_sources": 4, "search": {"candidates": 3}, "regenerate_every": 2},
        "preferences": {"files": "preferences.jsonl", "sources": 6, "ranked_by": "metric"},
        "reward_model": {"encoder": "encoder", "steps": 8, "learning_rate": 3e-3, "rankings": 8, "dev_share": 0.3},
        "ppo": PPO | {"temperature": 1},
        "dpo": SHORT | {"rankings": 8},
    },
    "variants": {
        **FIXED_SEARCH,
        "stages": ["simcl", "ppo", "preferences", "dpo"],
        "simcl": SHORT | {"batch_sources": 4, "objective": "hinge", "search": {"method": "sample", "candidates": 4}},
        "ppo": PPO | {"baseline": "critic", "passes": 2, "minibatches": 2, "kl_target": 0.1, "pretrain_weight": 0},
        "preferences": {"files": "preferences.jsonl", "sources": 0},
        "dpo": SHORT | {"rankings": 8, "objective": "dpo", "lora": {"rank": 2}},
    },
    "cut": {
        "stages": ["sft", "simcl"],
        "sft": SFT,
        "simcl": SHORT | {"steps": 40, "validate_every": 4, "batch_sources": 4, "search": {"candidates": 3}},
    },
}


def pairs(count, seed):
    draw = random.Random(seed)
    rows = [draw.choices(range(len(SOURCE_WORDS)), k=draw.randrange(3, 7)) for _ in range(count)]
    return [tuple(" ".join(words[word] for word in row) for words in (SOURCE_WORDS, TARGET_WORDS)) for row in rows]


def write_models(folder):
    vocabulary = {word: place for place, word in enumerate(["<pad>", "</s>", "<unk>", *SOURCE_WORDS, *TARGET_WORDS])}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.post_processor = processors.TemplateProcessing("$A </s>", "$A </s> $B </s>", [("</s>", 1)])
    special = {"pad_token": "<pad>", "eos_token": "</s>", "sep_token": "</s>", "unk_token": "<unk>"}
    torch.manual_seed(0)
    shape = {"vocab_size": len(vocabulary), "num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 8}
    built = {
        "base": transformers.MT5ForConditionalGeneration(
            transformers.MT5Config(vocab_size=len(vocabulary), d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
        ),
        "encoder": transformers.BertModel(
            transformers.BertConfig(**shape, intermediate_size=8, max_position_embeddings=32)
        ),
    }
    for name, model in built.items():
        model.save_pretrained(folder / name)
        transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder / name)


def write_project(folder):
    write_models(folder)
    (folder / "toy_reward.py").write_text(REWARD)
    for name, count, seed in (("train", 120, 0), ("test", 8, 1)):
        (folder / f"{name}.tsv").write_text("en\tde\n" + "".join(f"{s}\t{t}\n" for s, t in pairs(count, seed)))
    lines = [{"prompt": source, "chosen": target, "rejected": source} for source, target in pairs(30, 2)]
    lines.append({"source": "a a", "post_edit": "k k", "machine": "k"})
    (folder / "preferences.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    for name, config in CONFIGS.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(SHARED | config | {"output": name}))


def curves(run):
    """Each stage's logged steps, without their times."""
    return {
        log.parent.name: [
            {name: value for name, value in line.items() if "second" not in name}
            for line in map(json.loads, log.read_text().splitlines())
            if "loss" in line
        ]
        for log in sorted(run.glob("*/metrics.jsonl"))
    }


def main(checkout, folder):
    def start(*words):
        environment = os.environ | {"PYTHONPATH": checkout}
        command = [sys.executable, "-m", "rlmt", *words]
        return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)

    def output(*words):
        process = start(*words)
        printed = process.communicate()[0]
        assert process.returncode == 0
        return printed

    write_project(folder)
    (folder / "sources.txt").write_text("".join(f"{source}\n" for source, _ in pairs(8, 1)))
    expected = {"report": output("train", "finished.yaml").rpartition(str(folder))[0]}
    output("train", "variants.yaml")
    expected["curves"] = {name: curves(folder / name) for name in ("finished", "variants")}
    expected["selected"] = {
        name: {
            file.parent.name: json.loads(file.read_text()).get("step") for file in folder.glob(f"{name}/*/result.json")
        }
        for name in ("finished", "variants")
    }
    shutil.rmtree(folder / "variants")

    cut = start("train", "cut.yaml")
    while not list(folder.glob("cut/simcl/checkpoints/*/state.json")):
        time.sleep(0.01)
    cut.kill()
    time.sleep(5)
    assert not (folder / "cut/simcl/result.json").exists()

    expected["translations"] = output("translate", "finished", "sources.txt", "--beam", "2")
    expected["preferences"] = output("preferences", "export", "finished")
    expected["rewards"] = output("score", "reward_model:finished", "--data", "test.tsv", "-s", "en", "-t", "de")
    (folder / "expected.json").write_text(json.dumps(expected, indent=1))
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        # Event files bear the machine's name.
        archive.add(folder, ".", filter=lambda entry: None if "tfevents" in entry.name else entry)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
