PYTHON ?= python3
BIN := .venv/bin
# nvcc comes from pip only where the machine has none.
NVCC := $(or $(CUDACXX),$(shell command -v nvcc),$(wildcard $(CUDA_HOME)/bin/nvcc))
EXTRAS := dev,triton$(if $(NVCC),,,nvcc)

.PHONY: suite test lowest lint score bench

suite: .venv/installed
	$(BIN)/pytest -q --cutlass-level smoke

# The slow files go first, or the last of them would run alone.
SLOW := tests/toolchain/ tests/emit/ tests/mutants/
TESTS := $(SLOW) $(filter-out $(SLOW),$(wildcard tests/*/)) $(wildcard tests/test_*.py)
JOBS ?= 2
TEST_OPTIONS := -q -n $(JOBS) --dist loadfile --no-loadscope-reorder $(TESTS)
test: .venv/installed
	$(BIN)/pytest $(TEST_OPTIONS)

# The same tests, with the lowest release of each dependency that pyproject.toml allows.
LOWEST := .venv-lowest/bin
lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	$(LOWEST)/pip install -q uv
	$(LOWEST)/uv pip install -q -p .venv-lowest --resolution lowest-direct -e '.[triton$(if $(NVCC),,,nvcc)]'
	$(LOWEST)/uv pip install -q -p .venv-lowest markdown-it-py 'pytest-xdist>=3.9' 'setuptools>=77'
	$(LOWEST)/pytest-cutlass compress --help > /dev/null
	$(LOWEST)/pytest $(TEST_OPTIONS)

score: .venv/installed
	cd tests && ../$(BIN)/python -m mutants

bench: .venv/installed
	$(BIN)/python benchmarks/checking.py
	$(BIN)/python benchmarks/simulator.py
	$(BIN)/python benchmarks/history.py
	PYTHONPATH=tests $(BIN)/python benchmarks/soak.py
	$(BIN)/python benchmarks/voxel.py
	$(BIN)/python benchmarks/fused.py
	$(BIN)/python benchmarks/prefetch.py
	$(BIN)/python benchmarks/build.py
	$(BIN)/python benchmarks/verdict.py

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e '.[$(EXTRAS)]'
	touch $@
