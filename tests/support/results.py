"""Makes benchmark results as JSON, with none of the product's code."""

import json

from tests.support.wheels import BUILD_TAGS, sha256_of


def make_results(wheels, seconds, *, differs=(), **fields):
    """`seconds` is by tier, or "stock". A wheel that it leaves out is not measured.

    `differs` names the tiers whose results differ, and `fields` replace top-level ones.
    """
    tier_of = {tag: tier for tier, tag in BUILD_TAGS.items()} | {"1multi": "multi"}
    paths = {tier_of.get(path.name.split("-")[2].split("_")[0], "stock"): path for path in wheels}
    names = [name for name in ("stock", *BUILD_TAGS, "multi") if name in paths]
    builds = []
    for position, name in enumerate(names):
        build = {"name": name, "filename": paths[name].name, "sha256": sha256_of(paths[name])}
        if name in seconds:
            build["timings"] = [{"env": {}, "median_seconds": seconds[name]}]
            build["comparisons"] = [
                _comparison(other, seconds[other] / seconds[name])
                for other in names[:position]
                if other in seconds
            ]
        else:
            build["not_measured"] = "this CPU cannot run it"
        if name in differs:
            build["differs"] = "result is 2, and baseline's is 1"
        builds.append(build)
    project, version = wheels[-1].name.split("-")[:2]
    return {
        "format": 1,
        "project": project.replace("_", "-"),
        "version": version,
        "command": "python work.py",
        "date": "2026-01-02T03:04:05Z",
        "cpu": "Example CPU",
        "cpu_tier": "avx2",
        "python": "3.11.7",
        "timed_by": "command",
        "rounds": 15,
        "builds": builds,
    } | fields


def post_results(index, results):
    path = f"api/v1/projects/{results['project']}/releases/{results['version']}/results"
    return index.http.post(path, json=results)


def save_results(folder, results, name="demo"):
    path = folder / f"{name}.bench.json"
    path.write_text(json.dumps(results))
    return path


def _comparison(against, speedup):
    low, high = speedup / 1.05, speedup * 1.05
    verdict = "faster" if low > 1 else "slower" if high < 1 else "no clear difference"
    return {"against": against, "speedup": speedup, "low": low, "high": high, "verdict": verdict}
