"""Which family runs which model."""

from typing import Any

from rlmt.models.bart import Bart
from rlmt.models.causal import Causal
from rlmt.models.family import Family
from rlmt.models.t5 import T5
from rlmt.models.types import Specials

_FAMILIES: dict[str, type[Family]] = {"t5": T5, "mt5": T5, "marian": Bart, "m2m_100": Bart, "mbart": Bart}


def family_of(model: Any, specials: Specials) -> Family:
    return _FAMILIES.get(model.config.model_type, Causal)(model, specials)
