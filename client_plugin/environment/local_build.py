"""The note in a .dist-info that says what an installer compiled the package for."""

import json
from pathlib import Path
from typing import NamedTuple

from tierwheel.tiers import Tier, tier_named

FILENAME = "tierwheel-build.json"


class LocalBuild(NamedTuple):
    # The tier that it was held to, or else that of the CPU which compiled it, if that is known.
    tier: Tier | None
    # Why it was not held to a tier.
    escape: str | None = None

    @classmethod
    def read(cls, dist_info: Path) -> "LocalBuild | None":
        try:
            fields = json.loads((dist_info / FILENAME).read_bytes())
            tier, escape = fields["tier"], fields["escape"]
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            return cls(None, f"its {FILENAME} cannot be read")
        return cls(tier_named(str(tier)) if tier else None, str(escape) if escape else None)

    def write(self, dist_info: Path) -> None:
        """RECORD lists the note, so that it is uninstalled with the package."""
        from tierwheel.files import atomic_write  # Not at the top: `check` starts sooner.

        recorded = (dist_info / "RECORD").read_bytes().rstrip()
        with atomic_write(dist_info / "RECORD") as draft:
            draft.write_bytes(recorded + f"\n{dist_info.name}/{FILENAME},,\n".encode())
        fields = {"tier": self.tier and self.tier.name, "escape": self.escape}
        (dist_info / FILENAME).write_text(json.dumps(fields) + "\n")
