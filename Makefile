PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint stubs

demo: $(READY)
	$(BIN)/gradwire demo

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# Needs buf on PATH.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	buf lint
	scripts/check-stubs.sh

stubs:
	scripts/stubs.sh

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e '.[server]'
	touch $@
