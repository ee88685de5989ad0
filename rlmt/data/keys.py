"""What counts as the same text: equal but for case, spaces and Unicode form."""

import unicodedata

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlmt.data.corpus import Corpus


def _keys(texts: pa.Array) -> np.ndarray:
    """Gives a 64-bit hash of each text. Runs store these, so a change needs a new version of that file."""
    folded = (unicodedata.normalize("NFKC", text).lower().encode() for text in texts.to_numpy(zero_copy_only=False))
    return np.array([mmh3.hash64(text.translate(None, b" \t\r\n"))[0] for text in folded], dtype=np.int64)


class Keys:
    """The hashes of a corpus's texts."""

    def __init__(self, corpus: Corpus) -> None:
        self.sources = corpus.measure(lambda batch: _keys(batch["source"]))
        self.references = corpus.measure(lambda batch: _keys(batch["references"].flatten()))
        self.owners = np.repeat(np.arange(len(corpus), dtype=np.int32), corpus.reference_counts)
        """Per reference: the pair that it belongs to."""

    def found_in(self, other: "Keys") -> np.ndarray:
        """Says for each pair whether `other` has its source or one of its references."""
        return self._found(self.sources, other.sources, other.references)

    def same_pairs(self, other: "Keys") -> np.ndarray:
        """Says for each pair whether `other` has both its source and one of its references."""
        return _among(self.sources, other.sources) & self._found(self.sources, other.sources[:0], other.references)

    def as_trained(self, pairs: np.ndarray, target_language: str) -> np.ndarray:
        """Gives the hashes by which to know later that a model has been trained on the pairs in this mask."""
        return np.concatenate([self._towards(target_language)[pairs], self.references[pairs[self.owners]]])

    def trained(self, hashes: np.ndarray, target_language: str) -> np.ndarray:
        """Says for each pair whether it is among those that gave `hashes`."""
        return self._found(self._towards(target_language), hashes, hashes)

    def _towards(self, language: str) -> np.ndarray:
        """A source that was learned in another target language is still new."""
        return self.sources ^ mmh3.hash64(language.partition("-")[0])[0]

    def _found(self, sources: np.ndarray, other_sources: np.ndarray, other_references: np.ndarray) -> np.ndarray:
        found = _among(sources, other_sources)
        found[self.owners[_among(self.references, other_references)]] = True
        return found


def _among(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    # A hash table: numpy's `isin` sorts, which is not linear.
    return pc.is_in(pa.array(keys), pa.array(others)).to_numpy(zero_copy_only=False)
