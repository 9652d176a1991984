"""Multi wheels for tests that need no machine code."""

import json
import zipfile

from tests.support.wheels import make_wheel, sha256_of


def make_multi(parts, *, build="1multi", marker=None, files=None, **rest):
    """Beside the wheels that it claims to hold. Its module's TIER is "multi"."""
    name, version = parts[0].name.split("-")[:2]
    tiers = [
        json.loads(zipfile.Path(part, f"{name}-{version}.dist-info/tierwheel.json").read_text())
        for part in parts
    ]
    fields = {
        "contains": [each["tier"] for each in tiers],
        "combined_from": {part.name: sha256_of(part) for part in parts},
    }
    return make_wheel(
        parts[0].parent,
        name,
        version,
        "baseline",
        build=build,
        marker=fields | (marker or {}),
        files={f"{name}/__init__.py": "TIER = 'multi'\n"} | (files or {}),
        **rest,
    )
