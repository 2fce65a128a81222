PYTHON ?= python3
VENV ?= .venv
DEVICE ?= cpu
BIN = $(VENV)/bin
# The CuPy build that suits the driver: cuda12 or cuda13.
CUDA ?= $(or $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \(1[23]\)\..*/cuda\1/p'),cuda12)
GPU_EXTRA = $(if $(filter cuda%,$(DEVICE)),$(VENV)/has-$(CUDA))
TEST_ARGS ?= -m "not slow"

.PHONY: train test lint bench reference

train: $(VENV)/has-sklearn $(GPU_EXTRA)
	$(BIN)/gradcore train digits --device $(DEVICE)

test: $(VENV)/has-test $(GPU_EXTRA)
	$(BIN)/pytest -q -n auto $(TEST_ARGS)

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench $(GPU_EXTRA)
	$(BIN)/python -m benchmarks.speed --device $(DEVICE) $(BENCH_ARGS)

reference: $(VENV)/has-sklearn
	$(BIN)/python -m docs.generate_reference

# Installs gradcore with the extra of that name.
$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
