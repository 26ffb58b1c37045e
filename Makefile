PYTHON ?= python3
VENV ?= .venv
RUN := $(VENV)/bin/python

# "cuda12" or "cuda13" where a driver is installed, and otherwise empty.
GPU_EXTRA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\([0-9]*\).*/\1/p' \
	| awk '{ print ($$1 >= 13 ? "cuda13" : "cuda12") }')

.PHONY: demo test lint bench gpu-budget gpu-check clean

demo: $(VENV)/.with-$(or $(GPU_EXTRA),core)
	$(RUN) -m gpusvm.demo

test: $(VENV)/.with-test
	$(RUN) -m pytest -n auto $(ARGS)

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

$(VENV)/.with-%: pyproject.toml | $(RUN)
	$(RUN) -m pip install --quiet --editable '.$(if $(filter-out core,$*),[$*])'
	touch $@
