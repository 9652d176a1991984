"""Projects with a past: releases, overlays, yanks, recalls and rebuilds, made at random."""

import random
import sys
from pathlib import Path

from tests.support.multi import make_multi
from tests.support.wheels import BUILD_TAGS, PYTHON, make_sdist, make_wheel

OWN, ABI3 = f"{PYTHON}-{PYTHON}", "cp39-abi3"
OLD, NEW, MUSL = "manylinux_2_17_x86_64", "manylinux_2_28_x86_64", "musllinux_1_2_x86_64"
PYTHONS = [OWN, OWN, OWN, ABI3, "cp39.cp310-none", "py3-none"]
PLATFORMS = [OLD, OLD, NEW, f"{OLD}.{MUSL}", f"{OLD}.{NEW}"]
ELSEWHERE = [f"{ABI3}-macosx_10_9_universal2", f"{ABI3}-win_amd64", "py3-none-any"]
_MINOR, _PATCH = sys.version_info[1:3]
CONDITIONS = [f"{sign}3.{_MINOR}.{_PATCH + step}" for sign in (">=", "<", "==") for step in (0, 1)]
BACKEND = {
    "pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'b'\nbackend-path = ['.']\n",
}


class History:
    """Version 1.0 of one project. What each file installs holds that file's name."""

    def __init__(self, index, upstream, name, requires_python=""):
        self.index, self.name, self.requires_python = index, name, requires_python
        self._upstream, self._folder = upstream / name, Path(upstream).with_name("ours")
        self.stock, self.ours = [], []

    def add_stock(self, *tags):
        """Makes it an overlay. An empty tag stands for the sdist."""
        self.stock += [self._make(self._upstream, "", tag) for tag in tags]
        self._send("PUT", "overlay", enabled=True)

    def publish(self, tag, *builds):
        """A multi wheel holds the builds before it."""
        made = []
        for build in builds:
            made.append(self._make(self._folder, build, tag, made))
        self.index.upload(*made)
        self.ours += made
        return made

    def withdraw(self, action, **choice):
        return self._send("POST", f"releases/1.0/{action}", reason="wrong results", **choice)

    def _send(self, method, route, **body):
        answer = self.index.http.request(method, f"api/v1/projects/{self.name}/{route}", json=body)
        # A random step may name what is deleted, or a multi wheel that cannot come back.
        assert answer.status_code in (200, 404, 409), answer.text

    def _make(self, folder, build, tag, parts=()):
        name = self.name
        metadata = f"Requires-Python: {self.requires_python}\n" if self.requires_python else ""
        if not tag:
            origin = {f"{name}/from": f"{name}-1.0.tar.gz"}
            wheel = make_wheel(folder / "inner", name, files=origin)
            backend = (
                "def build_wheel(folder, *_, **__):\n"
                f"    open(folder + '/{wheel.name}', 'wb').write({wheel.read_bytes()!r})\n"
                f"    return {wheel.name!r}\n"
            )
            return make_sdist(folder, name, files=BACKEND | {"b.py": backend})
        filename = "-".join(filter(None, [name, "1.0", build, tag])) + ".whl"
        options = {"build": build, "tag": tag, "metadata": metadata}
        options["files"] = {f"{name}/from": filename}
        if build.startswith("1multi"):
            return make_multi(parts, **options)
        return make_wheel(folder, name, tier=tier_of(filename), **options)


def tier_of(filename):
    """None for a stock file or a multi wheel."""
    return next((tier for tier, start in BUILD_TAGS.items() if f"-{start}" in filename), None)


def random_history(index, upstream, seed):
    chance = random.Random(seed)

    def some_tag():
        return f"{chance.choice(PYTHONS)}-{chance.choice(PLATFORMS)}"

    is_overlay, usual = chance.random() < 0.6, some_tag()
    # The tests' upstream states no Requires-Python on its pages.
    condition = "" if is_overlay or chance.random() < 0.6 else chance.choice(CONDITIONS)
    history = History(index, upstream, f"p{seed}", condition)
    if is_overlay:
        stock = chance.sample([usual, some_tag(), chance.choice(ELSEWHERE), ""], 2)
        history.add_stock(*dict.fromkeys(stock))
    for number in range(chance.randint(1, 3)):
        builds = sorted(chance.sample(list(BUILD_TAGS.values()), chance.randint(1, 3)))
        if builds[0] == "1baseline" and builds[1:] and chance.random() < 0.8:
            builds.append("1multi")
        rebuild = f"_r{number + 1:02}" if number else ""
        history.publish(chance.choice([usual, some_tag()]), *(each + rebuild for each in builds))
        for _ in range(chance.randint(0, 2)):
            wheel = chance.choice(history.ours).name
            choice = chance.choice(
                [{"file": wheel}, {"tier": tier_of(wheel) or "baseline"}] * 4 + [{}]
            )
            history.withdraw(chance.choice(["yank"] * 5 + ["unyank", "recall", "delete"]), **choice)
    return history
