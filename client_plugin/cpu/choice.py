"""The tier that a command works for: the user's choice, or else this CPU's."""

import argparse
import os
from typing import NamedTuple

from tierwheel.console import warn
from tierwheel.cpu.model import Cpu
from tierwheel.cpu.probes import NO_ANSWER, detect_cpu
from tierwheel.errors import UnknownTier
from tierwheel.settings import config_path, setting
from tierwheel.tiers import Tier, parse_tier


class TierChoice(NamedTuple):
    tier: Tier
    cpu: Cpu
    # The flag, variable or file that overrides detection.
    set_by: str | None = None

    @property
    def source(self) -> str:
        return self.set_by or self.cpu.source

    def shortfall(self, needed: Tier) -> str:
        """Why a wheel of a higher tier does not fit. It follows a "but"."""
        if not needed.is_known:
            return "no CPU is known to run that: it is not a tier of this Tierwheel"
        if self.tier != self.cpu.tier:
            return f"{self.set_by} asks for {self.tier}"
        lacking = self.cpu.lacks(needed)
        listed = ", ".join(lacking[:3]) + (", ..." if lacking[3:] else "")
        return f"this CPU is {self.tier}" + (f" (no {listed})" if lacking else "")


def add_tier_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tier", help="work for a machine of this tier (default: TIERWHEEL_TIER, or this CPU's)"
    )


def choose_tier(flag: str | None) -> TierChoice:
    cpu = detect_cpu()
    typed = setting("tier", flag)
    if typed is None:
        return TierChoice(cpu.tier, cpu)
    overrides = {"--tier": flag or "", "TIERWHEEL_TIER": os.environ.get("TIERWHEEL_TIER", "")}
    set_by = next((name for name, value in overrides.items() if value.strip()), str(config_path()))
    try:
        choice = TierChoice(parse_tier(typed), cpu, set_by)
    except UnknownTier as error:
        raise UnknownTier(f"{set_by}: {error}") from None
    if cpu.tier.runs(choice.tier):
        return choice
    above = f"{set_by} asks for {choice.tier}, above this CPU ({cpu.tier})"
    # The file may have been written on another machine, with which this one shares a disk.
    if set_by not in overrides and cpu.source != NO_ANSWER:
        warn(f"{above}, so that is passed over. To work for another machine, pass --tier")
        return TierChoice(cpu.tier, cpu)
    warn(f"{above}, which cannot run it")
    return choice
