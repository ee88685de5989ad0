"""Settings of the `reward_model` stage."""

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from rlmt.config.training import Training


class RewardModelTraining(Training):
    encoder: str = "FacebookAI/xlm-roberta-base"
    """A BERT-like model, by hub name or folder. It must read the target language, and should read the source."""
    layers: PositiveInt | None = None
    """Keep only this many of the encoder's lowest layers."""
    frozen_layers: NonNegativeInt = 0
    """The lowest layers that are not trained. The word embeddings never are."""
    rankings: PositiveInt = 16
    """Rankings per update."""
    dev_share: float = Field(default=0.1, gt=0, le=0.5)
    """The share of the rankings that selects the model. No source or document is on both sides."""
    epochs: PositiveFloat = 3
    """Passes over the rankings."""
    learning_rate: PositiveFloat = 2e-5
    """AdamW's peak rate for the encoder. The new head learns 100 times as fast."""

    @property
    def peak_rate(self) -> float:
        return self.learning_rate
