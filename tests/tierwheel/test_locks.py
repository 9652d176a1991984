"""What each kind of lock gives each host."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tierwheel.coverage.hosts import plain_host
from tierwheel.errors import TierwheelError
from tierwheel.locks.reading import parse_lock, read_lock

COMMIT = "c" * 40
LINUX = plain_host("3.11", "manylinux_2_28_x86_64").facts
ARM = plain_host("3.12", "manylinux_2_28_aarch64").facts
UV = """
requires-python = ">=3.11"
[[package]]
name = "app"
source = { virtual = "." }
dependencies = [
    { name = "numpy", version = "1.0", marker = "python_full_version < '3.12'" },
    { name = "numpy", version = "2.0", marker = "python_full_version >= '3.12'" },
    { name = "server", extra = ["fast"] },
]
dev-dependencies.dev = [{ name = "pytest" }]
[[package]]
name = "server"
version = "1.0"
optional-dependencies.fast = [{ name = "loop", marker = "platform_machine == 'x86_64'" }]
optional-dependencies.unused = [{ name = "unused" }]
[[package]]
name = "loop"
version = "1.0"
dependencies = [{ name = "server" }]
""" + "".join(
    f'[[package]]\nname = "{name}"\nversion = "{version}"\n'
    for name, version in [("numpy", "1.0"), ("numpy", "2.0"), ("pytest", "1.0"), ("unused", "1.0")]
)


def needed(lock, facts, with_optional=False):
    return sorted(map(str, lock.for_host(facts, with_optional=with_optional)))


def test_a_uv_lock_gives_each_host_what_its_project_reaches():
    lock = parse_lock(UV.encode(), "uv.lock")
    assert needed(lock, LINUX) == ["loop 1.0", "numpy 1.0", "server 1.0"]
    assert needed(lock, ARM) == ["numpy 2.0", "server 1.0"]
    assert needed(lock, ARM, with_optional=True) == ["numpy 2.0", "pytest 1.0", "server 1.0"]


def test_of_extras_that_conflict_the_first_is_used_and_a_lock_may_be_for_some_hosts_alone():
    def extra(name, version):
        marker = f"extra == 'extra-3-app-{name}'"
        need = f'{{ name = "torch", version = "{version}", marker = "{marker}" }}'
        return f"optional-dependencies.{name} = [{need}]\n"

    text = (
        'requires-python = ">=3.11"\nsupported-markers = ["platform_machine == \'x86_64\'"]\n'
        'conflicts = [[{ package = "app", extra = "cpu" }, { package = "app", extra = "gpu" }]]\n'
        f'[[package]]\nname = "app"\nsource.virtual = "."\n{extra("cpu", 1)}{extra("gpu", 2)}'
        + "".join(f'[[package]]\nname = "torch"\nversion = "{version}"\n' for version in (1, 2))
    )
    lock = parse_lock(text.encode(), "uv.lock")
    assert (needed(lock, LINUX), needed(lock, LINUX, with_optional=True)) == ([], ["torch 1"])
    assert (lock.is_for(LINUX), lock.is_for(ARM)) == (True, False)


def test_a_pylocks_extras_and_groups_are_optional():
    entry = '[[packages]]\nname = "a"\nversion = "1"\nmarker = "\'dev\' in dependency_groups"'
    lock = parse_lock(f'lock-version = "1.0"\n{entry}'.encode(), "pylock.toml")
    assert (needed(lock, LINUX), needed(lock, LINUX, with_optional=True)) == ([], ["a 1"])


UV_START = 'requires-python = ">=3"\n[[package]]\n'
PYLOCK_START = 'lock-version = "1.0"\n[[packages]]\n'
POETRY_START = 'metadata.lock-version = "2.1"\n[[package]]\n'
PDM_START = 'metadata.lock_version = "4.5.0"\n[[package]]\n'
URL = "https://example.com/own.git"


@pytest.mark.parametrize(
    ("start", "folder", "repository"),
    [
        (
            UV_START,
            'source.editable = "libs/own"',
            f'source.git = "{URL}?subdirectory=sub#{COMMIT}"',
        ),
        (
            PYLOCK_START,
            'directory.path = "libs/own"',
            f'vcs = {{ url = "{URL}", commit-id = "{COMMIT}", subdirectory = "sub" }}',
        ),
        (
            POETRY_START,
            'source = { type = "directory", url = "libs/own" }',
            f'source = {{ type = "git", url = "{URL}", resolved_reference = "{COMMIT}", '
            'subdirectory = "sub" }',
        ),
        (
            PDM_START,
            'path = "./libs/own"',
            f'git = "{URL}"\nrevision = "{COMMIT}"\nsubdirectory = "sub"',
        ),
    ],
)
def test_a_teams_own_package_is_found_in_each_format(tmp_path, start, folder, repository):
    def source_of(text):
        [package] = parse_lock(
            f'{start}name = "own"\n{text}'.encode(), str(tmp_path / "a")
        ).packages
        return package.source, package.subdirectory

    assert source_of(folder) == (str(tmp_path / "libs/own"), ".")
    assert source_of(repository) == (f"git+{URL}@{COMMIT}", "sub")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_requirements_file_is_read_as_people_save_it(tmp_path, encoding):
    (tmp_path / "limits.txt").write_text("Loose==3.0\nunused==1\n")
    lines = [
        "--index-url https://example.com/simple/  # Ours.",
        "-c limits.txt",
        "",
        "Some_Name[extra] == 1.0 ; platform_machine == 'aarch64' \\",
        "    --hash=SHA256:AB",
        "loose",
        "-e ./libs/own[fast]",
        f"other @ git+{URL}@{COMMIT}#subdirectory=sub",
    ]
    (tmp_path / "requirements.txt").write_text("\n".join(lines), encoding, newline="\r\n")
    lock = read_lock(str(tmp_path / "requirements.txt"))
    assert [
        (p.project, p.version, p.source) for p in lock.for_host(LINUX, with_optional=False)
    ] == [
        ("loose", "3.0", ""),
        ("", "", "./libs/own"),
        ("other", "", f"git+{URL}@{COMMIT}"),
    ]
    [pinned] = lock.named("some.name")
    assert pinned in lock.for_host(ARM, with_optional=False)
    assert (pinned.version, pinned.hashes) == ("1.0", {"sha256:ab"})
    assert pinned.index == "https://example.com/simple/"


KEYS = ["source", "wheels", "sdist", "marker", "dependencies", "version", "index", "vcs", "files"]
KEYS += ["dev-dependencies", "optional-dependencies", "archive"]
VALUES = [
    "1",
    '"x"',
    "[1]",
    '["x"]',
    "{}",
    "[{}]",
    "{ git = 1 }",
    "{ url = 1 }",
    '[{ name = "a" }]',
]
VALUES += ["[{ name = 1 }]", '[{ name = "a", marker = 1 }]', "{ dev = 1 }", "{ registry = 1 }"]


@given(
    st.sampled_from([UV_START, PYLOCK_START, POETRY_START, PDM_START]),
    st.dictionaries(st.sampled_from(KEYS), st.sampled_from(VALUES), max_size=3),
)
def test_a_lock_of_any_shape_is_read_or_refused(start, fields):
    fields = {"name": '"a"', "source": '{ editable = "." }'} | fields
    text = start + "".join(f"{key} = {value}\n" for key, value in fields.items())
    try:
        found = parse_lock(text.encode(), "some.lock").for_host(LINUX, with_optional=True)
    except TierwheelError as error:
        found = [error]
    assert all("some.lock" in str(each) or each.name == "a" for each in found)
