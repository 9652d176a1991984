import platform

import pytest

from tests.builder.audit.corpus import Toolchain


def toolchain(tmp_path_factory, *command):
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("the corpus is compiled on Linux for x86-64")
    return Toolchain(tmp_path_factory.mktemp("corpus"), *command)


@pytest.fixture(scope="session")
def gcc(tmp_path_factory):
    return toolchain(tmp_path_factory, "gcc")


@pytest.fixture(scope="session")
def clang(tmp_path_factory):
    return toolchain(tmp_path_factory, "clang")


@pytest.fixture(params=["gcc", "clang"])
def cc(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def mingw(tmp_path_factory):
    return toolchain(tmp_path_factory, "x86_64-w64-mingw32-gcc")


@pytest.fixture(scope="session")
def apple(tmp_path_factory):
    """Needs no SDK, since the sources use no system header."""
    target = "--target=x86_64-apple-macos11"
    return toolchain(tmp_path_factory, "clang", target, "-fuse-ld=lld", "-nostdlib", "-w")
