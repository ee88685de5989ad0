import pytest

from rlmt.common.errors import UserError
from rlmt.common.languages import language_pair
from rlmt.data.reader import read_corpus


class Folder:
    """Writes files byte for byte, and reads them as a user names them."""

    def __init__(self, path):
        self.path = path

    def write(self, name, content):
        (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(self.path / name)

    def corpus(self, name, content=None, source="en", target="de"):
        if content is not None:
            self.write(name, content)
        return read_corpus(str(self.path / name), language_pair(source, target))

    def pairs(self, *arguments, **languages):
        corpus = self.corpus(*arguments, **languages)
        return [(source, *references) for source, references in zip(corpus.sources, corpus.references, strict=True)]

    def refusal(self, name, *arguments, **languages):
        with pytest.raises(UserError) as raised:
            self.corpus(name, *arguments, **languages)
        assert name in str(raised.value)
        return str(raised.value)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)
