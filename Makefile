# Every target sets up what it needs in a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BACKEND ?= auto
TESTS ?=
BIN := $(VENV)/bin
CYTHON_SOURCES := $(shell find fastml/_ext -name '*.pyx' -o -name '*.pxd')
BUILD_INPUTS := pyproject.toml setup.py $(CYTHON_SOURCES) $(shell find fastml/_ext -name '*.h')
PYTEST := $(BIN)/pytest -q -n auto --dist loadfile

.PHONY: demo test bounds levels conformance lint docs bench bench-quick clean

demo: $(VENV)/.demo
	$(BIN)/python examples/demo.py

test: $(VENV)/.test
	$(PYTEST) -k "$(TESTS)"

bounds: $(VENV)/.test
	NUMBA_BOUNDSCHECK=1 $(PYTEST) -m bounds -k "not cython"

levels: $(VENV)/.test
	$(BIN)/python -m tests.levels

conformance: $(VENV)/.test
	$(BIN)/python -m conformance --backend $(BACKEND)
	$(BIN)/python -m conformance.patched --backend $(BACKEND)

lint: $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/cython-lint $(CYTHON_SOURCES)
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
	rm -rf $(VENV) build docs/api .asv *.egg-info
	find fastml/_ext -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q "pip>=25.1"

$(VENV)/.built: $(BUILD_INPUTS) | $(BIN)/python
	FASTML_BUILD_PORTABLE=1 $(BIN)/pip install -q -e .
	touch $@

$(VENV)/.demo $(VENV)/.test $(VENV)/.lint $(VENV)/.docs $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(VENV)/.built
	$(BIN)/pip install -q --group $*
	touch $@
