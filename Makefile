# Each target installs what it needs into a virtual environment, which it makes if there is none.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Pythons with other versions of JAX, on which `make bench` repeats its sweep.
OTHER_PYTHONS ?= $(wildcard .venv-newest/bin/python)

# Passed through the environment, so that a file's name is never read as make or shell syntax.
override TEXT := $(value TEXT)
export TEXT

.PHONY: demo finetune test test-gpu-compiler lint bench docs check-site notebooks frameworks

demo: $(VENV)/has-examples
	$(BIN)/python examples/train_text.py $${TEXT:+-- "$$TEXT"}

finetune: $(VENV)/has-examples
	$(BIN)/python examples/finetune.py $${TEXT:+-- "$$TEXT"}

test: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n 2 $(PYTEST_ARGS)

# The CUDA plugin has a folder of its own, so that no other use of the environment looks for a GPU.
test-gpu-compiler: $(VENV)/cuda/installed
	PYTHONPATH=$(VENV)/cuda JAX_PLATFORMS=cpu $(BIN)/python -m pytest -q -n 2 -m gpu_compiler tests/gpu $(PYTEST_ARGS)

frameworks: $(VENV)/has-frameworks

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/has-bench
	PYTHONPATH=examples:tests OTHER_PYTHONS='$(OTHER_PYTHONS)' $(BIN)/python benchmarks/run.py $(BENCH_ARGS)

docs: $(VENV)/has-docs
	$(BIN)/sphinx-build -M html docs docs/_build -q -W
	$(BIN)/sphinx-build -M doctest docs docs/_build -q -W

check-site: docs $(VENV)/has-browser
	$(BIN)/python docs/check_site.py

notebooks: $(VENV)/has-notebooks
	$(BIN)/jupyter lab notebooks

$(VENV)/cuda/installed: $(VENV)/has-test
	rm -rf $(@D)
	version=$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)') && \
	$(BIN)/pip install --quiet --no-deps --target $(@D) \
		jax-cuda13-plugin==$$version jax-cuda13-pjrt==$$version 'nvidia-cuda-nvcc==13.*' 'nvidia-nvvm==13.*'
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
