# PYTHON is a version or a path, which uv finds or fetches. ROS is the release whose rclpy the tests use.
PYTHON ?= $(file < .python-version)
ROS ?= jazzy
VENV ?= .venv
BIN := $(VENV)/bin

UV := $(or $(shell command -v uv),build/uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python $(BIN)/python
# A file that stands for "VENV has this Python", so that asking for another one makes a new environment.
HAS_PYTHON := $(VENV)/.python-$(subst /,-,$(PYTHON))
# Both runs of pytest under this prefix keep the fixtures that are slow to make in one temporary folder.
SHARING_FIXTURES = export HYPERDUM_TEST_FIXTURES=$$(mktemp -d) && trap 'rm -rf "$$HYPERDUM_TEST_FIXTURES"' EXIT &&
unexport PYTHONDONTWRITEBYTECODE  # uv compiles nothing, so Python must keep what it compiles on first use

.PHONY: help demo test lint kernels test-node test-rest test-kilted test-oldest test-base test-gpu soak missing-python

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /make \1\t/p' Makefile | expand -t 20

demo: $(VENV)/.base ## Simulate a drive and replay it; with BAG=PATH, replay that bag
	@if [ -n "$$BAG" ]; then case "$$BAG" in "~/"*) BAG="$$HOME/$${BAG#??}";; esac; \
	$(BIN)/hyperdum replay --out "out/$$(basename -- "$$BAG")-replay" -- "$$BAG"; else $(BIN)/hyperdum demo; fi

test: $(VENV)/.checks ## Lint, types and tests, with a real rclpy; needs cmake and gcc
	@$(SHARING_FIXTURES) $(MAKE) --no-print-directory --jobs=3 --output-sync lint test-node test-rest

lint: $(VENV)/.checks ## Only Ruff, mypy and the import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	nice $(BIN)/mypy
	$(BIN)/lint-imports

# Otherwise each process of the tests would compile the same kernels, at the same time.
kernels: $(VENV)/.checks
	$(BIN)/python -c 'from hyperdum_ros.pipeline import Pipeline; Pipeline().warm_up({"lidar": 1, "camera": 1})'

# The node keeps to the wall clock, so its tests get the cores first.
test-node: $(VENV)/.messages kernels
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 scripts/loopback $(BIN)/python -m pytest test/ros

test-rest: $(VENV)/.messages kernels
	$(BIN)/python scripts/fetch_test_weights.py
	HF_HUB_OFFLINE=1 nice scripts/loopback $(BIN)/python -m pytest --ignore=test/ros --numprocesses=2 --dist=worksteal

test-kilted: ## The node's tests on Kilted's rclpy
	@$(MAKE) --no-print-directory test-node VENV=build/kilted ROS=kilted

test-oldest: PYTHON = 3.12
test-oldest: ## The tests on Python 3.12, NumPy 1.26 and the oldest libraries that setup.py allows
	@$(SHARING_FIXTURES) $(MAKE) --no-print-directory --jobs=2 --output-sync test-node test-rest \
	VENV=build/oldest PYTHON=$(PYTHON) WITH=--resolution=lowest-direct

test-base: $(UV) ## The tests that need no PyTorch or ROS, in a new base install; WITH goes to uv pip install
	$(UV) venv --quiet --seed --clear --python $(PYTHON) build/base
	$(UV) pip install --quiet --python build/base --editable . 'pytest>=9' $(WITH)
	PYTHONPATH= build/base/bin/python -m pytest

test-gpu: PYTHON = python3
test-gpu: ## Every check and benchmark that needs a GPU, on a PYTHON that has PyTorch with CUDA
	@$(PYTHON) -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null \
	|| { echo "$(PYTHON) has no PyTorch that finds a CUDA device. Name one that does as PYTHON=PATH."; exit 1; }
	$(PYTHON) -m pytest -s test/gpu

soak: $(VENV)/.messages ## The node for 30 minutes on a looping bag, with sensors killed and corrupted at random
	PYTHONPATH=test scripts/loopback $(BIN)/python test/ros/soak.py

build/uv/bin/uv:
	python3 -m venv build/uv
	build/uv/bin/python -m pip install --quiet --disable-pip-version-check uv
	@touch build/COLCON_IGNORE

# An environment that has the right Python keeps what is installed in it. Any other is set aside, and never deleted.
$(HAS_PYTHON): $(if $(realpath $(BIN)/python),,missing-python) | $(UV)
	@wanted=$$($(UV) python find --system --no-project --show-version $(PYTHON) 2>/dev/null || echo none); \
	found=$$($(BIN)/python -c 'import platform; print(platform.python_version())' 2>/dev/null); \
	if [ "$${wanted%.*}" != "$${found%.*}" ]; then \
	  if [ -e $(VENV) ]; then \
	    aside=$$(mktemp -d $(VENV).old-XXXX) && touch $$aside/COLCON_IGNORE && mv $(VENV) $$aside/ || exit; \
	    echo "$(VENV) does not have Python $(PYTHON), so it was moved into $$aside."; \
	  fi; \
	  $(UV) venv --quiet --seed --python $(PYTHON) $(VENV); \
	fi
	@touch $(VENV)/COLCON_IGNORE $@

$(VENV)/.base: setup.py package.xml $(HAS_PYTHON) | $(UV)
	@echo "Installing into $(VENV); the first time takes a minute."
	@$(INSTALL) --editable .
	@touch $@

$(VENV)/.checks: setup.py package.xml test/requirements/tools.txt test/requirements/$(ROS).txt $(HAS_PYTHON) | $(UV)
	$(INSTALL) $(WITH) --editable '.[train,bench,fleet,test]' \
	--requirements test/requirements/tools.txt --requirements test/requirements/$(ROS).txt
	@touch $(VENV)/.base $@

$(VENV)/.messages: scripts/build_test_messages.py $(VENV)/.checks
	$(BIN)/python scripts/build_test_messages.py
	@touch $@
