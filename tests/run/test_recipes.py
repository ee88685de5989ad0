"""The paper's four stages through the commands, on real text. The browser's clicks stand in for people."""

import json
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests
import sentencepiece
import transformers
import yaml
from playwright.sync_api import expect
from sacrebleu import sentence_chrf

from rlmt.preferences import PreferenceDatabase
from rlmt.preferences.queue import Queue
from rlmt.run.config_file import load_config
from tests.browser import browser, page  # noqa: F401
from tests.preferences.helpers import completion, field, free_port, labelling, rlmt, wait_until

# ruff: noqa: F811

CONFIGS = Path(__file__).parents[2] / "configs"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A model this small cannot follow the built-in prompts, but it can follow an example.
BY_EXAMPLE = """Correct the German draft so that it says what the reference says.

Reference: "Der Zug ist pünktlich."
Draft: "Der Zug sein pünktlich."
Corrected: "Der Zug ist pünktlich."

Reference: $reference
Draft: $translation
Corrected:"""


@pytest.mark.parametrize("name", ["alt-lo-zh", "alt-th-zh", "xlent-lo-zh"])
def test_recipes_hold_the_papers_settings(name):
    config = load_config(CONFIGS / f"rlhf-{name}.yaml")
    assert (config.stages, name[-5:]) == (["sft", "preferences", "reward_model", "ppo"], str(config.languages))
    assert (config.preferences.search.candidates, config.preferences.search.length_penalty) == (2, 0.7)
    assert config.preferences.refines
    assert config.ppo.reward.uses_own_reward_model and config.ppo.metric == "reward"
    assert config.reward_model.encoder == "FacebookAI/xlm-roberta-base"


def succeed(folder, *words):
    result = rlmt(*words, cwd=folder)
    print(result.stderr, result.stdout)
    assert result.returncode == 0
    return result


def lines(path):
    return path.read_bytes().decode().split("\n")[:-1]


def write_pairs(path, pairs):
    path.write_text("".join(json.dumps({"source": source, "target": target}) + "\n" for source, target in pairs))


