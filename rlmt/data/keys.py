"""What counts as the same text: equal but for case, spaces and Unicode form."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlmt.data.corpus import Corpus


def _keys(texts: pa.Array) -> np.ndarray:
    """64-bit hashes, which compare only within one process."""
    folded = (unicodedata.normalize("NFKC", text).lower().encode() for text in texts.to_numpy(zero_copy_only=False))
    return np.array([hash(text.translate(None, b" \t\r\n")) for text in folded], dtype=np.int64)


class Keys:
    def __init__(self, corpus: Corpus) -> None:
        self.sources = corpus.measure(lambda batch: _keys(batch["source"]))
        self.references = corpus.measure(lambda batch: _keys(batch["references"].flatten()))
        self.owners = np.repeat(np.arange(len(corpus), dtype=np.int32), corpus.reference_counts)
        """Per reference: the pair that it belongs to."""

    def found_in(self, other: "Keys") -> np.ndarray:
        """Per pair: whether `other` has its source or one of its references."""
        found = _among(self.sources, other.sources)
        found[self.owners[_among(self.references, other.references)]] = True
        return found


def _among(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    # A hash table: numpy's `isin` sorts, which is not linear.
    return pc.is_in(pa.array(keys), pa.array(others)).to_numpy(zero_copy_only=False)
