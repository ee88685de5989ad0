"""A mistake ends the command with one message, before torch or Ray is even imported."""

import subprocess
import sys

import pytest

from rlmt.common.errors import UserError
from rlmt.run.config_file import load_config
from rlmt.run.folder import RunFolder
from rlmt.run.inputs import read_inputs
from rlmt.run.resuming import reconcile
from tests.commands import write_project
from tests.toy import Quiet

WITHOUT_RAY = "import sys; sys.modules.update(ray=None, torch=None); from rlmt.cli.main import main; main()"


@pytest.fixture
def project(toy_model, tmp_path, monkeypatch):
    monkeypatch.chdir(write_project(tmp_path, toy_model, stages=["sft", "ppo"]))
    return tmp_path


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("ppo.sampels=3", "unknown key 'ppo.sampels': did you mean 'ppo.samples'?"),
        ("data.train=gone.tsv", "gone.tsv"),
        ("data.train=uneven", "3"),
        ("model=nobody/nothing", "model 'nobody/nothing' is not a folder"),
        ("output=s3://key:secret@bucket/run", "s3://bucket/path"),
        ("data.train=file:///corpus", "s3://bucket/path"),
        ("output=.", "would write over config.yaml"),
    ],
)
def test_the_command_fails_with_one_line(project, override, message):
    (project / "uneven.en").write_text("a\nb\nc\n")
    (project / "uneven.de").write_text("a\nb\n")
    words = [sys.executable, "-c", WITHOUT_RAY, "train", "config.yaml", override]
    result = subprocess.run(words, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.splitlines()[-1].startswith("error: ") and message in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert not (project / "run").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("langauges.source=en", "did you mean 'languages'"),
        ("simcl.search.topk=3", "did you mean 'simcl.search.top_k'"),
        ("simcl.search.top_k=3", "top_k and top_p need `method: sample`"),
        ("ppo.learning_rate=-1", "ppo.learning_rate: input should be greater than 0, not -1"),
        ("ppo.clip=.nan", "ppo.clip: input should be a finite number"),
        ("stages=[sft, grpo]", "stages.1: input should be 'sft'"),
        ("stages=[sft, sft]", "each can run once"),
        ("languages.target=german", "languages.target: 'german' is not a language code"),
        ("languages=en-de", "languages: expected keys and values"),
        ("model={widht: 64}", "did you mean 'model.width'"),
        ("model=3", "model: input should be a valid string"),
        ("output.folder=x", "output holds a single value"),
        ("seed", "write key=value"),
        ("stages=[sft", "line 1"),
    ],
)
def test_a_wrong_setting_is_named(project, override, message):
    with pytest.raises(UserError) as error:
        load_config(project / "config.yaml", [override])
    assert message in str(error.value)


def test_a_key_that_is_set_twice_is_refused(project):
    (project / "twice.yaml").write_text("model: a\nseed: 1\nmodel: b\n")
    with pytest.raises(UserError, match=r"twice\.yaml, line 3: 'model' is set twice"):
        load_config(project / "twice.yaml")


def test_values_are_read_as_people_mean_them(project):
    overrides = ["languages.target=no", "ppo.learning_rate=1e-5", "resources.offload=no", "simcl.search.candidates=5"]
    config = load_config(project / "config.yaml", overrides)
    assert (config.languages.target, config.ppo.learning_rate, config.resources.offload) == ("no", 1e-5, False)
    assert config.simcl.search.candidates == 5
    assert (
        load_config(project / "config.yaml", ["preferences.search.candidates=5"]).preferences.search.length_penalty
        == 0.7
    )


def begin(project, *overrides, config="config.yaml"):
    folder, loaded = RunFolder("run"), load_config(project / config, overrides)
    with folder.locked():
        splits = read_inputs(loaded, Quiet())
        reconcile(folder, loaded, splits.fingerprints, count_steps=None)
        folder.record(loaded, splits)
    return folder


@pytest.fixture
def after_sft(project):
    folder = begin(project)
    folder.stage("sft").finish({})
    return folder


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sft.learning_rate=0.5", "sft.learning_rate was 0.001, and is now 0.5"),
        ("sft.lora={}", "sft.lora"),
        ("seed=4", "seed was 0"),
        ("stages=[ppo]", "it has run the stages"),
    ],
)
def test_a_change_to_finished_work_is_refused(project, after_sft, override, message):
    with pytest.raises(UserError, match=message):
        begin(project, override)
    assert after_sft.stage("sft").result is not None


def test_changed_data_is_refused(project, after_sft):
    with pytest.raises(UserError, match=r"data\.train now gives other pairs"):
        begin(project, "data.limit=9")


def test_what_has_not_run_may_change_and_the_last_stage_may_grow(project, after_sft):
    begin(project, "ppo.samples=9", "resources.zero=3", "stages=[sft, simcl]", "sft.validate_every=1")
    assert after_sft.stage("sft").result is not None
    begin(project, "sft.steps=50")
    assert after_sft.stage("sft").result is None


def test_a_runs_own_config_resumes_it(project, after_sft):
    begin(project, config=after_sft.config)
    assert after_sft.stage("sft").result is not None


def test_a_second_run_in_the_same_folder_is_refused(project):
    with RunFolder("run").locked(), pytest.raises(UserError, match="another run is using"):
        begin(project)


def test_a_newer_format_is_refused(project, after_sft):
    after_sft.config.write_text(after_sft.config.read_text().replace("format: 2", "format: 3"))
    with pytest.raises(UserError, match="upgrade rlmt"):
        begin(project)


@pytest.mark.parametrize("line", ["output:\xa0run", "\xa0\xa0test: a", "  -\xa0sft"])
def test_a_no_break_space_in_a_config_is_named(tmp_path, line):
    (tmp_path / "a.yaml").write_text(f"prompt: 'Texte\xa0: {{text}}'\n{line}\n")
    with pytest.raises(UserError, match="line 2: a no-break space"):
        load_config(tmp_path / "a.yaml")
