import json
import math
import random
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModel, AutoTokenizer

from rlmt.common.errors import UserError
from rlmt.common.languages import language_pair
from rlmt.config.reward_model import RewardModelTraining
from rlmt.config.rewards import RewardSpec
from rlmt.data.corpus import Corpus
from rlmt.losses.preference import ranking_loss
from rlmt.models.card import Card
from rlmt.models.reward_model import PairTokenizer, RewardModel
from rlmt.preferences import Candidate, Item, Origin, Ranking
from rlmt.preferences.rankings import ScoredTexts, pairwise_accuracy, scored_texts, split_by_source
from rlmt.rewards import learned
from rlmt.rewards.base import TextGroup
from rlmt.rewards.build import build_reward
from rlmt.stages.reward_model import RewardModelStage, check
from rlmt.training.folder import StageFolder
from rlmt.training.protocols import Workers
from rlmt.training.stage import StageContext
from tests.toy import Quiet, run_stage

LANGUAGES = language_pair("en", "de")
UNGUARDED = RewardSpec.model_validate({"reward_model": 1, "guards": False})
WORDS = ["der", "und", "ist", "von", "mit", "auf", "ein", "auch", "sich", "werden"]
PERSON = Origin("person", "test")
LAO, THAI = "ມື້ນີ້ອາກາດດີຫຼາຍ ພວກເຮົາຈະໄປຕະຫຼາດ", "วันนี้อากาศดีมาก พวกเราจะไปตลาด"


def ranking(source, scores):
    return Ranking(
        Item(source, tuple(Candidate(text, PERSON) for text, _ in scores)), tuple(s for _, s in scores), PERSON
    )


def made_up(count, seed):
    """Every "nicht" makes a translation worse."""
    draw = random.Random(seed)
    for number in range(count):
        words = draw.choices(WORDS, k=6)
        texts = [" ".join(draw.sample(["nicht"] * faults + words[faults:], 6)) for faults in range(3)]
        yield ranking(f"Sentence {seed}.{number}", list(zip(texts, [0, -1, -2], strict=True)))


def staged(folder, rankings, languages=LANGUAGES, **settings):
    """The stage that trains in `folder`, and what it has said."""
    base, progress = Card(folder=folder, languages=languages, prompt="{text}"), Quiet()
    context = StageContext(
        StageFolder(folder), base, None, None, None, 0, progress, scored_texts(rankings, languages.target)
    )
    stage = RewardModelStage(RewardModelTraining(**settings), context)
    stage.workers = Workers(progress)
    return stage, " ".join(progress.notes)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("run")
    settings = {"encoder": str(tiny_encoder), "learning_rate": 1e-3, "frozen_layers": 1, "dev_share": 0.4}
    stage, _ = staged(folder / "reward_model", made_up(100, seed=0), **settings, epochs=6)
    run_stage(stage)
    return folder, stage


@pytest.fixture(scope="module")
def chinese_bert(tmp_path_factory):
    """bert-base-chinese's vocabulary on tiny random layers."""
    files = snapshot_download(
        "google-bert/bert-base-chinese", allow_patterns=["config.json", "tokenizer*", "vocab.txt"]
    )
    folder = tmp_path_factory.mktemp("chinese-bert")
    AutoTokenizer.from_pretrained(files).save_pretrained(folder)
    config = AutoConfig.from_pretrained(files, hidden_size=24, intermediate_size=24, num_hidden_layers=1)
    AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


def test_the_loss_is_equation_2():
    rewards = [0.3, -1.2, 2.0, 0.5]
    # Listed from best to worst, so that each of the C(4, 2) pairs is (winner, loser).
    terms = [-math.log(1 / (1 + math.exp(loser - winner))) for winner, loser in combinations(rewards, 2)]
    assert ranking_loss(torch.tensor(rewards), torch.tensor([4, 3, 2, 1])).item() == pytest.approx(sum(terms) / 6)
    assert ranking_loss(torch.tensor(rewards), torch.tensor([4, 4, 2, 1])).item() == pytest.approx(sum(terms[1:]) / 5)
    assert ranking_loss(torch.tensor(rewards), torch.ones(4)).item() == 0


def test_accuracy_skips_judged_ties_and_halves_predicted_ones():
    assert pairwise_accuracy([[1, 2, 0], [5, 5], [0, 1]], [[1, 1, 0], [1, 0], [1, 0]]) == 100 * 2.5 / 4


