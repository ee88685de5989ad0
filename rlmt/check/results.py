"""What a check finds: where a role ran, and whether its result is near enough to the CPU's."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Process:
    """One process of a role, as it describes itself."""

    pid: int
    node: str
    device: str
    """"CPU", or the name of its GPU."""
    precision: str
    """Of its matrix products: bf16 or fp32."""
    used: tuple[str, ...] = ()
    """The GPUs that it has put tensors on."""
    reserved: tuple[str, ...] = ()
    """The GPUs that Ray gave it."""

    @property
    def is_misplaced(self) -> bool:
        # vLLM splits a model over several GPUs in processes of its own.
        return not set(self.used) <= set(self.reserved) or (len(self.reserved) == 1 and not self.used)

    def __str__(self) -> str:
        gpus = f" (GPU {', '.join(self.used)})" if self.used else ""
        return f"{self.node}: {self.device}{gpus}, {self.precision}"


@dataclass(frozen=True)
class Difference:
    what: str
    value: float
    limit: float

    def __str__(self) -> str:
        return f"{self.what} {self.value:.2g} (limit {self.limit:g})"


@dataclass
class Result:
    """One role's outcome."""

    role: str
    differences: Sequence[Difference] = ()
    processes: Sequence[Process] = ()
    error: str = ""
    seconds: float = field(default=0, compare=False)

    @property
    def passed(self) -> bool:
        within_limits = all(each.value <= each.limit for each in self.differences)
        return within_limits and not self.error and not any(process.is_misplaced for process in self.processes)

    def __str__(self) -> str:
        details = [*self.error.splitlines(), *map(str, self.differences)]
        for process in self.processes:
            given = f"GPU {', '.join(process.reserved)}" if process.reserved else "no GPU"
            details.append(f"on {process}" + f", but Ray gave it {given}" * process.is_misplaced)
        head = f"{'pass' if self.passed else 'FAIL'}  {self.role:<12}{self.seconds:4.0f} s  "
        return head + ("\n" + " " * len(head)).join(details)
