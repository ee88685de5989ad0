import math
import pickle
import subprocess
import sys
from uuid import uuid4

import pytest
import sacrebleu
from pydantic import ValidationError

from rlmt.common.errors import UserError
from rlmt.common.languages import language_pair
from rlmt.config.rewards import REWARDS, RewardEntry, RewardSpec
from rlmt.rewards.base import TextGroup
from rlmt.rewards.build import build_reward, check_reward, needs_references, uses_gpu

LANGUAGES = language_pair("en", "de")
SOURCE, REFERENCE = "The old bridge is closed today.", "Die alte Brücke ist heute gesperrt."
FAIR, UNRELATED = "Die alte Brücke bleibt heute zu.", "Morgen fährt kein einziger Zug"


def group(*candidates):
    return TextGroup(SOURCE, [REFERENCE], candidates, [True] * len(candidates))


@pytest.fixture
def own_reward(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])

    def write(body, parameters="sources, translations", module=None):
        module = module or f"mine_{uuid4().hex}"
        (tmp_path / f"{module}.py").write_text(f"def reward({parameters}):\n    return {body}\n")
        return RewardSpec.model_validate(f"{module}:reward").anchored(tmp_path)

    return write


def test_a_mix_is_the_weighted_mean():
    reward = build_reward(RewardSpec.model_validate({"bleu": 1, "chrf": 3}), LANGUAGES)
    bleu, chrf = sacrebleu.sentence_bleu(FAIR, [REFERENCE]).score, sacrebleu.sentence_chrf(FAIR, [REFERENCE]).score
    assert reward.score([group(), group(FAIR)]) == [[], [pytest.approx((bleu + 3 * chrf) / 400)]]


def test_broken_outputs_score_below_the_worst_fair_one():
    reward = build_reward(RewardSpec(mix={"bleu": 1}), LANGUAGES)
    cut_off = TextGroup(SOURCE, [REFERENCE], [REFERENCE], [False])
    [worst], broken, [unfinished] = reward.score([group(UNRELATED), group("", SOURCE, REFERENCE * 4), cut_off])
    assert worst == 0 > max(*broken, unfinished)
    assert reward.counts == {"empty": 1, "copied": 1, "looping": 1, "unfinished": 1}


def test_guards_hold_on_any_scale(own_reward):
    reward = build_reward(own_reward("[-100 * len(text) for text in translations]"), LANGUAGES)
    [fair], [empty] = reward.score([group(FAIR), group("")])
    assert fair == -100 * len(FAIR) > empty


@pytest.mark.parametrize(("guards", "penalised"), [(False, [False, False]), (["empty"], [True, False])])
def test_guards_can_be_chosen(guards, penalised):
    [scores] = build_reward(RewardSpec.model_validate({"chrf": 1, "guards": guards}), LANGUAGES).score(
        [group("", SOURCE)]
    )
    assert [score < 0 for score in scores] == penalised


def test_a_function_gets_references_only_if_it_asks(own_reward):
    asking = own_reward("[t in r for t, r in zip(translations, references)]", "sources, translations, references")
    assert build_reward(asking, LANGUAGES).score([group(FAIR, REFERENCE)]) == [[0, 1]]
    assert needs_references(asking, LANGUAGES)
    assert not needs_references(own_reward("[1]"), LANGUAGES)


@pytest.mark.parametrize(
    "body",
    [
        "[1]",
        "[1, float('nan')]",
        "[1, 10**400]",
        "None",
        "0.5",
        "[[1], [2]]",
        "'12'",
        "{1, 2}",
        "{0: 0.3, 1: 0.4}",
        "__import__('numpy').ones((2, 500))",
    ],
)
def test_a_bad_result_names_the_function(own_reward, body):
    with pytest.raises(UserError, match=r":reward' must return one finite number .* 2 .*mine_\w+\.py, line 1\)$"):
        build_reward(own_reward(body), LANGUAGES).score([group(FAIR, REFERENCE)])


@pytest.mark.parametrize("body", ["(1, 0.5)", "iter([1, 0.5])", "__import__('numpy').array([1, 0.5])"])
def test_any_run_of_numbers_is_a_result(own_reward, body):
    assert build_reward(own_reward(body), LANGUAGES).score([group(FAIR, REFERENCE)]) == [[1, 0.5]]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero"),
        ("(1 / 0 for _ in sources)", "ZeroDivisionError"),
        ("__import__('json').loads('')", "JSONDecodeError: Expecting value"),
        ("__import__('sys').exit(3)", "SystemExit: 3"),
        ("(_ for _ in ()).throw(type('Unpicklable', (Exception,), {})('long\\n' * 999))", "Unpicklable: long long"),
    ],
)
def test_an_error_in_a_function_is_one_line_that_can_be_pickled(own_reward, body, cause):
    with pytest.raises(UserError, match=rf":reward' raised {cause}.*mine_\w+\.py, line 2\)$") as caught:
        build_reward(own_reward(body), LANGUAGES).score([group(FAIR)])
    message = str(pickle.loads(pickle.dumps(caught.value)))
    assert message == str(caught.value) and "\n" not in message and len(message) < 600


