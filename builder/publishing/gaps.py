"""Puts into words who would get what, and what keeps a shipment off the index. Pure rules."""

from collections.abc import Iterator, Sequence

from builder.inputs.stock.finding import rivals_of
from builder.publishing.shipment import Shipment
from tierwheel.coverage.hosts import HostKind, every_host
from tierwheel.coverage.rule import coverage, stranded
from tierwheel.ranking import ListedFile
from tierwheel.results import STOCK, SpeedVerdict
from tierwheel.tiers import BASELINE
from tierwheel.wheels.tags import Platform


def outranked(release: Sequence[ListedFile]) -> dict[tuple[ListedFile, ListedFile], str]:
    """Each wheel that some installer takes, with the better one that its host should have."""
    found = {}
    for delivery in coverage(release, every_host(release)):
        if (rival := delivery.rival) and (best := delivery.best):
            way_out = _way_out(rival, best)
            found[rival, best] = f"installers prefer {rival.name} to {best.name}. {way_out}"
    return found


def unserved(release: Sequence[ListedFile]) -> Iterator[str]:
    """Where a wheel is there for newer CPUs alone."""
    served = [d.host for d in coverage(release, every_host(release)) if d.gets and d.gets.name.tags]
    older = {(host.python, host.system) for host in served if host.tier == BASELINE}
    if alone := [host for host in served if (host.python, host.system) not in older]:
        yield (
            f"{release[0].name.project} {release[0].name.version} has a wheel for "
            f"{_named(alone[0])}, and none for older CPUs or plain /simple/. "
            "Build one with: tierwheel build --tier baseline"
        )


def refusals(shipment: Shipment, release: Sequence[ListedFile]) -> Iterator[str]:
    """`release` is one version as the index would list it. It has a tier that is new to hosts."""
    name = release[0].name
    for file in (file for file in shipment.missing if file.name.version == name.version):
        objection = shipment.left_out.get(file.sha256)
        if objection and (hosts := stranded([*release, file.listed], release)):
            yield (
                f"{file.name} is left out, since {objection.reason}, and there is no other wheel "
                f"for {_named(hosts[0])}. {objection.way_out}"
            )
    for (rival, _), sentence in outranked(release).items():
        if rival.is_stock and not shipment.policy.allow_outranked:
            yield f"{sentence}, or pass --allow-outranked"
    if shipment.policy.strict and not _has_gain(shipment, release):
        yield (
            f"no wheel of {name.project} {name.version} was measured to be faster. "
            "Run `tierwheel bench` on them, or leave out --strict"
        )


def _named(host: HostKind) -> str:
    return f"{host.tier}, {host.python}, {host.system}"


def _has_gain(shipment: Shipment, release: Sequence[ListedFile]) -> bool:
    """Over stock. Where there is no stock wheel to time, over the lowest tier."""
    hashes = {file.sha256 for file in release if file.yanked is None}
    has_stock = any(rivals_of(file.name, release) for file in release if not file.is_stock)
    comparisons = (
        build.against(STOCK if has_stock else results.reference.name)
        for results in shipment.measurements
        for build in results.tiers
        if build.sha256 in hashes
    )
    return any(each and each.verdict is SpeedVerdict.FASTER for each in comparisons)


def _way_out(rival: ListedFile, best: ListedFile) -> str:
    """Installers rank by the Python tag, then the platform tag, and only then the build tag."""
    if not rival.is_stock:
        return "Give all tiers the same tags"
    if rival.name.tags & best.name.tags and rival.name.build > best.name.build:
        return "Hide upstream's files with --no-overlay"
    theirs, ours = ({(tag.interpreter, tag.abi) for tag in f.name.tags} for f in (rival, best))
    if theirs == ours and any(Platform.parse(tag.platform).oldest for tag in best.name.tags):
        return "Give the tier stock's tags with `tierwheel adopt`"
    return f"Build the tier as {min(map(str, rival.name.tags))}"
