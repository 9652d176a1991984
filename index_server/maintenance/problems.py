"""What work on a whole store has to say: it goes on past a problem, and lists them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from index_server.errors import Conflict, Damaged, UpstreamFailed


@dataclass
class Problems:
    problems: list[str] = field(default_factory=list)

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except (Conflict, Damaged, UpstreamFailed) as error:
            self.problems.append(str(error))
