"""What every trained stage can set."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from rlmt.common.section import Section


class Training(Section):
    epochs: PositiveFloat | None = 1
    """Passes over the training data. With `null`, a stage that learns from feedback is as long as that needs."""
    steps: PositiveInt | None = None
    """Replaces `epochs`."""
    warmup_steps: NonNegativeInt | None = None
    """Steps over which the rate rises from zero. Unset: a tenth of the stage, at most 4,000."""
    schedule: Literal["linear", "constant", "inverse_sqrt"] = "linear"
    """The rate after the warm-up; `linear` falls to zero."""
    adam_beta2: float = Field(default=0.98, gt=0, lt=1)
    """AdamW's decay of squared gradients."""
    weight_decay: NonNegativeFloat = 0
    """AdamW's, on every trained parameter."""
    max_grad_norm: PositiveFloat = 1
    """Gradients are clipped to this norm."""
    validate_every: PositiveInt | None = None
    """Steps between dev scores, each followed by a checkpoint. Unset: a quarter of the stage, at most 2,000."""
    checkpoint_minutes: NonNegativeFloat = 10
    """A checkpoint is also written when this long has passed without one."""

    @property
    def peak_rate(self) -> float:
        raise NotImplementedError
