"""The output folder: a recipe, `dist/` and a report."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path

from builder.bench.measure import cpu_name
from builder.inputs.recipes.placeholders import TEST_PLACEHOLDERS
from builder.inputs.sources.tree import RECIPE_FILENAME
from builder.optimizing.findings import Outcome, Report
from builder.optimizing.packages import InstalledPackage
from builder.saved_results import SUFFIX
from tierwheel.console import printable
from tierwheel.errors import UsageError
from tierwheel.files import atomic_write
from tierwheel.results import CONFIDENCE

_SIGNATURE = "# Written by `tierwheel optimize`, which replaces it and dist/ on its next run."
_TOOLS = ("pip", "setuptools", "wheel", "tierwheel")


class Output:
    def __init__(self, folder: Path) -> None:
        self.recipe, self.dist = folder / RECIPE_FILENAME, folder / "dist"
        self.report, self.notes = folder / "report.html", folder / ".trials"

    def check(self) -> None:
        """Before any work: only what an earlier run wrote may be replaced."""
        folder = self.recipe.parent
        is_ours = self.recipe.is_file() and self.recipe.read_bytes().startswith(_SIGNATURE.encode())
        if folder.is_file() or (not is_ours and (self.recipe.exists() or self._earlier_files())):
            raise UsageError(
                f"{folder} holds other work, which would be replaced. Choose another -o"
            )

    def write(
        self,
        report: Report,
        folders: Sequence[Path],
        packages: Sequence[InstalledPackage],
        python: str,
    ) -> None:
        for stale in [*self._earlier_files(), self.recipe]:
            stale.unlink(missing_ok=True)
        if folders:
            with atomic_write(self.recipe) as draft:
                draft.write_text(
                    "\n".join(self._recipe(report, folders, packages, python)), "utf-8"
                )
        for file in (file for folder in folders for file in folder.iterdir()):
            with atomic_write(self.dist / file.name) as draft:
                shutil.copyfile(file, draft)
        with atomic_write(self.report) as draft:
            draft.write_text(printable(self._html(report, python)), "utf-8", "replace")
        shutil.rmtree(self.notes, ignore_errors=True)

    @property
    def publish_command(self) -> str:
        return shlex.join(["tierwheel", "publish", str(self.dist)])

    def _earlier_files(self) -> list[Path]:
        return [*self.dist.glob("*.whl"), *self.dist.glob(f"*{SUFFIX}")]

    def _recipe(
        self,
        report: Report,
        folders: Sequence[Path],
        packages: Sequence[InstalledPackage],
        python: str,
    ) -> Iterator[str]:
        pins = [each.pin for each in packages if not each.direct_url and each.name not in _TOOLS]
        yield from (_SIGNATURE, f"python = {_toml([python])}")
        yield f"bench = {_toml(self._from_here('unset PYTHONSAFEPATH && ' + report.command))}"
        yield from ("# What the commands need.", "test-requires = [")
        yield from (*(f"    {_toml(pin)}," for pin in pins), "]")
        for package in (each for each in packages if each.direct_url):
            yield f"# {package.name} did not come from an index. Add it, if the commands need it."
        for finding, folder in zip(report.having(Outcome.KEPT), folders, strict=True):
            assert finding.best
            tuning = finding.best.tuning
            settings = {
                "source": finding.package.pin,
                "multi": any(folder.glob("*-1multi-*.whl")),
                "glibc": tuning.glibc,
                "flags": list(tuning.flags),
                "train": tuning.is_trained and self._from_here(report.train or report.command),
            }
            yield from ("", "[[package]]")
            yield from (f"{key} = {_toml(value)}" for key, value in settings.items() if value)
        yield ""

    def _from_here(self, command: str) -> str:
        """A recipe's commands run in its own folder, and fill in some names in braces."""
        command = re.sub(rf"(?<!\$)\{{({'|'.join(TEST_PLACEHOLDERS)})\}}", r"{\g<0>}", command)
        way_back = os.path.relpath(Path.cwd(), self.recipe.parent.resolve())
        return f"cd {shlex.quote(way_back)} && {command}"

    def _html(self, report: Report, python: str) -> str:
        import jinja2

        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
        facts = {
            "cpu": cpu_name(),
            "python": python,
            "date": date.today(),
            "confidence": CONFIDENCE,
        }
        return pages.get_template("report.html").render(
            facts, report=report, kept=report.having(Outcome.KEPT), output=self
        )


def _toml(value: object) -> str:
    """JSON's texts, lists and `true` are TOML's too."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
