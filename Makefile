# Every target sets up what it needs in a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BACKEND ?= auto
BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard fastml/_ext/*.pyx fastml/_ext/*.pxd fastml/_ext/*.h)

.PHONY: demo test conformance lint docs bench bench-quick clean

demo: $(VENV)/.demo
	$(BIN)/python examples/demo.py

test: $(VENV)/.test
	$(BIN)/pytest -q -n auto --dist loadfile
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -n auto --dist loadfile -m bounds -k "not cython"

conformance: $(VENV)/.test
	$(BIN)/python -m conformance --backend $(BACKEND)

lint: $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/cython-lint fastml/_ext/*.pyx fastml/_ext/*.pxd
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/sphinx-build -q -W --keep-going docs build/site

bench: bench-quick  # which compiles the kernels
	$(BIN)/python -m benchmarks.report

bench-quick: $(VENV)/.bench
	$(BIN)/pytest -q benchmarks --benchmark-disable
	$(BIN)/asv check --python=same

clean:
	rm -rf $(VENV) build docs/api .asv *.egg-info fastml/_ext/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q "pip>=25.1"

$(VENV)/.built: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.demo $(VENV)/.test $(VENV)/.lint $(VENV)/.docs $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(VENV)/.built
	$(BIN)/pip install -q --group $*
	touch $@
