"""Gets what `optimize` kept to a fresh environment, through an index and plain pip."""

from tests.support.programs import TIERWHEEL, make_environment, run, tierwheel
from tests.support.servers import start_index


def environment(folder, *requirements):
    python = make_environment(folder)
    run(TIERWHEEL[0], "-m", "pip", "--python", python, "install", *requirements)
    return python


def deploy(output, requirements, kept):
    python = environment(output / "deployed", *requirements)
    with start_index(output / "store") as index:
        tierwheel("publish", output / "dist", env=index.env)
        pip = [TIERWHEEL[0], "-m", "pip", "--isolated", "--python", python, "install"]
        replacing = ["--force-reinstall", "--no-deps", "--index-url", index.view()]
        run(*pip, *replacing, *kept, env={"PIP_CONFIG_FILE": "/dev/null"})
    return python
