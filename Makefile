# Each target sets up what it needs in .venv; test-lowest has .venv-lowest, and each engine has its own.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
LOWEST := .venv-lowest
VLLM_VERSION ?= 0.36.0
SGLANG_VERSION ?= 0.5.23
VLLM := .venv-vllm-$(VLLM_VERSION)
SGLANG := .venv-sglang-$(SGLANG_VERSION)
TEST := -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python $(TEST)
# The tests whose result can turn on the version of a dependency. The others fuzz our own engine.
MEET_A_DEPENDENCY := tests/cli tests/config tests/formats tests/steps tests/vocabulary tests/test_public_names.py \
	tests/test_released.py tests/sampling/test_seeded_runs.py tests/constraints/test_cases.py \
	$(addprefix tests/constraints/json_schema/test_,dialects.py json_schema.py older_pydantic.py parse.py python_types.py) \
	$(addprefix tests/constraints/grammars/test_,dialect.py syntax.py trees.py) tests/constraints/regex/test_regex.py

.PHONY: demo test test-extra test-all test-lowest test-engines test-vllm test-vllm-ranks test-sglang lint bench
.PHONY: other-environments

demo: .venv/demo.installed
	@$(BIN)/python examples/demo.py

test: .venv/test.installed
	$(PYTEST) -m "not runtimes and not corpus"

test-extra: .venv/runtimes.installed
	$(PYTEST) -m "runtimes or corpus"

test-all: .venv/runtimes.installed
	$(PYTEST)

test-lowest: $(LOWEST)/installed
	OMP_NUM_THREADS=1 $(LOWEST)/bin/python $(TEST) -m "not runtimes and not corpus" --without-torch $(MEET_A_DEPENDENCY)

test-engines: test-vllm test-sglang

other-environments: $(LOWEST)/installed $(VLLM)/installed $(SGLANG)/installed

test-vllm: $(VLLM)/installed
	tests/engines/on-loopback $(VLLM)/bin/python -m pytest -q tests/engines/test_vllm.py tests/engines/test_vllm_set_ups.py

test-vllm-ranks: $(VLLM)/installed
	tests/engines/on-loopback $(VLLM)/bin/python -m pytest -q tests/engines/test_vllm_ranks.py

test-sglang: $(SGLANG)/installed
	tests/engines/on-loopback $(SGLANG)/bin/python -m pytest -q --disable-warnings tests/engines/test_sglang.py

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
.venv/runtimes.installed: INCLUDES := .venv/test.installed
.venv/bench.installed: EXTRAS := transformers,llama-cpp

.venv/%.installed: pyproject.toml .venv/pip.installed
	@echo "Installing into .venv; the first time takes a few minutes." >&2
	@$(INSTALL) --group $* --editable ".[$(EXTRAS)]" >&2
	@touch $@ $(INCLUDES)

$(LOWEST)/installed: pyproject.toml
	@echo "Installing the lowest declared versions into $(LOWEST)." >&2
	@$(PYTHON) -m venv --clear $(LOWEST)
	@$(LOWEST)/bin/python tests/lowest.py > $(LOWEST)/pins.txt
	@$(LOWEST)/bin/python -m pip install --quiet "pip>=25.1" >&2
	@$(LOWEST)/bin/python -m pip install --quiet -r $(LOWEST)/pins.txt --group torch-free --editable . >&2
	@touch $@

# The engines' wheels are built for CUDA, so each is installed without its requirements, beside torch for the CPU.
ENGINE_INSTALL = $(@D)/bin/python -m pip install --quiet --no-compile
ENGINE_TESTS := torch==2.13.0 jsonschema pytest --editable .

# vLLM lists first the requirements that suit any device, and from torch onwards those for CUDA.
$(VLLM)/installed: pyproject.toml
	@echo "Installing vLLM $(VLLM_VERSION) into $(@D)." >&2
	@$(PYTHON) -m venv $(@D)
	@$(ENGINE_INSTALL) --no-deps vllm==$(VLLM_VERSION) >&2
	@sed -n '/^Requires-Dist: torch==/q; s/^Requires-Dist: //p' $(@D)/lib/*/site-packages/vllm-*-info/METADATA > $(@D)/common.txt
	@$(ENGINE_INSTALL) --no-warn-conflicts -r $(@D)/common.txt $(ENGINE_TESTS) >&2
	@touch $@

$(SGLANG)/installed: pyproject.toml tests/engines/sglang-requirements.txt
	@echo "Installing SGLang $(SGLANG_VERSION) into $(@D)." >&2
	@$(PYTHON) -m venv $(@D)
	@$(ENGINE_INSTALL) --no-warn-conflicts -r tests/engines/sglang-requirements.txt $(ENGINE_TESTS) >&2
	@$(ENGINE_INSTALL) --no-deps sglang==$(SGLANG_VERSION) torchvision==0.28.0 >&2
	@touch $@