def test_a_repeated_text_gets_its_mean_and_all_ties_are_left_out():
    rankings = [ranking("a", [("x", 1), ("y", 1), ("x", 2)]), ranking("b", [("x", 1), ("y", 1)])]
    assert scored_texts(rankings, "de") == [ScoredTexts("a", None, {"x": 1.5, "y": 1})]


def test_no_source_or_document_is_on_both_sides():
    rankings = [ScoredTexts(f"source {n}", f"document {n // 3}", {}) for n in range(90)]
    rankings += [ScoredTexts(f"Source  {n}", None, {}) for n in range(0, 90, 2)]
    train, dev = split_by_source(rankings, 0.2, seed=1)
    assert 27 <= len(dev) < 30 and len(train) > 70
    for key in (lambda each: each.source.split()[1], lambda each: each.document):
        assert set(map(key, train)) & set(map(key, dev)) <= {None}


def test_it_learns_the_preference_and_stores_the_scale(trained):
    folder, stage = trained
    reward = build_reward(UNGUARDED, LANGUAGES, folder)

    def scores(rankings):
        return reward.score([TextGroup(r.item.source, [], r.item.texts, [True] * 3) for r in rankings])

    unseen = list(made_up(40, seed=1))
    assert pairwise_accuracy(scores(unseen), [each.scores for each in unseen]) > 90
    assert json.loads((folder / "reward_model/result.json").read_text())["dev"]["accuracy"] > 90
    standardised = torch.tensor(scores(unseen)).logit()
    assert abs(standardised.mean()) < 0.3 and 0.8 < standardised.std() < 1.2
    assert (len(stage.train), len(stage.dev)) == (60, 40)


def test_the_saved_model_scores_the_same_in_plain_transformers(trained):
    folder = trained[0] / "reward_model/model"
    source, texts = "Good morning", ["ist nicht auf", "der " * 100, "sich werden auch und mit von ein", "ist nicht auf"]
    reward = build_reward(UNGUARDED, LANGUAGES, folder)
    [scores] = reward.score([TextGroup(source, [], texts, [True] * 4)])
    tokenizer, encoder = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    head, scale = (
        load_file(folder / "head.safetensors")["weight"][0],
        json.loads((folder / "reward_model.json").read_text()),
    )
    for text, score in zip(texts, scores, strict=True):
        inputs = tokenizer(source, text, truncation=True, max_length=64, return_tensors="pt")
        raw = encoder(**inputs).last_hidden_state[0, inputs.char_to_token(0, sequence_index=1) :].mean(0) @ head
        assert score == pytest.approx(((raw - scale["mean"]) / scale["deviation"]).sigmoid().item(), abs=1e-5)
    assert reward.counts == {"truncated": 1}


def test_a_model_that_was_trained_in_bf16_scores_in_it_and_hardly_differs(tmp_path, tiny_encoder, monkeypatch):
    stage, _ = staged(tmp_path, made_up(60, seed=0), encoder=str(tiny_encoder), learning_rate=1e-3, epochs=6)
    run_stage(stage, precision="bf16")
    groups = [TextGroup(each.item.source, [], each.item.texts, [True] * 3) for each in made_up(20, seed=1)]
    scores = []
    for hardware in (torch.float32, torch.bfloat16):
        monkeypatch.setattr(learned, "compute_dtype", lambda name, _, best=hardware: {"auto": best}[name])
        scores.append(np.array(build_reward(UNGUARDED, LANGUAGES, tmp_path / "model").score(groups)))
    assert 0 < np.abs(scores[0] - scores[1]).max() < 0.1 * scores[0].std()


def test_zero_3_and_small_micro_batches_train_the_same_model(tmp_path, tiny_encoder):
    groups = [TextGroup(each.item.source, [], each.item.texts, [True] * 3) for each in made_up(4, seed=1)]
    scores = []
    for name, options in {
        "plain": {},
        "lean": {"zero": 3, "gradient_checkpointing": True, "micro_batch_tokens": 99},
    }.items():
        stage, _ = staged(tmp_path / name, made_up(40, seed=0), encoder=str(tiny_encoder), steps=3, validate_every=3)
        run_stage(stage, **options)
        scores.append(build_reward(UNGUARDED, LANGUAGES, tmp_path / name).score(groups))
    assert np.std(scores[0]) > 0.05
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_only_the_upper_layers_change(trained, tiny_encoder):
    before, after = (load_file(f / "model.safetensors") for f in (tiny_encoder, trained[0] / "reward_model/model"))
    changed = {name for name in after if not torch.equal(before[name], after[name])}
    assert changed and all(name.startswith("encoder.layer.1.") for name in changed)


