"""Repeats the commands of a survey through a tier's wrappers, on every core."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from builder.building.modules.survey import Linking, Plan, Step
from builder.inputs.stock.libraries import NeverLinked, link_name
from builder.inputs.stock.modules import SHARED_LIBRARY
from builder.toolchain.processes import Runner
from tierwheel.compilers.command_lines import SOURCE
from tierwheel.compilers.wrapper import STAND_IN

# They name what a call writes, which must not go into the survey's folder.
_WITH_A_VALUE, _ALONE = ("-o", "-MF", "-MT", "-MQ"), ("-MD", "-MMD", "-MP")


@dataclass(frozen=True)
class Replay:
    folder: Path
    # The wrapper of each compiler, by the real program.
    wrappers: Mapping[str, str]
    # Go after each call's own.
    flags: Sequence[str]
    # The libraries to link, by the names that -l takes.
    providers: Mapping[str, Path]
    env: Mapping[str, str]
    runner: Runner
    activity: str

    def run(self, plan: Plan) -> dict[str, Path]:
        """Each module, by its path in the wheel."""
        self.runner.announce(self.activity)
        (self.folder / "libraries").mkdir(parents=True)
        for name, library in self.providers.items():
            (self.folder / "libraries" / f"lib{name}.so").symlink_to(library)
        largest_first = sorted(enumerate(plan.compilations), key=lambda each: -_size_of(each[1]))
        pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        try:
            list(pool.map(lambda numbered: self._compile(*numbered), largest_first))
            modules = pool.map(self._link, plan.links, plan.links.values())
            return dict(zip(plan.links, modules, strict=True))
        finally:
            pool.shutdown(cancel_futures=True)

    def _compile(self, number: int, step: Step) -> None:
        self._call(step, step.arguments, self.folder / f"{number}.o")

    def _link(self, module: str, step: Linking) -> Path:
        (output := self.folder / "modules" / module).parent.mkdir(parents=True, exist_ok=True)
        remade = dict(self._inputs(step, self.folder / "archives" / module))

        def ours(word: str) -> str:
            if word.startswith("-Wl,"):
                return ",".join(["-Wl", *map(ours, word.split(",")[1:])])
            if SHARED_LIBRARY.search(word) and Path(step.folder, word).is_file():
                return str(self.providers.get(link_name(Path(word).name), word))
            return str(remade.get(os.path.realpath(Path(step.folder, word)), word))

        archives = (path.parent for path in remade.values() if path.suffix == ".a")
        searched = [f"-L{folder}" for folder in (self.folder / "libraries", *archives)]
        self._call(step, [*searched, *map(ours, step.arguments)], output)
        if STAND_IN.encode() in output.read_bytes():
            raise NeverLinked(
                f"the build edits an object of {module} after compiling it, which cannot be "
                "repeated. Build the whole package instead"
            )
        return output

    def _inputs(self, step: Linking, folder: Path) -> Iterator[tuple[str, Path]]:
        for place, (path, members) in enumerate(step.inputs.items()):
            objects = [
                self.folder / f"{m}.o" if isinstance(m, int) else Path(m) for _, m in members
            ]
            if not path.endswith(".a"):
                yield path, objects[0]
            elif any(isinstance(member, int) for _, member in members):
                (archive := folder / str(place) / Path(path).name).parent.mkdir(parents=True)
                ar = shutil.which("ar", path=self.env["PATH"]) or "ar"
                self._run([ar, "qcsD", str(archive), *map(str, objects)], step.folder)
                yield path, archive

    def _call(self, step: Step, arguments: Sequence[str], output: Path) -> None:
        kept = [
            word
            for before, word in zip(["", *arguments], arguments, strict=False)
            if not word.startswith(_WITH_A_VALUE)
            and word not in _ALONE
            and before not in _WITH_A_VALUE
        ]
        wrapper = self.wrappers.get(step.program, Path(step.program).name)
        self._run([wrapper, *kept, *self.flags, "-o", str(output)], step.folder)

    def _run(self, command: list[str], folder: str) -> None:
        replace(self.runner).run(self.activity, command, self.env, Path(folder), is_brief=True)


def _size_of(step: Step) -> int:
    sources = (Path(step.folder, word) for word in step.arguments if SOURCE.match(word))
    return sum(source.stat().st_size for source in sources if source.is_file())
