"""Finds binaries that a wheel's Python code loads only after a check of the CPU.

    if supports(X86_64_V3):
        from . import _fast_v3

    if not have_aes_ni():
        return None
    return load_library("demo._aesni")

The sources are parsed, never run. A condition is known by the tiers and features that it names.
"""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import cache, cached_property, partial, reduce
from operator import and_, or_
from pathlib import PurePosixPath
from zipfile import ZipFile

from builder.audit.cpus import EVERY_CPU, KNOWN_FEATURES, SoldCpu, cpus_with
from builder.audit.findings import LADDER, FileAudit

MAX_SOURCE_BYTES = 4 * 1024**2
MAX_TOTAL_SOURCE_BYTES = 128 * 1024**2
MAX_WORDS_IN_A_NAME = 4

Cpus = frozenset[SoldCpu]

_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+")
_OTHER_SPELLINGS = {
    "aesni": "aes",
    "shani": "sha",
    "clmul": "pclmulqdq",
    "pclmul": "pclmulqdq",
    "fma3": "fma",
    "vbmi": "avx512vbmi",
    "vbmi2": "avx512vbmi2",
    "vnni": "avx512vnni",
    # numpy's names for a generation, by the feature that it brought.
    "avx512clx": "avx512vnni",
    "avx512icl": "avx512vbmi2",
    "avx512spr": "avx512fp16",
}
_FEATURE_SPELLED = {name.replace("_", ""): name for name in KNOWN_FEATURES} | _OTHER_SPELLINGS
_TIER_NAMES = {
    re.compile(f"{tier.name}|{tier.march.replace('-', '.?')}", re.IGNORECASE): tier
    for tier in LADDER[1:]
}
# These name a feature only in a condition that asks for one.
_ALSO_ALGORITHMS = {"aes", "sha"}
_ASKING = re.compile(r"(?<![a-z])(has(?!h)|have)|cpu|support|feature|(aes|sha).?ni", re.IGNORECASE)
_EXITS = (ast.Return, ast.Raise, ast.Continue, ast.Break)


class PythonImports:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._cpus_loading = cache(self._find_cpus_loading)
        self._cpus_served_by = cache(self._find_cpus_served_by)
        self._parse = cache(ast.parse)

    def excuse(self, file: FileAudit) -> FileAudit:
        """Drops the evidence against a binary that only the CPUs that can run it load."""
        features = {each.feature for each in file.evidence}
        is_chosen = features and self.checks_for(features, sorted(file.loaded_through))
        return replace(file, evidence=()) if is_chosen else file

    def checks_for(self, features: Set[str], binaries: Sequence[str]) -> bool:
        """Whether each of these binaries is loaded only on CPUs that have the features."""
        able, loading = cpus_with(features), map(self._cpus_loading, binaries)
        return bool(binaries) and all(cpus and cpus <= able for cpus in loading)

    def _find_cpus_loading(self, binary: str) -> Cpus:
        """Empty if no source is seen to load it."""
        path = PurePosixPath(binary)
        module = path.name.partition(".")[0]
        # SWIG and its like wrap `_name` in `name.py`, and that is what the package imports.
        wrapper = str(path.with_name(module.lstrip("_") + ".py"))
        names = {module, module.lstrip("_")} if wrapper in self._sources else {module}
        sources = [
            source
            for file, source in self._sources.items()
            if file != wrapper and any(name in source for name in names)
        ]
        # Parsing is slow, and one unchecked import settles it.
        sources.sort(key=len)
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._loading(sources, names) or self._loading(
                    [self._sources.get(wrapper, "")], {module}
                )
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return EVERY_CPU

    def _loading(self, sources: list[str], names: set[str]) -> Cpus:
        """A name in a string may be there for any reason, so it counts only with no import."""
        imported, named = frozenset[SoldCpu](), frozenset[SoldCpu]()
        for source in sources:
            handed_over = set()
            for node, cpus in _with_conditions([self._parse(source)], EVERY_CPU):
                if _imports(node, names, self._plain_modules):
                    imported |= cpus
                elif isinstance(node, ast.Call):
                    for argument in filter(partial(_is_name, names), node.args[:1]):
                        named |= cpus & self._cpus_served_by(_last_name(node.func))
                        handed_over.add(argument)
                elif _is_name(names, node) and node not in handed_over:
                    named |= cpus
                if imported == EVERY_CPU:
                    return imported
        return imported or named

    def _find_cpus_served_by(self, function: str) -> Cpus:
        """Those on which the wheel's functions of this name use their first argument."""
        uses = [
            cpus
            for source in self._sources.values()
            if f"def {function}(" in source
            for node in ast.walk(self._parse(source))
            if isinstance(node, ast.FunctionDef) and node.name == function
            for first in [a for a in node.args.args if a.arg not in ("self", "cls")][:1]
            for used, cpus in _with_conditions(node.body, EVERY_CPU)
            if isinstance(used, ast.Name) and used.id == first.arg
        ]
        return reduce(or_, uses) if uses else EVERY_CPU

    @cached_property
    def _plain_modules(self) -> set[str]:
        folders = {part for name in self._archive.namelist() for part in name.split("/")[:-1]}
        return {PurePosixPath(file).stem for file in self._sources} - folders

    @cached_property
    def _sources(self) -> dict[str, str]:
        members = [m for m in self._archive.infolist() if m.filename.endswith(".py")]
        sizes = [member.file_size for member in members]
        if sum(sizes) > MAX_TOTAL_SOURCE_BYTES or max(sizes, default=0) > MAX_SOURCE_BYTES:
            return {}
        return {m.filename: self._archive.read(m).decode("utf-8-sig", "replace") for m in members}


