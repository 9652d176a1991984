"""Makes small installable distributions, with none of the product's code."""

import base64
import hashlib
import io
import json
import re
import sys
import tarfile
import zipfile
from pathlib import Path

PYTHON = f"cp{sys.version_info.major}{sys.version_info.minor}"
TAG = f"{PYTHON}-{PYTHON}-manylinux_2_17_x86_64"
BUILD_TAGS = {"baseline": "1baseline", "sse4": "2sse4", "avx2": "3avx2", "avx512": "4avx512"}


def make_wheel(
    folder,
    name="demo",
    version="1.0",
    tier=None,
    *,
    tag=TAG,
    build=None,
    marker=None,
    requires=(),
    metadata="",
    files=None,
):
    """A wheel whose module has TIER, which is "stock" with no tier.

    `marker` adds to the marker's fields, `metadata` to METADATA's lines, `files` to the members.
    A tier's audit is recorded as clean, unless `marker` has another, or None.
    """
    module = re.sub(r"[-.]", "_", name).lower()
    dist_info = f"{module}-{version}.dist-info"
    build = BUILD_TAGS.get(tier, "") if build is None else build
    members = {
        f"{module}/__init__.py": f"TIER = {tier or 'stock'!r}\n",
        f"{dist_info}/METADATA": _metadata(name, version, requires) + metadata,
        f"{dist_info}/WHEEL": "Wheel-Version: 1.0\nGenerator: tests\n"
        + f"Root-Is-Purelib: {str(tag.endswith('-any')).lower()}\nTag: {tag}\n"
        + (f"Build: {build}\n" if build else ""),
    }
    if tier:
        fields = {"format": 1, "tier": tier, "audit": {"verdict": "clean"}} | (marker or {})
        members[f"{dist_info}/tierwheel.json"] = json.dumps(fields)
    members = {
        member: content.encode() if isinstance(content, str) else content
        for member, content in (members | (files or {})).items()
    }
    record = "".join(map(_record_line, members, members.values())) + f"{dist_info}/RECORD,,\n"
    path = Path(folder) / ("-".join(filter(None, [module, version, build, tag])) + ".whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in (members | {f"{dist_info}/RECORD": record}).items():
            archive.writestr(zipfile.ZipInfo(member), content, zipfile.ZIP_DEFLATED)
    return path


def make_release(folder, name="demo", version="1.0", tiers=("baseline", "avx2", "avx512"), **rest):
    return [make_wheel(folder, name, version, tier, **rest) for tier in tiers]


def make_sdist(folder, name="demo", version="1.0", *, files=None):
    stem = f"{name.replace('-', '_')}-{version}"
    path = Path(folder) / f"{stem}.tar.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for member, text in ({"PKG-INFO": _metadata(name, version, ())} | (files or {})).items():
            info = tarfile.TarInfo(f"{stem}/{member}")
            info.size = len(text.encode())
            archive.addfile(info, io.BytesIO(text.encode()))
    return path


def sha256_of(path):
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _metadata(name, version, requires):
    lines = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    return f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{lines}"


def _record_line(member, content):
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{member},sha256={digest},{len(content)}\n"
