# Each target makes the virtual environment that it needs; only Python 3.11 or later must be present.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-versions test-arm test-windows test-pretrained test-gpu benchmark docs

demo: $(VENV)/.demo
	@echo "mypy finds the shape bug in examples/shape_bug.py without running it:"
	@! $(BIN)/mypy --pretty examples/shape_bug.py
	@echo "The same model, mended, checks and trains:"
	$(BIN)/mypy examples/classify.py
	$(BIN)/python examples/classify.py

test: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto --dist worksteal

# These three run the part of the tests that tests/machines/quick.txt lists. Each script says what it needs.
test-versions:
	PYTHON=$(PYTHON) tests/machines/versions.sh

test-arm: $(VENV)/.test
	PIP=$(BIN)/pip tests/machines/arm.sh

test-windows: $(VENV)/.test
	PIP=$(BIN)/pip tests/machines/windows.sh

# Downloads three models from Hugging Face, and compares them with their reference implementations.
test-pretrained: $(VENV)/.test
	$(BIN)/pip install -q transformers
	$(BIN)/pytest -q -m pretrained

# Installs nothing: it uses the Python at hand, with numpy, cupy, pytest, hypothesis, jaxtyping,
# safetensors and torch.
test-gpu: export PYTHONPATH = $(CURDIR)/src
test-gpu:
	REAL_GPU=1 $(PYTHON) -m pytest -q tests/gpu
	$(PYTHON) -m benchmarks.speed training --device cuda

benchmark: $(VENV)/.test
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.matmul
	$(BIN)/python -m benchmarks.loops
	$(BIN)/python -m benchmarks.checkpoint
	$(BIN)/pip install -q transformers
	$(BIN)/python -m benchmarks.llama
	$(BIN)/mpiexec -n 2 $(BIN)/python -m benchmarks.all_reduce
	$(BIN)/python -m benchmarks.slips
	$(BIN)/python -m benchmarks.slips --judge dry-run --styles plain
	$(BIN)/python -m benchmarks.dry_run
	$(BIN)/python -m benchmarks.type_checking
	$(BIN)/python -m benchmarks.checked_calls
	$(BIN)/python -m benchmarks.notebook_cells
	$(BIN)/python -m benchmarks.editor_hints

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[mypy,examples]" types-tqdm
	touch $@

# PyTorch and JAX are what results and speed are compared with; the package needs neither.
$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[test]" torch==2.13.0 jax
	touch $@

$(VENV)/.docs: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[docs]"
	touch $@
