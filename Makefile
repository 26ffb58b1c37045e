PYTHON ?= python3
VENV ?= .venv
RUN := $(VENV)/bin/python

# "cuda12" or "cuda13" where a driver is installed, and otherwise empty.
GPU_EXTRA := $(shell $(PYTHON) -I gpusvm/backends/cuda/installation.py)

.PHONY: demo test test-oldest lint bench gpu-budget gpu-check clean

demo: $(VENV)/.with-$(or $(GPU_EXTRA),core)
	$(RUN) -m gpusvm.demo

test: $(VENV)/.with-test
	@tests/install-tools $(VENV)
	$(RUN) -m pytest -n auto $(ARGS)

test-oldest: $(VENV)/.with-test
	$(RUN) -m pip install --quiet --no-deps --upgrade --target $(VENV)/oldest 'scikit-learn==1.9.0'
	PYTHONPATH=$(abspath $(VENV))/oldest $(RUN) -m pytest -n auto tests/estimators -k 'not cuda' $(ARGS)

lint: $(VENV)/.with-lint
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(VENV)/bin/lint-imports

bench: $(VENV)/.with-bench $(VENV)/.with-$(or $(GPU_EXTRA),core)
	$(RUN) -m bench $(ARGS)

gpu-budget: $(VENV)/.with-test
	@$(RUN) -m bench.gpu_budget $(ARGS)

# Installs nothing, so that it works with no network: PYTHON must already have the dependencies.
gpu-check:
	$(PYTHON) -m bench.gpu_check $(ARGS)

clean:
	rm -rf $(VENV) build dist

$(RUN):
	$(PYTHON) -m venv $(VENV)

# The GPU's extra comes along, or pip might add an NVRTC of another version for CuPy to load.
# LIBSVM's Python package is built from source, so the compiler comes first.
# imbalanced-learn would hold scikit-learn back, and the tests are to run on the one that users get.
$(VENV)/.with-test: pyproject.toml | $(RUN)
	tests/install-tools $(VENV)
	PATH="$$(cd $(VENV)/bin && pwd):$$PATH" CC=g++ CXX=g++ \
		$(RUN) -m pip install --quiet --editable '.[test$(GPU_EXTRA:%=,%)]'
	$(RUN) -m pip install --quiet --no-deps imbalanced-learn sklearn-compat
	touch $@

$(VENV)/.with-%: pyproject.toml | $(RUN)
	$(RUN) -m pip install --quiet --editable '.$(if $(filter-out core,$*),[$*])'
	touch $@
