"""Finds extension modules that a wheel's Python code imports only after asking for a tier.

    if supports(X86_64_V3):
        from . import _fast_v3

The sources are parsed, never run.
"""

import ast
import re
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePosixPath
from zipfile import ZipFile

from builder.audit.findings import LADDER
from tierwheel.tiers import BASELINE, Tier, highest, lowest

MAX_SOURCE_BYTES = 4 * 1024**2
MAX_TOTAL_SOURCE_BYTES = 128 * 1024**2

_NAMES_OF = {
    tier: (re.compile(tier.name), re.compile(tier.march.replace("-", ".?")))
    for tier in LADDER
    if tier != BASELINE
}


class PythonImports:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive

    def tier_checked_for(self, extension: str) -> Tier:
        """The tier that every import of an extension is conditional on. Baseline if none is."""
        path = PurePosixPath(extension)
        module = path.name.partition(".")[0]
        # SWIG and its like wrap `_name` in `name.py`, and that is what the package imports.
        wrapper = str(path.with_name(module.lstrip("_") + ".py"))
        names = {module, module.lstrip("_")} if wrapper in self._sources else {module}
        if not any(name in source for source in self._naming_a_tier for name in names):
            return BASELINE
        importers = [
            source
            for file, source in self._sources.items()
            if file != wrapper and any(name in source for name in names)
        ] or [self._sources.get(wrapper, "")]
        checks: list[Tier] = []
        try:
            with warnings.catch_warnings(action="ignore"):
                # Parsing is slow, and one unchecked import settles it.
                for source in sorted(importers, key=len):
                    checks += _checks(ast.parse(source), names, BASELINE)
                    if BASELINE in checks:
                        break
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return BASELINE
        return lowest(checks)

    @cached_property
    def _naming_a_tier(self) -> list[str]:
        return [source for source in self._sources.values() if _tiers_named_in(source)]

    @cached_property
    def _sources(self) -> dict[str, str]:
        members = [m for m in self._archive.infolist() if m.filename.endswith(".py")]
        sizes = [member.file_size for member in members]
        if sum(sizes) > MAX_TOTAL_SOURCE_BYTES or max(sizes, default=0) > MAX_SOURCE_BYTES:
            return {}
        return {m.filename: self._archive.read(m).decode("utf-8-sig", "replace") for m in members}


def _checks(node: ast.AST, modules: set[str], checked: Tier) -> Iterator[Tier]:
    """For each import of one of `modules`, the tier that the `if` statements around it name."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        named = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
        if any(name.rpartition(".")[2] in modules for name in named):
            yield checked
    elif isinstance(node, ast.If):
        inside = highest([checked, _tier_required_by(node.test)])
        for child in node.body:
            yield from _checks(child, modules, inside)
        for child in node.orelse:
            yield from _checks(child, modules, checked)
    elif not isinstance(node, ast.expr):
        for statement in ast.iter_child_nodes(node):
            yield from _checks(statement, modules, checked)


def _tier_required_by(test: ast.expr) -> Tier:
    match test:
        case ast.BoolOp(op=operator, values=parts):
            combined = highest if isinstance(operator, ast.And) else lowest
            return combined(map(_tier_required_by, parts))
        case ast.UnaryOp(op=ast.Not()) | ast.Compare(ops=[ast.NotIn() | ast.NotEq()]):
            return BASELINE
        case _:
            return lowest(_tiers_named_in(ast.unparse(test)))


def _tiers_named_in(text: str) -> list[Tier]:
    text = text.lower()
    return [tier for tier, names in _NAMES_OF.items() if any(name.search(text) for name in names)]
