"""A team with a project, a public index, and Tierwheel's index in front of that."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

from tests.support.programs import program, run
from tests.support.wheels import make_wheel, sha256_of

PACKAGE = Path(__file__).with_name("package")
PYTHON = "{}.{}".format(*sys.version_info)
# Each workload counts as a long job that gets one build, and so is timed in three rounds.
HASTE = {
    "builder/optimizing/timing.py": "MIN_SECONDS = LONG_SECONDS = 0",
    "builder/optimizing/long_jobs.py": "_RACED_IN_A_SEARCH = 10**6",
    "builder/toolchain/servers.py": "_REST_SECONDS = 0.1",
}
HASTY = f"""#!{sys.executable}
import importlib, sys
for path, line in {HASTE}.items() if {{"optimize", "release"}} & {{*sys.argv}} else ():
    exec(line, vars(importlib.import_module(path.removesuffix(".py").replace("/", "."))))
if __name__ == "__main__":
    import tierwheel.__main__
"""


def write_package(folder, name, version="1.0", **defines):
    """`defines` replace the values of those in module.c."""
    shutil.copytree(PACKAGE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__*"))
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        f'[project]\nname = "{name}"\nversion = "{version}"\n'
    )
    code = (folder / "module.c").read_text()
    for key, value in defines.items():
        code = re.sub(rf"(?m)^#define {key} .*", f"#define {key} {value}", code)
    (folder / "module.c").write_text(code)
    return folder


class Team:
    def __init__(self, folder, upstream, index):
        self.folder, self.root, self.upstream, self.index = folder, folder / "app", upstream, index
        self.root.mkdir()
        self.url, self.typed = f"{index.url}simple/", []
        (programs := folder / "bin").mkdir()
        (programs / "tierwheel").write_text(HASTY)
        (programs / "tierwheel").chmod(0o755)
        (programs / f"python{PYTHON}").symlink_to(Path(sys.executable).resolve())
        (programs / "uv").symlink_to(program("uv"))
        (folder / "netrc").write_text(f"machine 127.0.0.1 login me password {index.token}\n")
        self.env = {
            **index.env,
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "PIP_INDEX_URL": upstream.url,
            "PIP_NO_INDEX": "0",
            "UV_PYTHON": PYTHON,
            "UV_CACHE_DIR": folder / "uv-cache",
            "TIERWHEEL_CHANNEL": "file:///no-such-channel",
        }

    def public(self, name, version, pythons=(sys.executable,), sdist=True, **defines):
        """With a wheel for each Python, and one for Arm that is never run."""
        source = write_package(self.folder / f"{name}-{version}", name, version, **defines)
        (files := self.upstream.root / name).mkdir(exist_ok=True)
        for python in pythons:
            code = f"import backend; print(backend.build_wheel({str(files)!r}))"
            built = run(python, "-c", code, cwd=source, env={"PLATFORM": "manylinux_2_28_x86_64"})
            tag = "-".join(built.stdout.split("-")[2:4])
            make_wheel(files, name, version, tag=f"{tag}-manylinux_2_17_aarch64")
        if sdist:
            code = f"import backend; backend.build_sdist({str(files)!r})"
            run(sys.executable, "-c", code, cwd=source)
        self.list_upstream(name)

    def list_upstream(self, name):
        files = (file for file in (self.upstream.root / name).iterdir() if file.suffix != ".html")
        links = (f'<a href="{f.name}#sha256={sha256_of(f)}">{f.name}</a>' for f in files)
        (self.upstream.root / name / "index.html").write_text("".join(links))

    def types(self, command, exit_code=0, cwd=None, **variables):
        """In a shell. Tierwheel has the token in its variable, and other programs in netrc."""
        is_ours = command.startswith("tierwheel")
        self.typed += [command] if is_ours else []
        env = self.env | ({} if is_ours else {"NETRC": self.folder / "netrc"}) | variables
        result = run("sh", "-c", command, cwd=cwd or self.root, env=env, check=False)
        assert result.returncode == exit_code, result.stdout + result.stderr
        assert "Traceback" not in result.stderr or not is_ours, result.stderr
        assert self.index.token not in result.stdout + result.stderr
        return result

    def release(self, options="", exit_code=0, **variables):
        """Each package's outcome, and all that it reports."""
        result = self.types(f"tierwheel release --json {options}", exit_code, **variables)
        report = json.loads(result.stdout)
        return {row["package"]: row["outcome"] for row in report["packages"]}, report

    def hosted(self, name):
        answer = self.index.http.get(f"api/v1/projects/{name}")
        return [file["filename"] for file in answer.json()["files"]] if answer.is_success else []


def printed_commands(result):
    """They stand alone on their lines, indented."""
    return re.findall(r"(?m)^  (\S.*)", result.stdout)
