"""The rebuilt modules go through repair as a small wheel, and then into a copy of stock's."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

from builder.building.backends import build_variables
from builder.building.modules.replay import Replay
from builder.building.modules.survey import plan_for
from builder.building.planning.inputs import Inputs
from builder.building.portability.contents import elf_files, replace_members
from builder.building.portability.licences import ADDED_RECORDS
from builder.building.portability.platform_tags import common_platforms, oldest_host
from builder.elf import set_search_path
from builder.environment import Environment
from builder.inputs.stock.fit import check_fits
from builder.inputs.stock.modules import StockModules
from builder.toolchain.interception import Interception
from builder.toolchain.processes import Runner
from tierwheel.wheels.archive import open_archive
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.reader import read_unchecked
from tierwheel.wheels.writer import RecordingWriter


def rebuild_modules(
    inputs: Inputs, interception: Interception, runner: Runner, activity: str
) -> tuple[Path, Mapping[str, str]]:
    """The small wheel, and the variables that it was built with."""
    assert inputs.stock
    assert inputs.survey
    surveyed = replace(inputs, layout=replace(inputs.layout, workspace=inputs.survey))
    plan = plan_for(surveyed, interception, runner)
    environment = Environment(surveyed.layout.environment, runner)
    env = build_variables(surveyed, environment, interception.flags)
    env |= interception.install(env)
    replay = Replay(
        inputs.layout.workspace / "replay",
        wrappers={compiler.program: env[name] for name, compiler in inputs.compilers.items()},
        # Debug information takes a third of the time, and would name the cache.
        flags=["-g0", f"{interception.flags.prefix_map_option}={inputs.survey}=/build"],
        providers=inputs.providers,
        env=env,
        runner=runner,
        activity=activity,
    )
    return _small_wheel(inputs.stock, replay.run(plan), inputs), env


def _small_wheel(stock: StockModules, modules: Mapping[str, Path], inputs: Inputs) -> Path:
    original = read_unchecked(stock.wheel)
    name = stock.name.with_platforms((f"linux_{inputs.job.target.architecture}",))
    tags = "".join(f"Tag: {tag}\n" for tag in sorted(map(str, name.tags)))
    with ZipFile(path := inputs.layout.workspace / name.filename, "w") as archive:
        writer = RecordingWriter(archive)
        for member, file in modules.items():
            writer.write(member, file.read_bytes())
        writer.write(f"{original.dist_info}/METADATA", original.metadata.content)
        headers = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\n{tags}"
        writer.write(f"{original.dist_info}/WHEEL", headers.encode())
        writer.finish(f"{original.dist_info}/RECORD")
    return path


def laid_over(stock: StockModules, small: Path) -> Path:
    """A copy of the stock wheel, with the small one's modules and what those need."""
    name = stock.name
    if oldest_host(name.platforms).oldest:  # A bare `linux` tag promises nothing of stock's files.
        name = name.with_platforms(common_platforms([name, WheelName.parse(small.name)]))
    (folder := small.parent / "whole").mkdir()
    whole = Path(shutil.copyfile(stock.wheel, folder / name.filename))
    with elf_files(small) as binaries:
        carried = [elf for member, elf in binaries.items() if member not in stock.chosen]
        for member in stock.chosen:
            ours, theirs = binaries[member], stock.binaries[member]
            check_fits(stock, member, ours, carried)
            own = (folder for folder in ours.search_path if carried and folder.endswith(".libs"))
            search_path = tuple(dict.fromkeys((*theirs.search_path, *own)))
            set_search_path(
                ours.path, member, replace(ours, is_inherited=theirs.is_inherited), search_path
            )
        replace_members(whole, {member: binaries[member].path for member in stock.chosen})
    with open_archive(small) as source, ZipFile(whole, "a") as target:
        for added in source.infolist():
            is_needed = added.filename in binaries or ADDED_RECORDS.match(added.filename)
            if is_needed and added.filename not in target.NameToInfo:
                target.writestr(added, source.read(added))
    return whole
