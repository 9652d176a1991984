"""The short half of a job: tag, audit, mark and test the wheel, then hand it over."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from builder.building.beside_stock import Stock
from builder.building.cache import Cache, Entry
from builder.building.compiling import is_plain
from builder.building.planning.inputs import Inputs, digest_of
from builder.building.portability.platform_tags import check_can_carry
from builder.building.provenance import prebuilt_parts, require_code_within_tier
from builder.building.smoke_test import Tested, smoke_test, smoke_test_key
from builder.repack import repack
from builder.toolchain.processes import Runner
from tierwheel.errors import TierwheelError
from tierwheel.files import atomic_write, sha256_of
from tierwheel.wheels.marker import AuditRecord, Marker, Waiver
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.reader import read_wheel


@dataclass(frozen=True)
class Finished:
    path: Path
    # None for a plain wheel, and for a job with no test command.
    audit: AuditRecord | None
    tested: Tested | None
    # The archives and objects in it that the job did not compile.
    prebuilt: Sequence[str] = ()
    stock: Stock = field(default_factory=Stock)
    # As in the marker.
    trained_on: str | None = None


def finish(
    inputs: Inputs,
    compiled: Entry,
    name: WheelName,
    stock: Stock,
    output: Path,
    cache: Cache,
    runner: Runner,
) -> Finished:
    """Only a wheel that has passed everything appears in `output`, as `name` unless it is plain."""
    if (stated := inputs.job.package.version) and Version(stated) != name.version:
        raise TierwheelError(
            f"the recipe says version {stated}, but {name.version} was built. Fix it"
        )
    wheel = compiled.wheel
    if not is_plain(compiled):
        wheel = _tiered(inputs, compiled, name, stock, cache, runner)
    tested = tested_once(inputs, wheel, cache, runner) if inputs.job.settings.test else None
    with atomic_write(output / wheel.name) as draft:
        shutil.copyfile(wheel, draft)
    marker = read_wheel(wheel).marker
    prebuilt = prebuilt_parts(compiled.facts.get("binaries", {}))
    audit, trained_on = (marker.audit, marker.trained_on) if marker else (None, None)
    return Finished(output / wheel.name, audit, tested, prebuilt, stock, trained_on)


def _tiered(
    inputs: Inputs, compiled: Entry, name: WheelName, stock: Stock, cache: Cache, runner: Runner
) -> Path:
    job, source = inputs.job, inputs.source
    recorded = [name.filename, job.settings.waivers, repr(stock.record)]
    key = digest_of(compiled.key, sha256_of(compiled.wheel), recorded)
    if entry := cache.get(key):
        return entry.wheel
    runner.announce("auditing")
    if job.settings.platform_tag:
        check_can_carry(compiled.wheel, job.settings.platform_tag)
    waivers = [Waiver(*waiver) for waiver in sorted(job.settings.waivers.items())]
    marker = Marker(
        tier=job.tier,
        source=source.description,
        source_sha256=source.sha256,
        compiler=compiled.facts["compiler"],
        flags=tuple(compiled.facts["flags"]),
        math=job.settings.math.value,
        trained_on=compiled.facts.get("trained_on"),
        toolchain=tuple(compiled.facts.get("toolchain", ())),
        stock=stock.record,
        audit=require_code_within_tier(
            compiled.wheel, job.tier, waivers, compiled.facts["binaries"]
        ),
    )
    with tempfile.TemporaryDirectory(dir=cache.root) as scratch:
        tiered = repack(read_wheel(compiled.wheel), Path(scratch), name, marker)
        return cache.put(key, tiered, {}).wheel


def tested_once(inputs: Inputs, wheel: Path, cache: Cache, runner: Runner) -> Tested:
    key = smoke_test_key(inputs, wheel)
    if remembered := cache.recall(key):
        return Tested(remembered)
    tested = smoke_test(inputs, wheel, runner)
    cache.remember(key, tested)
    return tested
