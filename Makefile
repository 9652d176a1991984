PYTHON ?= python3
DEV := .venv
DEMO := .venv-demo
LOWEST := .venv-lowest
# The tests start thousands of Pythons, and each would compile Tierwheel again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lowest lint docs

demo: $(DEMO)/installed
	$(DEMO)/bin/python examples/demo.py $(DEMO_OPTIONS)

test: $(DEV)/installed
	$(DEV)/bin/pytest -n auto

quick: $(DEV)/installed
	$(DEV)/bin/pytest -n auto -m "not slow"

lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest -n auto -m "not slow"

lint: $(DEV)/installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

docs: $(DEV)/installed
	$(DEV)/bin/python -m tests.support.command_reference

$(DEV)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEV)
	$(DEV)/bin/pip install --quiet --editable '.[dev]'
	touch $@

# The product's dependencies at their floors, and the newest test tools that go with them.
# The test client of the oldest Starlette needs httpx.
$(LOWEST)/installed: pyproject.toml | $(DEV)/installed
	$(PYTHON) -m venv --clear --without-pip $(LOWEST)
	$(DEV)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct \
		--extra server --extra build --output-file $(LOWEST)/floors.txt pyproject.toml
	$(DEV)/bin/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/floors.txt \
		--editable '.[dev]' httpx
	touch $@

$(DEMO)/installed: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/pip install --quiet --editable '.[server,build]'
	touch $@
