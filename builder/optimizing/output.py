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
from builder.inputs.recipes.loader import find_recipe
from builder.inputs.recipes.locking import OUTPUT_FOLDER
from builder.inputs.recipes.model import Project
from builder.inputs.sources.tree import RECIPE_FILENAME
from builder.inputs.stock.modules import pattern_for
from builder.optimizing import recipe
from builder.optimizing.findings import Fate, Findings, Prospect
from builder.optimizing.packages import InstalledPackage
from builder.optimizing.pins import is_pinned, pin_of
from builder.saved_results import SUFFIX, gather
from tierwheel.console import printable, progress
from tierwheel.errors import UsageError
from tierwheel.files import atomic_write, rewrite
from tierwheel.python.interpreter import Interpreter
from tierwheel.results import CONFIDENCE

_PINS = "tierwheel-pins.txt"
_REPORT_SIGNATURE = '<p class="soft">tierwheel optimize · <code>'


class Output:
    def __init__(self, folder: Path, project: Project | None = None) -> None:
        self.folder, self.recipe, self.dist = folder, folder / RECIPE_FILENAME, folder / "dist"
        self.report, self.notes = folder / "report.html", folder / ".trials"
        self.project = project
        # The project's own recipe. Another -o is an experiment, and one with no lock is not ours.
        theirs = find_recipe(Path())
        is_ours = not theirs or (
            project and project.rebuilt and b"package]]" in theirs.read_bytes()
        )
        is_usual = folder.resolve() == Path(OUTPUT_FOLDER).resolve()
        self.root_recipe = (theirs or Path(RECIPE_FILENAME)) if is_ours and is_usual else None
        self.pins = Path(_PINS) if self.root_recipe else folder / _PINS
        named = [] if self.root_recipe else [str(self.recipe)]
        self.release_command = shlex.join(["tierwheel", "release", *named])

    def open(self) -> None:
        """Before any work: refuses a folder of other work, and reads what an earlier run kept."""
        others = [folder for folder in (self.folder, self.dist) if folder.is_file()]
        signed = dict.fromkeys([self.recipe, self.pins], recipe.SIGNATURE)
        for path, signature in (signed | {self.report: _REPORT_SIGNATURE}).items():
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

    def write(self, findings: Findings, packages: Sequence[InstalledPackage]) -> None:
        if findings.is_dry_run:
            return
        self.open()  # The run may have taken long.
        kept, python = findings.having(Fate.KEPT), findings.timer.python.version
        changed = [p for p in findings.prospects if p.is_earlier_wrong or (p in kept and p.files)]
        if changed or kept:
            lock = self._lock_of([each.package for each in kept], packages)
            start = recipe.new(python, is_a_copy=bool(self.root_recipe))
            if changed:
                self._replace(changed, recipe.updated(self.recipe, start, findings, changed, lock))
            if own := self.root_recipe:
                start, news = recipe.new(python, is_a_copy=False), [*changed, *kept]
                if text := recipe.updated(own, start, findings, news, lock):
                    rewrite(own, text.encode())
        dealt_with = {prospect.package.name for prospect in (*changed, *kept)}
        findings.untouched = [
            f"{name} (with {' '.join(tuning.liberties)})" if tuning.liberties else name
            for name, tuning in self.winners.items()
            if name not in dealt_with
        ]
        with atomic_write(self.report) as draft:
            draft.write_text(printable(self._html(findings)), "utf-8", "replace")
        # A run that left something open is meant to be taken up again.
        for note in () if findings.undecided else self.notes.glob("[0-9a-f]" * 32):
            note.unlink()
        with suppress(OSError):
            self.notes.rmdir()

    def _lock_of(
        self, kept: Sequence[InstalledPackage], packages: Sequence[InstalledPackage]
    ) -> Path:
        """The project's, if it pins what was kept. Otherwise one is written."""
        project = self.project
        if (
            project
            and project.lock.path.name != _PINS
            and (project.rebuilt or all(is_pinned(package, project) for package in kept))
        ):
            return project.lock.path
        pins = (pin_of(each) for each in packages if each.name not in ("pip", "tierwheel"))
        lines = [f"{recipe.SIGNATURE}, for want of a lock.", *pins, ""]
        rewrite(self.pins, "\n".join(lines).encode())
        return self.pins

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

    def _html(self, findings: Findings) -> str:
        import jinja2

        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
        return pages.get_template("report.html").render(
            report=findings,
            kept=findings.having(Fate.KEPT),
            output=self,
            pattern_for=pattern_for,
            compared_by=COMPARED_BY[findings.timer.answer.compared],
            cpu=cpu_name(),
            date=date.today(),
            confidence=CONFIDENCE,
        )