@pytest.mark.parametrize(("body", "message"), [("1\nraise SystemExit", "SystemExit.*line 3"), ("(", "Syntax.*line 2")])
def test_an_error_on_import_gives_its_line(own_reward, body, message):
    with pytest.raises(UserError, match=f"cannot be loaded: {message}"):
        needs_references(own_reward(body), LANGUAGES)


BREVITY = """
from rlmt.rewards.base import RewardFactory


class Brevity:
    def score(self, groups):
        return [[1 / len(text) for text in group.candidates] for group in groups]


def brevity_factory(argument, languages):
    return RewardFactory(needs_references=False, build=lambda counts: Brevity())
"""


def test_a_new_reward_is_one_file_and_one_registration(tmp_path, monkeypatch):
    (tmp_path / "brevity.py").write_text(BREVITY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(REWARDS, "brevity", RewardEntry("brevity:brevity_factory"))
    spec = RewardSpec.model_validate("brevity").anchored(tmp_path)
    check_reward(spec, LANGUAGES, has_references=False, has_reward_model=False)
    assert build_reward(spec, LANGUAGES).score([group(FAIR)]) == [[1 / len(FAIR)]]


def test_the_check_finds_mistakes_before_a_run(own_reward):
    for spec, message in [
        (RewardSpec(), "needs reference translations"),
        (RewardSpec.model_validate("reward_model"), "run the reward_model stage first"),
        (RewardSpec.model_validate("reward_model:nowhere"), "nowhere holds no trained reward model"),
        (RewardSpec.model_validate("no_such_module:reward"), "No module named 'no_such_module'"),
        (own_reward("1", "text"), r"must take \(sources, translations\)"),
        (own_reward("1", module="json"), "cannot be loaded|already called 'json'"),
    ]:
        with pytest.raises(UserError, match=message):
            check_reward(spec, LANGUAGES, has_references=False, has_reward_model=False)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("blue", "did you mean 'bleu'"),
        ("chrF", "did you mean 'chrf'"),
        ("bleu:0.5", "a weight is written"),
        ({"bleu": 1, "gaurds": False}, "did you mean 'guards'"),
        ({"bleu": 0}, "greater than 0"),
        ({"mix": {}}, "at least 1"),
    ],
)
def test_a_bad_spec_is_explained(value, message):
    with pytest.raises(ValidationError, match=message):
        RewardSpec.model_validate(value)


def test_a_spec_survives_being_saved():
    spec = RewardSpec.model_validate({"comet:Unbabel/wmt22-cometkiwi-da": 2, "chrf": 1, "guards": False})
    assert RewardSpec.model_validate(spec.model_dump(mode="json")) == spec


def test_overlap_rewards_do_not_import_torch():
    program = "import sys, rlmt.rewards.build, rlmt.rewards.overlap; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("language", "decoded", "reference"),
    [("zh", "你好，世界！", "你好,世界!"), ("th", "น\u0e49\u0e4d\u0e32ชา", "น\u0e49\u0e33ชา")],
)
def test_spellings_that_a_tokenizer_merges_count_as_equal(language, decoded, reference):
    reward = build_reward(RewardSpec.model_validate("chrf"), language_pair("en", language))
    assert reward.score([TextGroup("Hello", [reference], [decoded], [True])]) == [[1]]


def test_none_leaves_a_translation_unscored_unless_a_guard_knows_better(own_reward):
    own = own_reward(f"[None if text in ('', {FAIR!r}) else 1 for text in translations]")
    reward = build_reward(RewardSpec(mix=own.mix | {"chrf": 1}), LANGUAGES)
    [[unscored, scored, empty]] = reward.score([group(FAIR, REFERENCE, "")])
    assert math.isnan(unscored) and scored == 1 and empty < 0
    assert reward.counts["unscored"] == 2


def test_only_a_reward_that_cannot_score_most_translations_stops(own_reward):
    reward = build_reward(own_reward(f"[None if text == {FAIR!r} else 1 for text in translations]"), LANGUAGES)
    reward.score([group(FAIR)] * 8)
    reward.score([group(FAIR, REFERENCE, REFERENCE)] * 20)
    with pytest.raises(UserError, match="could not score 60 of the last 90 translations"):
        reward.score([group(FAIR, FAIR, REFERENCE)] * 30)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import re\nfrom collections import Counter\nimport numpy as np", False),
        ("def reward(sources, translations):\n    import torch", True),
        ("from sentence_transformers import SentenceTransformer", True),
        ("from my_helpers import model", True),
    ],
)
def test_a_function_gets_a_gpu_unless_its_imports_show_that_it_needs_none(tmp_path, source, expected):
    (tmp_path / "mine.py").write_text(source)
    assert uses_gpu(RewardSpec(mix={"mine:reward": 1, "chrf": 1}).anchored(tmp_path)) == expected


def test_which_other_rewards_get_a_gpu():
    local, remote = ({"llm": 1, "judge": {"model": "m", "endpoint": url}} for url in (None, "http://127.0.0.1:1/v1"))
    written = ["comet", "reward_model", "installed.module:reward", local, remote, "bleu"]
    assert [uses_gpu(RewardSpec.model_validate(each)) for each in written] == [True] * 4 + [False] * 2
