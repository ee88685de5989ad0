"""The sections of the stages that tune the translator."""

from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from rlmt.common.section import Section
from rlmt.config.rewards import RewardSpec
from rlmt.config.search import Search
from rlmt.config.training import Training

MetricName = Literal["bleu", "chrf", "plain_bleu", "plain_chrf"]
OVERLAP_METRICS: tuple[MetricName, ...] = get_args(MetricName)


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
    metric: str = "bleu"
    """The dev score that selects the stage's model: `bleu` or `chrf`; `plain_bleu` or `plain_chrf`, which take all
    quotation marks for one; `agreement` with the feedback; `reward`, the stage's own; or any reward's name, such as
    `comet`. A stage whose reward is more than BLEU and chrF selects by `reward` unless this is set."""
    max_drift: float = Field(default=25, ge=0, le=100)
    """Selection by a reward or by agreement refuses a model whose translations have moved this many chrF points from
    the base model's, where no feedback or reference asks for it."""
    base_share: float = Field(default=0.5, ge=0, lt=1)
    """Where feedback selects, the selected weights are blended with this share of the base model's, if they then
    follow it as well. That undoes most of the harm to other text."""
    add_feedback: bool = True
    """Add the sources of the run's rankings and corrections to `data.train`, with what people wrote as references."""
    dev_share: float = Field(default=0.1, ge=0, le=0.5)
    """The share of the run's rankings that is held out. After a `reward_model` stage, the same as its."""
    freeze_embeddings: bool = False
    """Keep the token embeddings and the output head as they are."""
    freeze_layers: NonNegativeInt = 0
    """Keep this many bottom layers of the encoder, and of the decoder, as they are."""
    lora: Lora | None = None
    """Train adapters only (`lora: {}` for the defaults). They are merged into the saved model."""
    average_last: PositiveInt = 1
    """The mean of the weights at this many last validations also competes on dev."""

    with_reward_model: ClassVar[dict[str, Any]] = {}
    """Defaults that replace the others where the reward is the run's own reward model."""

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, name: str) -> str:
        if name == "reward" and "reward" not in cls.model_fields:
            raise ValueError("this stage has no reward of its own: name one, such as comet")
        if name not in (*OVERLAP_METRICS, "agreement", "reward"):
            try:
                RewardSpec.model_validate(name)
            except ValidationError as error:
                reason = error.errors()[0]["ctx"]["error"]
                raise ValueError(f"expected {', '.join(OVERLAP_METRICS)}, agreement or a reward; {reason}") from None
        return name

    @property
    def peak_rate(self) -> float:
        return self.learning_rate or self.relative_rate

    @property
    def metric_reward(self) -> RewardSpec | None:
        """The reward that `metric` names, if it is not the stage's own."""
        is_built_in = self.metric in (*OVERLAP_METRICS, "agreement", "reward")
        return None if is_built_in else RewardSpec.model_validate(self.metric)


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
    """What ranks the candidates. After a `reward_model` stage, that model unless this is set."""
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
    """What scores the samples. After a `reward_model` stage, that model unless this is set."""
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
    replay: NonNegativeFloat = 1
    """With feedback on a topic: sentences of `data.train` off that topic, for each source of a rollout, that are
    trained to keep the base model's translation. With 0, the reward applies to all sources."""
    importance_cap: float = Field(default=2, ge=1)
    """Truncates the weight that corrects for rollout and trainer probabilities differing."""

    with_reward_model: ClassVar[dict[str, Any]] = {
        "epochs": None,
        "batch_sources": 16,
        "samples": 6,
        "relative_rate": 3e-3,
        "kl_weight": 0.03,
    }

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
    epochs: PositiveFloat | None = None
    relative_rate: PositiveFloat = 3e-3
    metric: str = "agreement"
    objective: Literal["cpo", "dpo"] = "cpo"
    """`cpo` also trains on the best translation, and needs no reference model."""
    beta: PositiveFloat = 0.1
    """Scales the log-probabilities that are compared."""
    rankings: PositiveInt = 16
    """Rankings per step."""
    correction_repeats: PositiveInt = 4
    """How often a correction comes in each epoch, as it is to be learned by heart."""
    replay: NonNegativeFloat = 1
    """Sentences of `data.train` that the feedback does not concern, for each ranking of a step, that are trained to
    keep the base model's translation."""
    dropout: float = Field(default=0, ge=0, lt=1)
    """Wherever the architecture has dropout."""
