"""Has the installer replace some packages with exact files, and touch nothing else."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from client_plugin.environment import backup
from client_plugin.environment.installed import Installed, read_installed
from client_plugin.environment.record import remove_files
from client_plugin.installers.arguments import LOCATION_OPTIONS, Arguments
from client_plugin.installers.child import exit_code, handling_signals
from client_plugin.installers.installation import Installation, absolute
from client_plugin.replacing.rules import Finding
from tierwheel.errors import TierwheelError
from tierwheel.ranking import ListedFile

Swap = tuple[Installed, ListedFile]


def apply(findings: Sequence[Finding], installation: Installation) -> dict[str, Installed]:
    """Each swap completes or is undone. Returns the new packages."""
    every = [(each.package, each.replacement) for each in findings if each.replacement]
    for folder in sorted({package.dist_info.parent for package, _ in every}):
        swaps = [swap for swap in every if swap[0].dist_info.parent == folder]
        words = [*installation.arguments.carried(), *_location_flags(folder, installation)]
        arguments = Arguments(words, installation.arguments.settings)
        option = next(filter(arguments.value, LOCATION_OPTIONS), None)
        option = option or ("user" if arguments.is_on("user") else None)
        with _undone_on_failure(folder, [package for package, _ in swaps]):
            if option and installation.name == "pip":
                _swap_through_staging(swaps, installation, arguments, option)
            else:
                _reinstall(swaps, installation, words)
    return _verified(every, installation)


def settle_interrupted(installed: Mapping[str, Installed]) -> list[Installed]:
    """End the swaps that a kill has left half done, and return their packages."""
    backups = {package.backup: package for package in installed.values() if package.backup}
    for path in backups:
        with backup.locked(path.parent), handling_signals(lambda *_: None):
            if path.is_dir():  # Or its swap was still running, and has now ended.
                backup.settle(path)
    return list(backups.values())


@contextmanager
def _undone_on_failure(folder: Path, packages: list[Installed]) -> Iterator[None]:
    backups: list[Path] = []
    with backup.locked(folder):
        end = backup.settle
        try:
            # Where nothing can be written, nothing can be lost: pip installs for the user instead.
            for package in packages if os.access(folder, os.W_OK) else ():
                backups.append(backup.back_up(package))
            yield
            end = backup.discard
        finally:
            with handling_signals(lambda *_: None):
                for path in backups:
                    end(path)


def _location_flags(folder: Path, installation: Installation) -> tuple[str, ...]:
    """A replacement goes where the package is."""
    if option := next(filter(installation.arguments.value, LOCATION_OPTIONS), None):
        if folder.resolve() in map(Path.resolve, installation.folders()):
            return ()
        raise TierwheelError(
            f"{installation.name}'s `{option}` setting would put a replacement elsewhere than in "
            f"{folder}. Unset it for this command"
        )
    if folder == installation.interpreter.user_site:
        return ("--user",) if installation.name == "pip" else (f"--target={folder}",)
    added = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return (f"--target={folder}",) if folder.resolve() in (Path(p).resolve() for p in added) else ()


def _reinstall(
    swaps: Sequence[Swap], installation: Installation, words: Sequence[str], **variables: str
) -> None:
    # The hash names the file. Unlike a URL, it leaves no trace in `pip freeze` or for `uv run`.
    pins = installation.scratch / "pins.txt"
    pins.write_text(
        "".join(
            f"{offer.name.project}==={offer.name.version} --hash=sha256:{offer.sha256}\n"
            for _, offer in swaps
        )
    )
    with installation.reinstall(pins, words, variables) as child:
        if code := exit_code(child):
            names = ", ".join(str(package) for package, _ in swaps)
            raise TierwheelError(
                f"{installation.name} could not replace {names} (exit code {code}). "
                "No package is left half replaced. "
                "Its own message is above; try again when that is put right"
            )


def _swap_through_staging(
    swaps: Sequence[Swap], installation: Installation, arguments: Arguments, option: str
) -> None:
    """pip's own way would delete all of a shared `bin` or namespace folder under --target,
    uninstall the interpreter's copy under --prefix or --root, and in a virtual environment leave
    the old files under --user.
    """
    is_user = option == "user"
    destination = (
        installation.interpreter.user_base if is_user else absolute(arguments.value(option) or "")
    )
    destination.mkdir(parents=True, exist_ok=True)
    # On the same file system, so that nothing but renames follows the removal.
    with tempfile.TemporaryDirectory(dir=destination, prefix=".tierwheel-") as staging:
        words = [*arguments.carried(), "--ignore-installed", "--no-warn-script-location"]
        if is_user:
            _reinstall(swaps, installation, words, PYTHONUSERBASE=staging)
        else:
            # Of two such flags, the last one counts.
            _reinstall(swaps, installation, [*words, f"--{option}={staging}"])
        for package, _ in swaps:
            remove_files(package.dist_info, within=destination)
        for staged in [path for path in Path(staging).rglob("*") if not path.is_dir()]:
            final = destination / staged.relative_to(staging)
            final.parent.mkdir(parents=True, exist_ok=True)
            staged.replace(final)


def _verified(swaps: Sequence[Swap], installation: Installation) -> dict[str, Installed]:
    now = read_installed(installation.folders()) if swaps else {}
    for package, offer in swaps:
        found = now.get(package.project)
        if found is None or found.label != offer.label or found.damage:
            raise TierwheelError(
                f"{installation.name} did not replace {package} with {offer.name}. "
                f"Uninstall it from {package.dist_info.parent}, then install it again"
            )
    return {package.project: now[package.project] for package, _ in swaps}
