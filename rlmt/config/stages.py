"""The sections of the stages that tune the translator."""

from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from rlmt.common.section import Section
from rlmt.config.rewards import RewardSpec
from rlmt.config.search import Search
from rlmt.config.training import Training

MetricName = Literal["bleu", "chrf", "plain_bleu", "plain_chrf"]


class Lora(Section):
    rank: PositiveInt = 16
    """Of the adapter on every linear layer but the output head."""
    alpha: PositiveFloat = 32
    """Adapters are scaled by alpha / rank."""


class Tuning(Training):
    relative_rate: PositiveFloat = 1e-3
    """AdamW's peak rate for each tensor, as a share of the size (root mean square) of its weights."""
    learning_rate: PositiveFloat | None = None
    """Replaces `relative_rate`: one peak rate for all weights."""
    metric: MetricName = "bleu"
    """The dev score that selects the stage's model. The `plain_` ones take all quotation marks for one."""
    freeze_embeddings: bool = False
    """Keep the token embeddings and the output head as they are."""
    freeze_layers: NonNegativeInt = 0
    """Keep this many bottom layers of the encoder, and of the decoder, as they are."""
    lora: Lora | None = None
    """Train adapters only (`lora: {}` for the defaults). They are merged into the saved model."""
    average_last: PositiveInt = 1
    """The mean of the weights at this many last validations also competes on dev."""

    @property
    def peak_rate(self) -> float:
        return self.learning_rate or self.relative_rate


class Sft(Tuning):
    epochs: PositiveFloat = 2
    relative_rate: PositiveFloat = 2e-3
    batch_tokens: PositiveInt | None = None
    """Source and target tokens per step. Unset: a 128th of the corpus, from 1,024 to 4,096."""
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    """Probability that is spread over the other tokens."""
    dropout: float = Field(default=0.1, ge=0, lt=1)
    """Wherever the architecture has dropout."""


class Simcl(Tuning):
    batch_sources: PositiveInt = 32
    """Sources per step."""
    search: Search = Search(candidates=8)
    """How candidates are made."""
    reward: RewardSpec = RewardSpec()
    """What ranks the candidates."""
    regenerate_every: PositiveInt | None = 8
    """Steps after which the current model makes new candidates. With `null`, the base model's are kept."""
    objective: Literal["risk", "hinge"] = "risk"
    """Minimum risk training, or the paper's ranking loss."""
    margin: NonNegativeFloat = 0
    """`hinge`: by how much a candidate must lead a worse one, for each place between them (BRIO)."""
    sharpness: PositiveFloat = 5
    """`risk`: multiplies the candidates' scores before their softmax."""
    length_alpha: NonNegativeFloat = 1
    """Alpha in the paper's equation 4."""
    xent_weight: NonNegativeFloat = 0.1
    """Lambda in equation 6. With 0, sources need no reference unless the reward does."""
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    """Beta in equation 3."""
    dropout: float = Field(default=0, ge=0, lt=1)
    """Wherever the architecture has dropout."""

    @field_validator("search", mode="before")
    @classmethod
    def _over_defaults(cls, value: Any) -> Any:
        default = cls.model_fields["search"].default
        return default.model_dump(exclude_unset=True) | value if isinstance(value, dict) else value

    @field_validator("search")
    @classmethod
    def _can_be_ranked(cls, search: Search) -> Search:
        if search.candidates < 2:
            raise ValueError("a ranking needs 2 or more candidates")
        return search


class Ppo(Tuning):
    batch_sources: PositiveInt = 32
    """Sources per rollout."""
    samples: PositiveInt = 8
    """Samples per source. With several, each reward is taken relative to its source's mean."""
    temperature: PositiveFloat = 0.8
    """Of sampling. The policy and the reference model score samples at it too."""
    reward: RewardSpec = RewardSpec()
    """What scores the samples."""
    baseline: Literal["rloo", "grpo", "critic"] = "rloo"
    """What a reward is compared with: the source's other samples, or a value head, which a single sample gets."""
    passes: PositiveInt = 1
    """Passes over each rollout."""
    minibatches: PositiveInt = 1
    """Updates per pass."""
    clip: PositiveFloat = 0.2
    """How far a token's probability ratio may move from 1."""
    value_clip: PositiveFloat = 0.2
    """How far a value may move from its value at the rollout."""
    value_weight: NonNegativeFloat = 0.1
    """Weight of the value loss."""
    value_learning_rate: PositiveFloat = 1e-3
    """Peak rate of the value head, which starts from zero."""
    discount: float = Field(default=1, gt=0, le=1)
    """GAE's gamma."""
    gae_lambda: float = Field(default=1, ge=0, le=1)
    """GAE's lambda."""
    kl_weight: NonNegativeFloat = 0.01
    """Beta: the penalty per token and nat of divergence from the base model. 0 needs no reference model."""
    kl_target: PositiveFloat | None = None
    """Nats per translation towards which `kl_weight` adapts. Unset: it stays fixed."""
    pretrain_weight: NonNegativeFloat = 1
    """Gamma: the weight of cross-entropy on the references, where there are any."""
    importance_cap: float = Field(default=2, ge=1)
    """Truncates the weight that corrects for rollout and trainer probabilities differing."""

    @model_validator(mode="before")
    @classmethod
    def _critic_for_one_sample(cls, value: Any) -> Any:
        return {"baseline": "critic"} | value if isinstance(value, dict) and value.get("samples") == 1 else value

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.baseline != "critic" and self.samples < 2:
            raise ValueError(f"baseline {self.baseline} needs 2 or more samples; one sample needs `baseline: critic`")
        if self.kl_target and not self.kl_weight:
            raise ValueError("kl_target needs a kl_weight above 0 to start from")
        return self


class Dpo(Tuning):
    relative_rate: PositiveFloat = 1e-4
    objective: Literal["cpo", "dpo"] = "cpo"
    """`cpo` also trains on the best translation, and needs no reference model."""
    beta: PositiveFloat = 0.1
    """Scales the log-probabilities that are compared."""
    rankings: PositiveInt = 32
    """Rankings per step."""
    dropout: float = Field(default=0, ge=0, lt=1)
    """Wherever the architecture has dropout."""
