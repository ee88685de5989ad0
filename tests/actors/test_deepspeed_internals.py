"""Fails when DeepSpeed changes what `actors.deepspeed_internals` reaches into."""

import pytest
import torch

from actors.deepspeed_internals import has_sharded_state, is_sharded, own_shard
from tests.toy import run_stage, toy_stage


@pytest.mark.parametrize("zero", [0, 2, 3])
def test_parameters_show_how_they_are_sharded(toy_model, tmp_path, zero):
    import deepspeed

    trainer = run_stage(toy_stage("sft", toy_model, tmp_path / "sft", steps=1), zero=zero)
    parameter, whole = trainer.module.head.weight, trainer.weights()["model.lm_head.weight"]
    assert (has_sharded_state(parameter), is_sharded(parameter)) == (zero > 0, zero == 3)
    assert zero < 3 or torch.equal(own_shard(parameter, whole), deepspeed.utils.safe_get_local_fp32_param(parameter))
    assert "deepspeed_shm_comm" in {builder.NAME for builder in deepspeed.ops.op_builder.all_ops.ALL_OPS.values()}
