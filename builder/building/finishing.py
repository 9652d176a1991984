"""Audits a compiled wheel, and gives it its name and its marker."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from builder.building.beside_stock import Stock
from builder.building.cache import CachedWheel
from builder.building.planning.inputs import Inputs, digest_of
from builder.building.planning.jobs import Job
from builder.building.portability.platform_tags import check_can_carry, common_platforms
from builder.building.provenance import require_code_within_tier
from builder.building.smoke_test import Tested
from builder.cache import scratch_in
from builder.inputs.stock.reach import with_stock_tags
from builder.repack import repack
from builder.toolchain.processes import Runner
from tierwheel.files import sha256_of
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
    # Whether some of it was compiled to wrap on overflow, and whether by a fetched compiler.
    wraps: bool = False
    is_fetched: bool = False


def final_name(job: Job, name: WheelName, siblings: Sequence[WheelName], stock: Stock) -> WheelName:
    """All tiers get one platform tag, and stock's tags that follow from it."""
    asked = job.settings.platform_tag
    name = name.with_platforms((asked,) if asked else common_platforms(siblings))
    retagged = with_stock_tags(name, stock.names)
    # A tag that a higher tier was published without would put this wheel above it.
    higher = (each for each in siblings if not job.tier.runs(each.claim.tier or job.tier))
    return retagged if all(each.platforms == retagged.platforms for each in higher) else name


def marked(
    inputs: Inputs, compiled: CachedWheel, name: WheelName, stock: Stock, runner: Runner
) -> Path:
    """The wheel under its final name, with the audit's verdict in its marker."""
    job, source, cache, facts = inputs.job, inputs.source, inputs.cache, compiled.facts
    settings = job.package.fingerprint(job.target)
    recorded = [name.filename, job.settings.waivers, repr(stock.record), settings]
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
        compiler=facts["compiler"],
        flags=tuple(facts["flags"]),
        math=job.settings.math.value,
        assume_no_overflow=job.settings.assume_no_overflow,
        rebuilt=tuple(facts.get("rebuilt", ())),
        trained_on=facts.get("trained_on"),
        toolchain=tuple(facts["toolchain"]),
        settings=settings,
        stock=stock.record,
        audit=require_code_within_tier(compiled.wheel, job.tier, waivers, facts["binaries"]),
    )
    with scratch_in(cache.root) as scratch:
        tiered = repack(read_wheel(compiled.wheel), Path(scratch), name, marker)
        return cache.put(key, tiered, {}).wheel