def _imports(node: ast.AST, modules: set[str], plain_modules: Set[str]) -> bool:
    """What is imported from a plain module, which is no package, is a variable of it."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return False
    origin = (getattr(node, "module", None) or "").rpartition(".")[2]
    named = [] if origin in plain_modules else [alias.name for alias in node.names]
    return origin in modules or any(name.rpartition(".")[2] in modules for name in named)


def _is_name(modules: set[str], node: ast.AST) -> bool:
    """Whether a node is a string that names one of them, as a module or as a file."""
    match node:
        case ast.Constant(value=str(text)) if " " not in text:
            return not modules.isdisjoint(re.split(r"[./\\]", text))
    return False


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _with_conditions(nodes: Sequence[ast.AST], cpus: Cpus) -> Iterator[tuple[ast.AST, Cpus]]:
    """Every node in these, each before its parts, with the CPUs that may get to it."""
    for node in nodes:
        yield node, cpus
        if isinstance(node, ast.If | ast.IfExp):
            passing, failing = (cpus & _cpus_where(node.test, truth) for truth in (True, False))
            for part, reaching in ((node.test, cpus), (node.body, passing), (node.orelse, failing)):
                yield from _with_conditions(part if isinstance(part, list) else [part], reaching)
            if isinstance(node, ast.If) and isinstance(node.body[-1], _EXITS):
                cpus = failing
        else:
            for _, part in ast.iter_fields(node):
                parts = part if isinstance(part, list) else [part]
                yield from _with_conditions([p for p in parts if isinstance(p, ast.AST)], cpus)


def _cpus_where(test: ast.expr, truth: bool) -> Cpus:
    """Those on which a condition can have this value. A named feature that is there can be off."""
    match test:
        case ast.BoolOp(op=operator, values=parts):
            combine = and_ if isinstance(operator, ast.And) == truth else or_
            return reduce(combine, (_cpus_where(part, truth) for part in parts))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return _cpus_where(operand, not truth)
        case ast.Compare(ops=[ast.NotIn() | ast.NotEq()]):
            truth = not truth
        case ast.Compare(ops=[ast.Lt() | ast.LtE()], left=left):
            truth = truth == (_cpus_named_in(ast.unparse(left)) != EVERY_CPU)
    return _cpus_named_in(ast.unparse(test)) if truth else EVERY_CPU


def _cpus_named_in(text: str) -> Cpus:
    """One of several tiers may be enough, as in `any(...)`. A name's features are all needed."""
    tiers = [tier for pattern, tier in _TIER_NAMES.items() if pattern.search(text)]
    unrelated = set() if _ASKING.search(text) else _ALSO_ALGORITHMS
    choices = [_features_in(name) - unrelated for name in re.findall(r"[\w.+-]+", text)]
    features = [each for each in choices if each]
    cpus = reduce(or_, map(cpus_with, features)) if features else EVERY_CPU
    return cpus & cpus_with(set(tiers[0].features)) if tiers else cpus


def _features_in(name: str) -> set[str]:
    words = [word.lower() for word in _WORD.findall(name)]
    runs = {
        "".join(words[start : start + length])
        for start in range(len(words))
        for length in range(1, MAX_WORDS_IN_A_NAME + 1)
    }
    return {_FEATURE_SPELLED[run] for run in runs & _FEATURE_SPELLED.keys()}