def write_easy_preferences(path, pairs):
    """Whole references over halved ones. A dozen rankings alone teach too little, and a run refuses such a reward."""
    easy = [{"prompt": source, "chosen": target, "rejected": target[: len(target) // 2]} for source, target in pairs]
    path.write_text("".join(json.dumps(line) + "\n" for line in easy))


def report(run):
    return json.loads((run / "report.json").read_bytes())["stages"]


@contextmanager
def real_llm():
    port = free_port()

    def is_up():
        with suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/health").ok

    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        SMOLLM,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with subprocess.Popen(command) as server:
        try:
            wait_until(is_up)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def click_through(page, folder, items):
    """Picks the translation that is closest to the reference."""
    with labelling(folder, "--port", "0") as (_, link):
        page.goto(link)
        for done in range(items):
            expect(page.locator("#mine")).to_contain_text(f": {done} done")
            reference = page.locator("#reference").text_content()
            scores = [
                sentence_chrf(text, [reference]).score for text in page.locator(".card .text").all_text_contents()
            ]
            page.locator(".card").nth(scores.index(max(scores))).click()
            page.get_by_text("Save and next").click()
        expect(page.locator("#finished")).to_be_visible()


@pytest.mark.slow
def test_english_german_with_a_real_llm_and_a_browser(tmp_path, data_folder, t5_small, page):
    pairs = list(zip(*(lines(data_folder / f"tatoeba-en-de/tune.{code}") for code in ("en", "de")), strict=True))
    write_pairs(tmp_path / "pairs.jsonl", pairs[:100])
    write_easy_preferences(tmp_path / "easy.jsonl", pairs[100:160])
    (tmp_path / "prompts").mkdir()
    for name in ("refine_steps", "refine_open"):
        (tmp_path / f"prompts/{name}.txt").write_text(BY_EXAMPLE, "utf-8")
    short = {"steps": 2, "validate_every": 2}
    with real_llm() as endpoint:
        config = {
            "model": str(t5_small),
            "languages": {"source": "en", "target": "de"},
            "data": {"train": "pairs.jsonl"},
            "output": "run",
            "stages": ["sft", "preferences", "reward_model", "ppo"],
            "sft": {**short, "batch_tokens": 256},
            "preferences": {
                "files": "easy.jsonl",
                "sources": 8,
                "llm": {"model": SMOLLM, "endpoint": endpoint, "prompts": "prompts", "max_tokens": 32},
            },
            "reward_model": {"steps": 6, "validate_every": 6, "layers": 2, "rankings": 8, "dev_share": 0.25},
            "ppo": {**short, "reward": "reward_model", "metric": "chrf", "batch_sources": 4},
        }
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        assert f"rlmt label {tmp_path / 'run'}" in succeed(tmp_path, "train", "config.yaml").stderr
    database = PreferenceDatabase(tmp_path / "run")
    asked = Queue(database).stats().items
    click_through(page, tmp_path / "run", asked)

    # The LLM is gone, so this fails if it asks anything again.
    succeed(tmp_path, "train", "config.yaml")
    stages = report(tmp_path / "run")
    assert list(stages) == config["stages"]
    assert stages["preferences"]["rankings_by_person"] == asked
    assert any(candidate.origin.kind == "llm" for item in database.items() for candidate in item.candidates)
    assert succeed(tmp_path, "translate", "run", "prompts/refine_open.txt").stdout.strip()


def small_mt5(folder, texts):
    folder.mkdir()
    special = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_prefix=folder / "spiece", vocab_size=3000, minloglevel=2, **special
    )
    tokenizer = transformers.T5Tokenizer.from_pretrained(folder, extra_ids=0)
    tokenizer.save_pretrained(folder)
    transformers.set_seed(0)
    shape = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4}
    model = transformers.MT5ForConditionalGeneration(transformers.MT5Config(vocab_size=len(tokenizer), **shape))
    model.lm_head.weight = type(model.lm_head.weight)(model.lm_head.weight.detach() * 0.05)
    model.save_pretrained(folder)


def recipe_on_real_text(folder, data_folder, language, llm):
    """The recipe's own file, on NTREX and FLORES. No LLM at hand writes Chinese, so a scripted one refines."""
    (data := folder / f"data/alt-{language}-zh").mkdir(parents=True)
    texts = []
    for split, stem, size in (
        ("train", "ntrex/ntrex", 600),
        ("dev", "flores200/dev", 8),
        ("test", "flores200/devtest", 8),
    ):
        pairs = list(zip(*(lines(data_folder / f"{stem}.{code}") for code in (language, "zh")), strict=True))[:size]
        write_pairs(data / f"{split}.jsonl", pairs)
        if split == "train":
            write_easy_preferences(folder / "easy.jsonl", pairs[:60])
        texts += [text for pair in pairs for text in pair]
    small_mt5(folder / "mt5", texts)

    def reply(prompt):
        reference = field(prompt, "Reference")
        if "<verdict>" in prompt:
            first, second = (sentence_chrf(field(prompt, f"Translation {side}"), [reference]).score for side in "AB")
            return completion("tie" if first == second else "A" if first > second else "B")
        return completion(f"<translation>{reference if 'steps' in prompt else reference[2:]}</translation>")

    llm.reply = reply
    settings = f"""model=mt5
        sft.steps=30 sft.warmup_steps=5 sft.learning_rate=0.01 sft.validate_every=30 sft.metric=chrf
        preferences.files=easy.jsonl preferences.sources=12 preferences.ranked_by=llm
        preferences.llm.model=scripted preferences.llm.endpoint={llm.address}
        reward_model.steps=6 reward_model.rankings=8 reward_model.validate_every=6 reward_model.dev_share=0.25
        reward_model.layers=2 ppo.steps=2 ppo.batch_sources=2 ppo.samples=2 ppo.validate_every=2"""
    return ["train", CONFIGS / f"rlhf-alt-{language}-zh.yaml", *settings.split()]


@pytest.mark.slow
def test_thai_chinese(tmp_path, data_folder, llm):
    succeed(tmp_path, *recipe_on_real_text(tmp_path, data_folder, "th", llm))
    stages = report(tmp_path / "runs/alt-th-zh")
    assert list(stages) == ["sft", "preferences", "reward_model", "ppo"]
    assert stages["preferences"]["revisions_kept"] > 12


@pytest.mark.slow
def test_lao_chinese_arms_share_one_sft_model_and_one_table(tmp_path, data_folder, llm):
    train = recipe_on_real_text(tmp_path, data_folder, "lo", llm)
    succeed(tmp_path, *train, "stages=[sft]", "output=sft")
    rlhf = [*train, "model=sft", "stages=[preferences,reward_model,ppo]"]
    rlhf.append("reward_model.encoder=google-bert/bert-base-chinese")
    succeed(tmp_path, *rlhf, "output=only-ranks", "preferences.refine=false")
    assert "translation alone" in succeed(tmp_path, *rlhf, "output=refined").stderr
    assert ["revisions_kept" in report(tmp_path / arm)["preferences"] for arm in ("only-ranks", "refined")] == [
        False,
        True,
    ]

    arms, test = ["sft", "only-ranks", "refined"], ["--data", "data/alt-lo-zh/test.jsonl", "--json"]
    [standings] = json.loads(succeed(tmp_path, "evaluate", *arms, *test).stdout)["tests"].values()
    assert [standing["model"] for standing in standings] == arms
    judge = ["--judge", "model=scripted", "--judge", f"endpoint={llm.address}"]
    rows = json.loads(succeed(tmp_path, "compare", *arms, *test, "--output", "table", *judge).stdout)["rows"]
    assert [(row["model"], row["against"]) for row in rows[:3]] == [
        ("only-ranks", "sft"),
        ("refined", "sft"),
        ("refined", "only-ranks"),
    ]
