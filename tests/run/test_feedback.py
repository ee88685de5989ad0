"""Learning from rankings and corrections with default settings, and what holds it in check."""

import json
import random
import shlex
import sys
from pathlib import Path

import pytest
import yaml
from safetensors.torch import load_file

from rlmt.cli.main import main
from rlmt.common.errors import UserError
from rlmt.config.search import Search
from rlmt.data.corpus import Corpus
from rlmt.evaluation.dev_set import DevSet
from rlmt.evaluation.report import Report
from rlmt.models.card import open_model
from rlmt.preferences.feedback import Feedback
from rlmt.preferences.scope import Scope
from rlmt.run.config_file import load_config
from rlmt.training.metrics import read_metrics
from rlmt.translation.translator import Translator
from tests.tiny import WORDS
from tests.toy import largest_difference, run_stage, script_dev_scores, steps_logged, toy_stage, train

# The feedback wants another translation of one source word.
SOURCE, USUAL, HOUSE = WORDS[0], WORDS[10], WORDS[30]


def in_house_style(text):
    return " ".join(HOUSE if word == USUAL else word for word in text.split())


def write_lines(name, records):
    Path(name).write_text("".join(f"{json.dumps(each)}\n" for each in records))


def translate(model, sources):
    return [best.text for best, *_ in Translator(open_model(model), "fp32").candidates(sources, Search(candidates=1))]


def short_pairs(count, seed):
    """One of four words decides the translation, and two more make the sources differ."""
    draw = random.Random(seed)
    rows = [(draw.randrange(4), *draw.sample(WORDS[40:75], 2)) for _ in range(count)]
    return list({(" ".join([WORDS[n], *rest]), f"{WORDS[10 + n]} {WORDS[20 + n]} {WORDS[25]}"): 0 for n, *rest in rows})


@pytest.fixture(scope="module")
def able_model(toy_model, tmp_path_factory):
    """A toy model that has learned to translate."""
    folder, pairs = tmp_path_factory.mktemp("able") / "sft", short_pairs(400, 4)
    corpus = Corpus.from_texts("toy", [source for source, _ in pairs], [[text] for _, text in pairs])
    settings = {"steps": 60, "validate_every": 60, "batch_tokens": 200, "learning_rate": 1e-2, "dropout": 0}
    stage = toy_stage("sft", toy_model, folder, corpus, **settings)
    script_dev_scores(stage, 0, 1)
    run_stage(stage)
    assert translate(folder / "model", corpus.sources[:20]) == [text for _, text in pairs[:20]]
    return folder / "model"


@pytest.fixture
def project(able_model, tiny_encoder, tmp_path, monkeypatch):
    """Preferences and source text alone."""
    monkeypatch.chdir(tmp_path)
    pairs = short_pairs(500, 5)
    Path("sentences.en").write_text("".join(f"{source}\n" for source, _ in pairs[200:]))
    asked = [(source, text) for source, text in pairs[:200] if USUAL in text.split()]
    write_lines("preferences.jsonl", ({"prompt": s, "chosen": in_house_style(t), "rejected": t} for s, t in asked))
    config = {
        "model": str(able_model),
        "languages": {"source": "en", "target": "de"},
        "data": {"train": "sentences.en"},
        "preferences": {"files": "preferences.jsonl", "sources": 0},
        "reward_model": {"encoder": str(tiny_encoder), "learning_rate": 1e-3},
        "stages": ["preferences", "reward_model", "ppo"],
        "output": "run",
        "dpo": {"validate_every": 100},
    }
    Path("config.yaml").write_text(yaml.safe_dump(config))


def assert_learned(report):
    unseen = short_pairs(60, 6)
    translations = translate("run", [source for source, _ in unseen])
    assert sum(ours == in_house_style(text) for ours, (_, text) in zip(translations, unseen, strict=True)) > 0.85 * len(
        unseen
    )
    assert report.feedback.preferences.before < 30 and report.feedback.preferences.after > 70
    assert report.feedback.topic == (SOURCE,) and report.feedback.drift.segments > 10


