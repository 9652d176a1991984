"""What a stock wheel says of the libraries and tools that its modules were made with."""

import json
from datetime import UTC, datetime
from importlib.metadata import distributions

import pytest

from builder.building.modules.dated import DatedEnvironment
from builder.elf import read_elf
from builder.environment import Environment
from builder.inputs.stock.fit import check_fits, tool_pins
from builder.inputs.stock.libraries import CannotFit, conda_specs, providers, without_headers
from builder.inputs.stock.modules import Listing, StockModules
from builder.toolchain.interpreters import find_interpreter
from builder.toolchain.processes import Runner
from tests.client_plugin.environments import needs_linux_x86_64
from tests.support.programs import program, run
from tests.support.upstream import StaticIndex
from tests.support.wheels import make_wheel

pytestmark = [pytest.mark.slow, needs_linux_x86_64]

JPEG = "demo.libs/libjpeg-0123abcd.so.62.4.0"
NUMPY = "module was compiled against NumPy C-API version 0x%x (NumPy {})"


@pytest.fixture
def library(tmp_path):
    def compile_it(name, *needed, text=""):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        command = [program("cc"), "-shared", "-fPIC", f"-Wl,-soname,{path.name},--no-as-needed"]
        source = f'const char stamp[] = "{text}";'
        run(*command, *(elf.path for elf in needed), "-xc", "-", "-o", path, input=source)
        return read_elf(path)

    return compile_it


@pytest.fixture
def stock_with(tmp_path):
    def make(*binaries, files=None):
        named = {str(elf.path.relative_to(tmp_path)): elf for elf in binaries}
        wheel = make_wheel(tmp_path, tag="cp311-cp311-manylinux_2_28_x86_64", files=files)
        return StockModules(wheel, Listing(wheel.name, "", None, []), named, ("demo/hot.so",))

    return make


@pytest.mark.parametrize(
    "bill",
    [{"components": [{"name": "libjpeg / libjpeg-turbo", "version": "3.2.0"}]}, [], {}, None],
)
def test_headers_are_no_newer_than_the_bill_of_materials_says(library, stock_with, bill):
    files = {"demo-1.0.dist-info/sboms/demo.cdx.json": json.dumps(bill)}
    stock = stock_with(jpeg := library(JPEG), library("demo/hot.so", jpeg), files=files)
    assert conda_specs(stock, []) == ("libjpeg-turbo<=3.2.0" if bill else "libjpeg-turbo",)
    assert conda_specs(stock, ["libjpeg-turbo 2.*"]) == ("libjpeg-turbo 2.*",)


@pytest.mark.parametrize("abi", ["62", "8"])
def test_stocks_copy_is_linked_unless_the_headers_are_for_another_abi(library, stock_with, abi):
    fetched = library(f"fetched/libjpeg.so.{abi}.0").path
    fetched.with_name("libjpeg.so").symlink_to(fetched)
    binaries = [jpeg := library(JPEG), library("demo/hot.so", jpeg)]
    alone, shared = stock_with(*binaries), stock_with(*binaries, library("demo/cold.so", jpeg))
    if abi == "62":
        assert providers(shared, fetched.parent) == {"jpeg": jpeg.path}
    else:
        assert providers(alone, fetched.parent) == {}
        with pytest.raises(CannotFit, match=r"demo/cold\.so"):
            providers(shared, fetched.parent)


def test_a_library_with_a_dot_in_its_name_is_known_behind_its_hash(library, stock_with):
    fetched = library("fetched/libglib-2.0.so.0").path
    fetched.with_name("libglib-2.0.so").symlink_to(fetched)
    glib = library("demo.libs/libglib-2-0123abcd.0.so.0")
    hot = library("demo/hot.so", glib)
    assert without_headers(hot) == ["glib-2.0"]
    assert providers(stock_with(glib, hot), fetched.parent) == {"glib-2.0": glib.path}


@pytest.mark.parametrize(
    ("theirs", "ours", "pin"),
    [
        ("_cython_3_2_5", "_cython_3_3_2", "cython==3.2.5"),
        ("__pybind11_internals_v11_gcc__", "__pybind11_internals_v12_gcc__", "pybind11==3.0.*"),
        (NUMPY.format("1.23"), NUMPY.format("2.1"), "numpy>=2"),
    ],
)
def test_a_module_must_be_made_by_the_tools_of_its_neighbours(
    library, stock_with, theirs, ours, pin
):
    stock = stock_with(*(library(f"demo/{name}.so", text=theirs) for name in ("hot", "cold")))
    assert tool_pins(stock) == [pin]
    check_fits(stock, "demo/hot.so", library("same.so", text=theirs), [])
    with pytest.raises(CannotFit):
        check_fits(stock, "demo/hot.so", library("other.so", text=ours), [])


def test_build_requirements_and_theirs_are_those_of_the_releases_date(tmp_path, monkeypatch):
    def page(handler):
        if handler.path.endswith(".whl"):
            return handler.reply(200, {}, (index.root / handler.path[1:]).read_bytes())
        files = [
            {"filename": wheel.name, "url": wheel.name, "hashes": {}}
            | {"upload-time": f"202{wheel.name.split('-')[1][0]}-01-01T00:00:00Z"}
            for wheel in (index.root / handler.path.strip("/")).glob("*.whl")
        ]
        body = json.dumps({"meta": {"api-version": "1.1"}, "name": "", "files": files}).encode()
        return handler.reply(200, {"content-type": "application/vnd.pypi.simple.v1+json"}, body)

    with StaticIndex(tmp_path / "index") as index:
        for name, requires in ("backend", ["tool"]), ("tool", []), ("exact", []):
            for version in ("1.0", "2.0", "3.0"):
                index.add(name, version, tag="py3-none-any", requires=requires)
        index.answer = page
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        monkeypatch.setenv("PIP_NO_INDEX", "0")
        made = Environment.create(
            find_interpreter(None), tmp_path / "env", Runner(tmp_path / "log")
        )
        then = DatedEnvironment(
            made.folder, made.runner, datetime(2022, 6, 1, tzinfo=UTC), ["exact==3.0"]
        )
        then.install(["backend", "exact"], "installing")
    found = {each.name: each.version for each in distributions(path=[str(made.site_packages)])}
    assert found == {"backend": "2.0", "tool": "2.0", "exact": "3.0"}
