"""Installs packages of conda-forge, or of a mirror of it, into a folder."""

import asyncio
import shutil
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import rattler
from rattler import exceptions
from rattler.networking import AuthenticationMiddleware, RetryMiddleware

from builder.inputs.stock.reach import numbers_in
from builder.toolchain.prefixes import FIXED_PREFIX, LICENCES
from tierwheel.console import progress
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.quantities import megabytes

_FIRST_ANSWER_SECONDS = 30
# rattler's limit is on a whole download, not on silence, so it must suit a slow line.
_DOWNLOAD_SECONDS = 3600
_NEAREST_SHOWN = 3
_FAILURES = (
    exceptions.FetchRepoDataError,
    exceptions.GatewayError,
    exceptions.InstallerError,
    exceptions.InvalidChannelError,
    exceptions.InvalidUrlError,
    exceptions.IoError,
    TimeoutError,
)


class Channel:
    def __init__(self, location: str, listings: Path) -> None:
        """`listings` is a folder that keeps the channel's own index between calls."""
        folder = Path(location).expanduser()
        self._location = folder.resolve().as_uri() if folder.is_dir() else location
        self._client = rattler.Client(
            [RetryMiddleware(2), AuthenticationMiddleware()], timeout=_DOWNLOAD_SECONDS
        )
        self._gateway = rattler.Gateway(listings, client=self._client)

    def install(
        self, what: str, specs: Sequence[str], architecture: str, glibc: str | None, prefix: Path
    ) -> None:
        """Packages that run on any CPU of the architecture, with that glibc or else this host's."""
        try:
            records = asyncio.run(self._solve(specs, architecture, glibc))
            size = megabytes(sum(record.size or 0 for record in records))
            progress(f"fetching {what} from {self._location} ({size})")
            asyncio.run(self._install(records, prefix))
        except _FAILURES as error:
            raise TierwheelError(
                f"cannot fetch {what} from {self._location} ({_in_one_line(error)}). "
                "Check the network, or name a mirror of conda-forge with --channel"
            ) from error

    async def _solve(
        self, specs: Sequence[str], architecture: str, glibc: str | None
    ) -> list[rattler.RepoDataRecord]:
        wanted = list(map(_parse, specs))
        async with asyncio.timeout(_FIRST_ANSWER_SECONDS):  # Any answer to a small request will do.
            await self._gateway.channel_notices([self._location])
        overrides = rattler.VirtualPackageOverrides(
            libc=rattler.Override.string(glibc) if glibc else None,
            # The channel has variants for newer CPUs and for CUDA, which this host must not choose.
            archspec=rattler.Override.string(architecture),
            cuda=rattler.Override.string(""),
        )
        try:
            records = await rattler.solve(
                [self._location],
                wanted,
                self._gateway,
                virtual_packages=rattler.VirtualPackage.detect(overrides),
            )
        except exceptions.SolverError as error:
            for spec in wanted:
                await self._check_exists(spec)
            raise TierwheelError(
                f"{self._location} has no {' and '.join(specs)} for glibc "
                f"{glibc or 'as old as this host has'} ({_in_one_line(error)}). "
                "Ask for other versions"
            ) from error
        return list(records)

    async def _check_exists(self, spec: rattler.MatchSpec) -> None:
        name = str(spec).split("[")[0].split()[0]
        places = [self._location], [rattler.Subdir.current(), rattler.Subdir("noarch")]
        found = await self._gateway.query(*places, [name], recursive=False)
        records = [record for subdir in found for record in subdir]
        if not records:
            names = [known.normalized for known in await self._gateway.names(*places)]
            nearest = get_close_matches(name, names, _NEAREST_SHOWN, cutoff=0)
        elif not any(map(spec.matches, records)):
            versions = _nearest_versions(spec.version or "", [str(r.version) for r in records])
            nearest = [f"{name} {version}" for version in versions]
        else:
            return
        raise TierwheelError(
            f"{self._location} has no {spec}. The nearest are: {', '.join(nearest) or 'none'}"
        )

    async def _install(self, records: list[rattler.RepoDataRecord], prefix: Path) -> None:
        unpacked = prefix.with_name("unpacked")
        await rattler.install(
            records,
            prefix,
            unpacked,
            execute_link_scripts=False,
            show_progress=False,
            client=self._client,
            alternative_target_prefix=FIXED_PREFIX,
        )
        for licences in unpacked.glob("*/info/licenses"):
            shutil.copytree(licences, prefix / LICENCES / licences.parent.parent.name)


def _parse(spec: str) -> rattler.MatchSpec:
    try:
        return rattler.MatchSpec(spec)
    except exceptions.InvalidMatchSpecError as error:
        raise UsageError(f"{spec!r} is not a package like libwebp>=1.5 ({error})") from error


def _nearest_versions(asked: str, versions: Sequence[str]) -> list[str]:
    """Each with as many parts as were asked for, so 3.12 is not answered with 3.11.9."""
    wanted = numbers_in(asked)[:3]
    known = {numbers_in(version)[: max(len(wanted), 2)] for version in versions}
    below = sorted(version for version in known if version <= wanted)
    above = sorted(version for version in known if version > wanted)
    return [".".join(map(str, version)) for version in (*below[-2:], *above[:2])]


def _in_one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:400] or "no answer"