def test_preferences_and_source_text_alone_change_the_model(project):
    report, shown = train("ppo.relative_rate=0.05")
    assert "ppo: optimises the reward reward_model; selects by that reward on dev" in shown.partition("step")[0]
    assert_learned(report)
    assert {"preferences followed", "drift", "reward model's accuracy"} <= dict(report.learned).keys()
    page = Path("run/report.html").read_text()
    assert "Did it learn what was asked?" in page and "dev drift by step" in page
    assert Report.read(Path("run")).text() == report.text() == train("ppo.relative_rate=0.05")[0].text()


def test_dpo_learns_the_chosen_texts_without_a_reward(project):
    assert_learned(train("stages=[preferences, dpo]", "dpo.relative_rate=0.05")[0])


@pytest.mark.parametrize("lora", ["null", "{}"])
def test_a_blend_with_the_base_model_is_kept_only_if_it_follows_the_feedback(project, able_model, lora):
    def tuned(share):
        keys = f"dpo.base_share={share}", f"dpo.lora={lora}", f"output=share-{share}"
        _, shown = train("stages=[preferences, dpo]", "dpo.relative_rate=0.05", *keys)
        return load_file(f"share-{share}/model/model.safetensors"), shown

    base, (whole, _), (blend, kept), (refused, shown) = (
        load_file(able_model / "model.safetensors"),
        *map(tuned, (0, 0.05, 0.99)),
    )
    assert "(kept)" in kept and "(not kept)" in shown
    assert largest_difference(whole, base) > 0.01 and largest_difference(refused, whole) == 0
    assert largest_difference(blend, {name: 0.05 * base[name] + 0.95 * whole[name] for name in whole}) < 1e-5


def test_sft_learns_the_chosen_texts_and_is_refused_for_forgetting_the_rest(project):
    """It sees nothing but the feedback, so the toy soon writes the house word for every source."""
    report, shown = train("stages=[preferences, sft]", "sft.steps=24", "sft.relative_rate=0.02", "sft.metric=chrf")
    assert read_metrics(Path("run/sft"))[-1]["dev_agreement"] == 100
    assert report.stages["sft"]["step"] == 0 and "(refused: its drift" in shown


def test_replay_keeps_other_translations_and_survives_a_resume(project):
    keys = "stages=[preferences, dpo]", "dpo.relative_rate=0.1", "dpo.schedule=constant", "dpo.warmup_steps=0"
    drifts = {}
    for replay in (0, 1):
        train(*keys, f"dpo.replay={replay}", f"output=replay-{replay}", "dpo.steps=20")
        drifts[replay] = read_metrics(Path(f"replay-{replay}/dpo"))[-1]["dev_drift"]
    assert drifts[1] < drifts[0] / 2
    # Long enough to replay every sentence, as the longer run does.
    train(*keys, "dpo.steps=16")
    train(*keys, "dpo.steps=20")
    assert steps_logged(Path("run/dpo"))[-1]["loss"] == pytest.approx(steps_logged(Path("replay-1/dpo"))[-1]["loss"])
    assert read_metrics(Path("run/dpo"))[-1]["dev_drift"] == pytest.approx(drifts[1])


def reward_of_house_words():
    code = f"def score(sources, translations):\n    return [t.split().count({HOUSE!r}) / 3 for t in translations]\n"
    Path("my_reward.py").write_text(code)
    return "my_reward:score"


def test_a_gamed_reward_loses(project):
    """The reward asks for one word everywhere, and gets it."""
    keys = "stages=[ppo]", f"ppo.reward={{{reward_of_house_words()}: 1, guards: false}}", "ppo.kl_weight=0"
    keys += "ppo.temperature=3", "ppo.steps=16", "ppo.validate_every=16", "ppo.relative_rate=0.2"
    report, shown = train(*keys)
    *_, last = read_metrics(Path("run/ppo"))
    assert last["dev_reward"] > report.stages["ppo"]["start"]["reward"] + 20
    assert report.stages["ppo"]["step"] == 0 and "(refused: " in shown


