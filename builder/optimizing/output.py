"""The output folder: a recipe, `dist/` and a report. No wheel in it is ever deleted."""

import shlex
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

from builder.bench.measure import cpu_name
from builder.bench.report import COMPARED_BY
from builder.dist import LocalFile
from builder.inputs.sources.tree import RECIPE_FILENAME
from builder.inputs.stock.modules import pattern_for
from builder.optimizing import recipe
from builder.optimizing.findings import Fate, Findings, Prospect
from builder.optimizing.packages import InstalledPackage
from builder.saved_results import SUFFIX, gather
from tierwheel.console import printable, progress
from tierwheel.errors import UsageError
from tierwheel.files import atomic_write
from tierwheel.python.interpreter import Interpreter
from tierwheel.results import CONFIDENCE

_REPORT_SIGNATURE = '<p class="soft">tierwheel optimize · <code>'


class Output:
    def __init__(self, folder: Path) -> None:
        self.folder, self.recipe, self.dist = folder, folder / RECIPE_FILENAME, folder / "dist"
        self.report, self.notes = folder / "report.html", folder / ".trials"
        self.publish_command = shlex.join(["tierwheel", "publish", str(self.dist)])

    def open(self) -> None:
        """Before any work: refuses a folder of other work, and reads what an earlier run kept."""
        others = [folder for folder in (self.folder, self.dist) if folder.is_file()]
        for path, signature in (self.recipe, recipe.SIGNATURE), (self.report, _REPORT_SIGNATURE):
            if path.exists() and not (path.is_file() and signature.encode() in path.read_bytes()):
                others.append(path)
        held = [*self.dist.glob("*.whl"), *self.dist.glob(f"*{SUFFIX}")]
        self._refuse(others if self.recipe.exists() else [*others, *held])
        self.winners = recipe.winners_in(self.recipe)
        self._files, self._results = gather([self.dist]) if held else ([], [])

    def wheels_of(self, package: InstalledPackage, python: Interpreter) -> list[LocalFile]:
        """Those in `dist/` that a new winner would replace. Each must be an earlier run's."""
        timed = {build.sha256 for saved in self._results for build in saved.results.tiers}
        found = []
        for file in self._files:
            marker, name = file.wheel and file.wheel.marker, file.name
            is_release = (name.project, name.version) == (package.name, package.release)
            if marker and is_release and not name.tags.isdisjoint(python.tags):
                parts = marker.combined_from.values() or [file.sha256]
                if package.name not in self.winners or not timed.issuperset(parts):
                    self._refuse([file.path])
                found.append(file)
        return found

    def write(self, findings: Findings, packages: Sequence[InstalledPackage], python: str) -> None:
        if findings.is_dry_run:
            return
        self.open()  # The run may have taken long.
        kept = findings.having(Fate.KEPT)
        changed = [p for p in findings.prospects if p.is_earlier_wrong or (p in kept and p.files)]
        if changed:
            text = recipe.updated(self.recipe, findings, changed, packages, python)
            self._replace(changed, text)
        dealt_with = {prospect.package.name for prospect in (*changed, *kept)}
        findings.untouched = [
            f"{name} (with {' '.join(tuning.liberties)})" if tuning.liberties else name
            for name, tuning in self.winners.items()
            if name not in dealt_with
        ]
        with atomic_write(self.report) as draft:
            draft.write_text(printable(self._html(findings, python)), "utf-8", "replace")
        # A run that left something open is meant to be taken up again.
        for note in () if findings.undecided else self.notes.glob("[0-9a-f]" * 32):
            note.unlink()
        with suppress(OSError):
            self.notes.rmdir()

    def _replace(self, changed: Sequence[Prospect], recipe_text: str | None) -> None:
        """All is copied before anything moves, so a full disk leaves the folder as it was."""
        old = {file.sha256: file.path for prospect in changed for file in prospect.earlier}
        new = [path for each in changed if each.fate is Fate.KEPT for path in each.files]
        stale = (s.path for s in self._results if any(b.sha256 in old for b in s.results.tiers))
        in_the_way = filter(Path.exists, (self.dist / path.name for path in new))
        self.dist.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tierwheel-", dir=self.folder) as scratch:
            drafts = [Path(shutil.copy(path, scratch)) for path in new]
            (draft := Path(scratch, RECIPE_FILENAME)).write_text(recipe_text or "", "utf-8")
            if outdated := {*old.values(), *stale, *in_the_way}:
                aside = Path(tempfile.mkdtemp(prefix=f"replaced-{date.today()}-", dir=self.folder))
                for path in filter(Path.exists, [*outdated, self.recipe]):
                    path.replace(aside / path.name)
                progress(f"the earlier files that are replaced have moved to {aside}")
            if recipe_text:
                draft.replace(self.recipe)
            for path in drafts:
                path.replace(self.dist / path.name)

    def _refuse(self, others: Sequence[Path]) -> None:
        if others:
            raise UsageError(
                f"{self.folder} holds other work: `optimize` did not write {others[0]}. "
                "Move that, or choose another -o"
            )

    def _html(self, findings: Findings, python: str) -> str:
        import jinja2

        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
        return pages.get_template("report.html").render(
            report=findings,
            kept=findings.having(Fate.KEPT),
            output=self,
            pattern_for=pattern_for,
            compared_by=COMPARED_BY[findings.compared],
            cpu=cpu_name(),
            python=python,
            date=date.today(),
            confidence=CONFIDENCE,
        )
