# Each target installs what it needs into a virtual environment, which it makes if there is none.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# More for pip to install with each target's packages, such as jax==0.11.2.
PIP_ARGS ?=
# `make test` compiles without LLVM's optimiser; UNOPTIMIZED= gives it XLA's defaults.
UNOPTIMIZED ?= 1
# `make bench` runs each section on the newest JAX among these Pythons that has its packages.
OTHER_PYTHONS ?= $(wildcard .venv-newest/bin/python .venv-flax/bin/python)

# Passed through the environment, so that a file's name is never read as make or shell syntax.
override TEXT := $(value TEXT)
export TEXT

.PHONY: demo finetune t5 test test-gpu-compiler test-hopper check-gpu
.PHONY: lint bench docs check-site notebooks frameworks

demo: $(VENV)/has-examples
	$(BIN)/python examples/train_text.py $${TEXT:+-- "$$TEXT"}

finetune: $(VENV)/has-examples
	$(BIN)/python examples/finetune.py $${TEXT:+-- "$$TEXT"}

t5: $(VENV)/has-examples
	$(BIN)/python examples/t5.py $${TEXT:+-- "$$TEXT"}

PYTEST := $(BIN)/python -m pytest -q -n 2 --dist worksteal

test: $(VENV)/has-test
	UNOPTIMIZED=$(UNOPTIMIZED) $(PYTEST) $(PYTEST_ARGS)

# The CUDA plugin has a folder of its own, so that no other use of the environment looks for a GPU.
test-gpu-compiler: $(VENV)/cuda/installed
	PYTHONPATH=$(VENV)/cuda JAX_PLATFORMS=cpu $(PYTEST) -m 'gpu_compiler and not hopper' tests $(PYTEST_ARGS)

test-hopper: $(VENV)/cuda/installed
	PYTHONPATH=$(VENV)/cuda JAX_PLATFORMS=cpu $(PYTEST) -m hopper tests $(PYTEST_ARGS)

# Installs nothing, since a rented card may have no network: PYTHON must have the packages.
check-gpu:
	PYTHONPATH=.:examples:tests $(PYTHON) benchmarks/check_gpu.py $(CHECK_ARGS)

frameworks: $(VENV)/has-frameworks

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/has-bench
	OTHER_PYTHONS='$(OTHER_PYTHONS)' $(BIN)/python benchmarks/run.py $(BENCH_ARGS)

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
	$(BIN)/pip install --quiet --editable '.[$*]' $(PIP_ARGS)
	touch $@
