"""`--vary NAME=1,2,4`: the combinations of variables that each build runs under."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import product

from tierwheel.errors import UsageError
from tierwheel.results import MAX_SETTINGS

MAX_VARIABLES = 8
MAX_LENGTH = 64

Setting = tuple[tuple[str, str], ...]


def parse_variations(typed: Sequence[str]) -> list[Setting]:
    """With nothing to vary, there is one setting, which is empty."""
    choices: dict[str, dict[str, None]] = {}
    for text in typed:
        name, _, listed = (part.strip() for part in text.partition("="))
        values = [value.strip() for value in listed.split(",") if value.strip()]
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or not values:
            raise UsageError(
                f"--vary {text!r} needs a variable and its values: --vary OMP_NUM_THREADS=1,2,4"
            )
        if not all(len(word) <= MAX_LENGTH and word.isprintable() for word in (name, *values)):
            raise UsageError(
                f"--vary takes names and values of up to {MAX_LENGTH} printable characters"
            )
        choices.setdefault(name, {}).update(dict.fromkeys(values))
    if len(choices) > MAX_VARIABLES or math.prod(map(len, choices.values())) > MAX_SETTINGS:
        raise UsageError(
            f"--vary takes up to {MAX_VARIABLES} variables and {MAX_SETTINGS} combinations. "
            "Leave some out"
        )
    return [tuple(zip(choices, values, strict=True)) for values in product(*choices.values())]


def describe(setting: Iterable[tuple[str, str]]) -> str:
    return " ".join(f"{name}={value}" for name, value in setting)
