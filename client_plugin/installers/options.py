"""Every option of `pip install` and `uv pip install`, so that none is taken for something else.

An entry is an option's spellings, and ends with = where the option takes a value.
"""

# ruff: noqa: SIM905 (a list of strings would take a line for each)

# These say where and how to install, so a wheel's replacement is installed with them too.
_PIP_CARRIED = """
    --target/-t= --prefix= --root= --user --break-system-packages
    --platform= --python-version= --implementation= --abi= --ignore-requires-python
    --uploaded-prior-to= --cert= --client-cert= --proxy= --no-proxy-env --trusted-host=
    --timeout/--default-timeout= --retries= --resume-retries= --keyring-provider= --no-input
    --cache-dir= --no-cache-dir --isolated --use-feature= --refresh-package=
    --compile --no-compile --no-warn-script-location --root-user-action=
    --quiet/-q --verbose/-v --progress-bar= --no-color --log/--log-file/--local-log=
    --disable-pip-version-check
""".split()
_UV_CARRIED = """
    --system --no-break-system-packages --python-platform= --exclude-newer= --exclude-newer-package=
    --allow-insecure-host= --system-certs --native-tls --offline --no-cache/-n --link-mode=
    --no-config --config-file= --project= --compile-bytecode --no-progress --color=
    --tls-ca-store=
""".split()
_PIP_OTHERS = """
    --requirement/--requirements/-r= --constraint/--constraints/-c= --editable/-e= --group=
    --requirements-from-script= --build-constraint/--build-constraints/-b=
    --no-deps/--no-dependencies --only-deps/--only-dependencies --dry-run --report=
    --require-hashes --no-require-hashes --no-binary= --only-binary= --prefer-binary
    --index-url/-i/--pypi-url= --extra-index-url= --no-index --find-links/-f=
    --pre --all-releases= --only-final= --upgrade/-U --upgrade-strategy=
    --force-reinstall --ignore-installed/-I --src/--source/--source-dir/--source-directory=
    --config-settings/--config-setting/-C= --global-option= --no-build-isolation --use-pep517
    --check-build-dependencies --no-clean --no-warn-conflicts --exists-action= --use-deprecated=
    --python/-p= --require-virtualenv --no-python-version-warning --debug --help/-h --version/-V
""".split()
_UV_OTHERS = """
    --overrides/--override= --excludes/--exclude= --extra= --all-extras --no-editable
    --no-editable-package= --check --exact --strict --output-format= --no-verify-hashes
    --require-build-hashes --index= --default-index= --index-strategy= --torch-backend=
    --upgrade-package/-P= --upgrade-group= --resolution= --prerelease= --prerelease-package=
    --fork-strategy= --no-sources --no-sources-package= --reinstall --reinstall-package= --refresh
    --no-build --no-build-isolation-package= --config-settings-package= --directory=
    --managed-python --no-managed-python --no-python-downloads --python-preference=
    --python-fetch= --preview-features/--preview-feature=
""".split()


def _names(entries: list[str]) -> dict[str, str]:
    spelled = (entry.rstrip("=").split("/") for entry in entries)
    return {each: spellings[0].removeprefix("--") for spellings in spelled for each in spellings}


_ALL = _PIP_CARRIED + _UV_CARRIED + _PIP_OTHERS + _UV_OTHERS
# By spelling, the long name without its dashes.
NAMES = _names(_ALL)
PIP_NAMES = _names(_PIP_CARRIED + _PIP_OTHERS)
CARRIED = frozenset(_names(_PIP_CARRIED + _UV_CARRIED).values())
WITH_VALUE = frozenset(_names([entry for entry in _ALL if entry.endswith("=")]).values())
