"""The `data` section."""

from typing import Annotated

from pydantic import BeforeValidator, Field, PositiveInt

from rlmt.common.section import Section

Corpora = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])]


class DataConfig(Section):
    train: Corpora = Field(min_length=1)
    """One corpus or a list: a file, the stem of line-aligned files, a sacreBLEU test set or `hf:NAME`."""
    dev: str | None = None
    """The corpus that selects each stage's model. Without it, a seeded one is split off train. It needs
    references only where BLEU, chrF or a reward that reads them selects."""
    test: Corpora = Field(default=[])
    """One corpus or a list, scored for the report only."""
    dev_size: PositiveInt = 500
    """Pairs in a dev set that is split off train. It never takes more than a tenth."""
    max_tokens: PositiveInt = 256
    """A training pair with more tokens on either side is skipped and counted, never cut."""
    limit: PositiveInt | None = None
    """Train on a seeded sample of this many sources."""
    keep_overlap: bool = False
    """Keep training pairs whose source or reference is also in the given dev or test, which inflates their scores."""
