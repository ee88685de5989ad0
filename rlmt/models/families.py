"""The registry of model families. It imports no torch, so that a model of another kind is refused at once."""

import pkgutil
from typing import TYPE_CHECKING, Any, NamedTuple

from rlmt.models.types import Specials

if TYPE_CHECKING:
    from rlmt.models.family import Family


class FamilyEntry(NamedTuple):
    family: str
    """Names a subclass of `Family`."""
    language_tags: bool = False
    """Whether the tokenizer has tokens that tell the model its languages."""


ENCODER_DECODERS = {
    "t5": FamilyEntry("rlmt.models.t5:T5"),
    "mt5": FamilyEntry("rlmt.models.t5:T5"),
    "marian": FamilyEntry("rlmt.models.bart:Bart", language_tags=True),
    "m2m_100": FamilyEntry("rlmt.models.bart:Bart", language_tags=True),
    "mbart": FamilyEntry("rlmt.models.bart:Bart", language_tags=True),
}
"""The keys are transformers' `model_type`. Decoder-only models need no entry."""
_DECODER_ONLY = FamilyEntry("rlmt.models.causal:Causal")


def family_of(model: Any, specials: Specials) -> "Family":
    """Wraps a transformers model in its family's forward pass."""
    return pkgutil.resolve_name(ENCODER_DECODERS.get(model.config.model_type, _DECODER_ONLY).family)(model, specials)
