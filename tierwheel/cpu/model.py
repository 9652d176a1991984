"""A CPU, as far as tiers are concerned."""

from collections.abc import Iterable
from typing import NamedTuple

from tierwheel.tiers import Tier, best_tier

# How Linux, macOS and py-cpuinfo spell the features that the tier table spells otherwise.
_SPELLINGS = {"pni": "sse3", "lahf_lm": "lahf", "abm": "lzcnt", "avx1_0": "avx"}


class Cpu(NamedTuple):
    architecture: str
    features: frozenset[str]
    # Who said so, for `doctor` and `detect --json`.
    source: str

    @property
    def tier(self) -> Tier:
        return best_tier(self.architecture, self.features)

    def lacks(self, tier: Tier) -> list[str]:
        return [feature for feature in tier.features if feature not in self.features]


def feature_names(flags: Iterable[str]) -> frozenset[str]:
    names = (flag.lower().replace(".", "_") for flag in flags)
    return frozenset(_SPELLINGS.get(name, name) for name in names)
