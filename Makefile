# Each target sets up what it needs in .venv.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-all lint bench

demo: .venv/demo.installed
	@$(BIN)/python examples/demo.py

test: .venv/test.installed
	$(PYTEST) -m "not runtimes and not corpus"

test-all: .venv/runtimes.installed
	$(PYTEST)

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict nobody_sampler
	$(BIN)/lint-imports

bench: .venv/bench.installed
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.footprint

# Set-up talks on standard error, so that `make demo` prints nothing but its result.
.venv/pip.installed:
	@$(PYTHON) -m venv .venv
	@$(INSTALL) "pip>=25.1" >&2
	@touch $@

.venv/demo.installed .venv/test.installed: EXTRAS := transformers
.venv/runtimes.installed: EXTRAS := transformers,llama-cpp,mlx
.venv/bench.installed: EXTRAS := transformers,llama-cpp

.venv/%.installed: pyproject.toml .venv/pip.installed
	@echo "Installing into .venv; the first time takes a few minutes." >&2
	@$(INSTALL) --group $* --editable ".[$(EXTRAS)]" >&2
	@touch $@
