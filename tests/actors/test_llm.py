"""A local LLM runs where Ray puts it, and not in the driver."""

import pytest
import transformers

from tests import tiny
from tests.commands import ray_head

pytestmark = pytest.mark.cluster
DRIVER = """
import sys
from concurrent.futures import wait
from pathlib import Path
from actors.cluster import connect

with connect():
    import ray
    from actors.llm import answer_on
    from actors.placement import Allocation
    from rlmt.common.errors import UserError
    from rlmt.common.threads import in_background
    from rlmt.config.llm import Llm

    def free_gpus():
        return ray.available_resources().get("GPU", 0)

    llm, prompts = Llm(model="llm", max_tokens=3, concurrency=1).anchored(Path.cwd()), ["a b", "c d e"]
    answers, fewest = in_background(lambda: dict(answer_on(Allocation(1, 0.05, 1), llm, prompts))), free_gpus()
    while not wait([answers], 0.1).done:
        fewest = min(fewest, free_gpus())
    assert (list(answers.result()), fewest) == (prompts, 0)
    assert ray.util.placement_group([{"GPU": 1}]).wait(100), "the GPU was not given back"
    assert "transformers" not in sys.modules
    try:
        list(answer_on(Allocation(1, 0.05, 0), Llm(model="/no/such/llm"), prompts))
    except UserError as error:
        print(error)
"""


def test_it_reserves_a_gpu_gives_it_back_and_reports_its_errors(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny.save("llama", tmp_path / "llm"))
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(tmp_path / "llm")
    (tmp_path / "drive.py").write_text(DRIVER)
    with ray_head("--num-cpus", 1, "--num-gpus", 1) as head, head.drive(tmp_path, "python", "drive.py") as driver:
        assert driver.succeeds().stdout.strip() == "model '/no/such/llm': no such folder"