def test_any_reward_can_select_a_model_whose_chrf_is_lower(project):
    pairs = short_pairs(40, 8)
    write_lines("dev.jsonl", ({"source": source, "target": text} for source, text in pairs))
    keys = "stages=[preferences, dpo]", "data.dev=dev.jsonl", "dpo.relative_rate=0.05"
    result = train(*keys, f"dpo.metric={reward_of_house_words()}")[0].stages["dpo"]
    assert result["step"] and result["dev"]["chrf"] < result["start"]["chrf"]
    assert result["dev"]["my_reward:score"] > result["start"]["my_reward:score"]


def test_each_part_of_a_mixed_reward_has_a_curve(project):
    write_lines("pairs.jsonl", ({"source": source, "target": text} for source, text in short_pairs(40, 8)))
    keys = "stages=[ppo]", "data.train=pairs.jsonl", "ppo.steps=2", "ppo.temperature=2"
    train(*keys, "ppo.reward={bleu: 1, chrf: 3, guards: false}")
    for step in steps_logged(Path("run/ppo")):
        assert step["reward"] == pytest.approx((step["reward/bleu"] + 3 * step["reward/chrf"]) / 4)
    assert "reward/chrf by step" in Path("run/report.html").read_text()


def test_the_command_that_feedback_prints_makes_corrections_stick(project, monkeypatch, capsys):
    train("stages=[preferences, dpo]", "dpo.relative_rate=0.05")
    # The toy has learned to read only a source's first word, so that is new.
    edits = {f"{WORDS[4 + n]} {WORDS[30 + n]}": f"{WORDS[10 + n]} {WORDS[33 + n]} {WORDS[25]}" for n in (1, 2, 3)}
    write_lines("edits.jsonl", ({"source": source, "target": text} for source, text in edits.items()))
    monkeypatch.setattr(sys, "argv", ["rlmt", "feedback", "run", "edits.jsonl"])
    main()
    _, _, config, *overrides = shlex.split(capsys.readouterr().err.splitlines()[-1])
    report, _ = train(*overrides, config=config)
    assert translate("run-next", list(edits)) == list(edits.values())
    assert dict(report.learned)["corrections reproduced"] == "3 of 3 (base model: 0)"


def test_defaults_follow_the_stages_before_and_give_way_to_settings(project):
    def ppo(*keys):
        settings = load_config(Path("config.yaml"), keys).ppo
        return str(settings.reward), settings.metric

    assert ppo() == ("reward_model", "reward")
    assert ppo("ppo.reward=chrf") == ("chrf", "bleu")
    assert ppo("ppo.metric=agreement") == ("reward_model", "agreement")
    assert ppo("stages=[ppo, preferences, reward_model]") == ("1 bleu + 1 chrf", "bleu")
    assert ppo("stages=[ppo]", "ppo.reward=comet") == ("comet", "reward")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["ppo.metric=blue"], "ppo.metric: expected .* did you mean 'bleu'"),
        (["dpo.metric=reward"], "dpo.metric: this stage has no reward"),
        (["stages=[ppo]", "ppo.reward=my_reward:score", "ppo.metric=agreement"], "agreement needs rankings"),
        (["stages=[ppo]", "ppo.reward=my_reward:score", "ppo.metric=chrf"], "lacks reference translations"),
    ],
)
def test_a_metric_that_cannot_be_had_is_refused(project, keys, message):
    reward_of_house_words()
    with pytest.raises(UserError, match=message):
        train(*keys)


@pytest.mark.parametrize(("changed", "is_refused"), [(1, False), (2, True)])
def test_one_sentence_of_a_small_dev_set_refuses_no_model(able_model, monkeypatch, changed, is_refused):
    sources = [f"The house number {n} is small." for n in range(8)]
    before = [f"Das Haus Nummer {n} ist klein." for n in range(8)]
    outputs = iter([before, [text.replace("Das", "Dein") for text in before[:changed]] + before[changed:]])
    monkeypatch.setattr("rlmt.evaluation.dev_set.translate_corpus", lambda *_: next(outputs))
    feedback = Feedback([], [], Scope(("your",), frozenset(["Ihr"]), frozenset(["Dein"])))
    dev = DevSet(Corpus.from_texts("dev", sources, [[]] * 8), "agreement", False, feedback)
    base, tuned = (dev.score(open_model(able_model), None, None) for _ in range(2))
    assert bool(dev.objection(tuned, base)) == is_refused
