"""Which uploaded files may join a manifest. Pure rules."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from index_server.catalog.distributions import Distribution, identity
from index_server.catalog.manifest import HostedFile, Manifest
from index_server.catalog.results import results_of
from index_server.errors import BadRequest, Conflict
from index_server.options import Options
from index_server.storage.repository import Blob
from tierwheel.objections import Entrant, held_back
from tierwheel.tiers import X86_64
from tierwheel.wheels.marker import Verdict
from tierwheel.wheels.metadata import CoreMetadata
from tierwheel.wheels.name import FileName
from tierwheel.wheels.specifiers import parse_requires_python
from tierwheel.wheels.tags import architectures_of, overlap


def new_among(
    manifest: Manifest, uploads: Sequence[Distribution], options: Options
) -> list[Distribution]:
    """The uploads that the manifest lacks. Raises if any of them may not join it."""
    versions = {upload.version for upload in uploads}
    published = [file for file in manifest.files if Version(file.version) in versions]
    fresh = _unbound(published, uploads)
    _check_answers(manifest, fresh)
    for position, upload in enumerate(fresh):
        _check_audited(upload, options)
        for other in (file for file in published if not file.deleted):
            _check_interchangeable(upload, other, other)
        for earlier in fresh[:position]:
            _check_interchangeable(upload, earlier, earlier.metadata)
    return fresh


def _check_audited(upload: Distribution, options: Options) -> None:
    """It goes by the marker's record. Only x86-64 has code that an audit can judge."""
    audit = upload.marker and upload.marker.audit
    if audit and audit.verdict is Verdict.VIOLATES:
        raise BadRequest(
            f"{upload.filename} has no passing audit: its own marker says that its code needs "
            f"more than {upload.tier}. Give it its tier with `tierwheel adopt`"
        )
    is_x86_64 = X86_64 in architectures_of(FileName.parse(upload.filename).tags)
    needs_audit = not options.allow_unaudited if upload.marker else options.require_audit
    if is_x86_64 and needs_audit and not (audit and audit.passed):
        flag = "with --allow-unaudited" if upload.marker else "without --require-audit"
        raise BadRequest(
            f"{upload.filename} has no passing audit, so it could crash a host. Audit it with "
            f"`tierwheel adopt`, and --waive what cannot be judged, or run the index {flag}"
        )


def _check_answers(manifest: Manifest, uploads: Sequence[Distribution]) -> None:
    """`publish` leaves such a wheel out, but twine knows nothing of results."""
    stored = results_of(manifest, *{upload.version for upload in uploads})
    if measurements := [each.results for each in stored]:
        entrants = [
            Entrant(
                FileName.parse(u.filename), u.sha256, u.marker.combined_from if u.marker else {}
            )
            for u in uploads
        ]
        held = held_back(entrants, measurements, include_slower=True)
        for upload in uploads:
            if found := held.get(upload.sha256):
                raise Conflict(f"{upload.filename} is refused: {found.reason}. {found.way_out}")


def check_not_served(cached: Mapping[str, Blob], uploads: Iterable[Distribution]) -> None:
    """Lock files name upstream's bytes, at a URL that a hosted file of that name would end."""
    for upload in uploads:
        if (blob := cached.get(upload.filename)) and blob.sha256 != upload.sha256:
            raise Conflict(
                f"this index has served {upload.filename} from upstream, with other bytes. "
                "Give your wheel a name of its own with `tierwheel adopt`, or leave the file out"
            )


def _unbound(published: list[HostedFile], uploads: Sequence[Distribution]) -> list[Distribution]:
    bound = {identity(file.filename): file for file in published}
    fresh: dict[Hashable, Distribution] = {}
    for upload in uploads:
        key = identity(upload.filename)
        if (file := bound.get(key)) is None:
            if fresh.setdefault(key, upload).sha256 != upload.sha256:
                raise BadRequest(f"{upload.filename} was sent twice, with other bytes. Send one")
        elif file.deleted or file.content.sha256 != upload.sha256:
            state = "was deleted" if file.deleted else "already exists with other bytes"
            way_out = (
                ", or a rebuild (`--rebuild N` of build, adopt and combine)" if file.marker else ""
            )
            raise Conflict(
                f"{file.filename} {state}, and a name is never used again. "
                f"Publish a new version{way_out}"
            )
    return list(fresh.values())


def _check_interchangeable(
    ours: Distribution, theirs: HostedFile | Distribution, needs: HostedFile | CoreMetadata
) -> None:
    """Clients swap one tier for another with no new resolution."""
    if (
        (ours.marker or theirs.marker)
        and (differences := _differences(ours.metadata, needs))
        and ours.version == (name := FileName.parse(theirs.filename)).version
        and overlap(FileName.parse(ours.filename).tags, name.tags)
    ):
        raise BadRequest(
            f"{ours.filename} and {name} differ in their dependencies "
            f"({', '.join(differences[:5])}), and the tiers of a release must agree. "
            "Build them from one source, or align them with `tierwheel adopt --requires-from`"
        )


def _differences(ours: CoreMetadata, theirs: HostedFile | CoreMetadata) -> list[str]:
    found = [f"the extra {extra}" for extra in sorted({*ours.extras} ^ {*theirs.extras})]
    if ours.requires_python != theirs.requires_python and (
        parse_requires_python(ours.requires_python) != parse_requires_python(theirs.requires_python)
    ):
        found.append("Requires-Python")
    if ours.requires_dist != theirs.requires_dist:
        unshared = {*map(Requirement, ours.requires_dist)} ^ {
            *map(Requirement, theirs.requires_dist)
        }
        found += sorted(map(str, unshared))
    return found
