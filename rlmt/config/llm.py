"""Settings of the LLM that refines, ranks and scores."""

from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from rlmt.common.section import Section

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


def _plain_address(address: str) -> str:
    parts = urlsplit(address)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected an address such as http://127.0.0.1:8000/v1")
    if "@" in parts.netloc or parts.query:
        raise ValueError("the address is saved with the run, so it may hold no password or query: see key_variable")
    return address


class Llm(Section):
    model: str
    """The model's name at the endpoint. With no endpoint, a hub name or folder of a chat model to run here."""
    endpoint: Annotated[str, AfterValidator(_plain_address)] | None = None
    """Base address of an OpenAI-compatible API. Sources, references and translations are sent there."""
    key_variable: str = Field("RLMT_LLM_KEY", pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable that holds the endpoint's key."""
    prompts: UserPath | None = None
    """A folder whose refine_steps.txt, refine_open.txt, judge.txt or score.txt replace the built-in prompts."""
    concurrency: PositiveInt = 8
    """Requests in flight at once, or the batch size of a local model."""
    requests_per_minute: PositiveFloat | None = None
    """Spaces out requests, retries included. A 429 pauses all requests in any case."""
    timeout: PositiveFloat = 120
    """Seconds to wait for one answer."""
    retries: NonNegativeInt = 5
    """Further attempts after a timeout, a 429 or a server error."""
    max_tokens: PositiveInt | None = 1024
    """Longest answer. Null sends no limit, for reasoning models that refuse this parameter."""
    temperature: NonNegativeFloat | None = 0
    """The endpoint's sampling temperature; null sends none. A local model decodes greedily."""

    def anchored(self, folder: Path) -> Self:
        """Returns a copy with absolute paths, since workers do not start in the user's `folder`."""
        own = folder / Path(self.model).expanduser()
        paths = {name: (folder / value).absolute() for name, value in self if isinstance(value, Path)}
        is_folder = not self.endpoint and own.exists()
        return self.model_copy(update=paths | ({"model": str(own.absolute())} if is_folder else {}))


class Judge(Llm):
    cache: UserPath | None = None
    """A folder that keeps the answers. Unset: they are kept until the run has finished, or the command has ended."""