def test_another_language_or_a_newer_format_is_refused(trained, tmp_path):
    with pytest.raises(UserError, match="was trained for en-de, not en-fr"):
        build_reward(UNGUARDED, language_pair("en", "fr"), trained[0])
    info = Path(shutil.copy(trained[0] / "reward_model/model/reward_model.json", tmp_path))
    info.write_text(json.dumps(json.loads(info.read_text()) | {"format": 2}))
    with pytest.raises(UserError, match="upgrade rlmt"):
        build_reward(UNGUARDED, LANGUAGES, tmp_path)


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_rankings_are_refused(tmp_path, tiny_encoder, count):
    with pytest.raises(UserError, match="at least two sources"):
        staged(tmp_path, made_up(count, seed=0), encoder=str(tiny_encoder))


@pytest.mark.parametrize(("code", "name", "source"), [("lo", "Lao", LAO), ("th", "Thai", THAI)], ids=["lo", "th"])
def test_an_unreadable_source_is_left_out_with_a_note(tmp_path, chinese_bert, code, name, source):
    languages, texts = language_pair(code, "zh"), ["今天天气很好。", "今天天气不好。"]
    rankings = [ranking(f"{source} {n}", [(texts[0], 1), (texts[1], 0)]) for n in range(4)]
    stage, notes = staged(tmp_path / "reward_model", rankings, languages, encoder=chinese_bert, steps=1)
    assert f"cannot read {name}, so it scores the translation alone" in notes
    run_stage(stage)
    first, second = build_reward(UNGUARDED, languages, tmp_path).score(
        [TextGroup(text, [], texts, [True] * 2) for text in (source, "你好")]
    )
    assert first == pytest.approx(second, abs=1e-3) and first[0] > first[1]


@pytest.mark.parametrize("encoder", ["chinese_bert", "tiny_encoder"])
def test_characters_that_the_encoder_lacks_are_added_and_told_apart(tmp_path, request, encoder):
    texts = [f"der und ist a{letter}b" for letter in "ꙮꚙ"]
    rankings = [ranking(f"the {n}", [(texts[0], 1), (texts[1], 0)]) for n in range(4)]
    stage, notes = staged(tmp_path / "reward_model", rankings, encoder=str(request.getfixturevalue(encoder)), steps=1)
    assert "added to the encoder's vocabulary: ꙮ ꚙ" in notes
    run_stage(stage)
    [scores] = build_reward(UNGUARDED, LANGUAGES, tmp_path).score([TextGroup("the", [], texts, [True] * 2)])
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "reward_model/model")
    assert scores[0] > scores[1] and tokenizer.decode(tokenizer.encode(texts[0]), skip_special_tokens=True) == texts[0]


def test_an_unsuitable_encoder_is_refused(chinese_bert, tiny_encoder, tiny_model):
    for settings, message in [
        ({"encoder": chinese_bert}, "cannot read Lao, the target language: its vocabulary lacks ກ"),
        ({"encoder": str(tiny_model)}, "not BERT-like"),
        ({"encoder": str(tiny_encoder), "layers": 3}, "has only 2 layers"),
        ({"encoder": str(tiny_encoder), "layers": 1, "frozen_layers": 2}, "has only 1 layers"),
    ]:
        with pytest.raises(UserError, match=message):
            check(
                RewardModelTraining(**settings), language_pair("zh", "lo"), Corpus.from_texts("dev", ["你好"], [[LAO]])
            )
    assert PairTokenizer(tiny_encoder).can_read([LAO, THAI])


@pytest.mark.parametrize("family", ["bert", "distilbert", "electra", "deberta-v2", "modernbert"])
def test_in_other_families_padding_and_training_mode_change_nothing(tmp_path, chinese_bert, family):
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    special = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0)
    AutoModel.from_config(AutoConfig.for_model(family, vocab_size=21128, **shape, **special)).save_pretrained(tmp_path)
    model = RewardModel.untrained(tmp_path, layers=2, frozen_layers=1, dtype=torch.float32)
    torch.nn.init.normal_(model.head.weight)
    pairs = PairTokenizer(Path(chinese_bert)).encode(["你好"] * 3, ["今天天气很好。", "好", ""])
    together = model.train()(pairs)
    together.sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters() if parameter.requires_grad)
    model.save(tmp_path / "saved", dict(model.named_parameters()))
    loaded = RewardModel.load(tmp_path / "saved")
    np.testing.assert_allclose(together.tolist(), [loaded([pair]).item() for pair in pairs], atol=1e-4)
