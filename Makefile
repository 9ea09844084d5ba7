PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
CHECKS := ruff==0.17.8 mypy==2.5.0 import-linter types-PyYAML 'triton>=3.1' tensorrt-rtx-cu13 torch==2.13.0 'setuptools<80'

.PHONY: help demo test test-gpu soak

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /make \1\t/p' Makefile | expand -t 16

demo: .venv/.base ## Simulate a drive and replay it; with BAG=PATH, replay that bag
	@if [ -n "$$BAG" ]; then case "$$BAG" in "~/"*) BAG="$$HOME/$${BAG#??}";; esac; \
	$(BIN)/hyperdum replay --out "out/$$(basename -- "$$BAG")-replay" -- "$$BAG"; else $(BIN)/hyperdum demo; fi

test: .venv/.checks ## Lint, types and tests, with a real rclpy; needs cmake and gcc
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	scripts/loopback $(BIN)/python -m pytest

test-gpu: ## Every check and benchmark that needs a GPU, on a PYTHON that has PyTorch with CUDA
	@$(PYTHON) -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null \
	|| { echo "$(PYTHON) has no PyTorch that finds a CUDA device. Name one that does as PYTHON=PATH."; exit 1; }
	$(PYTHON) -m pytest -s test/gpu

soak: .venv/.checks ## The node for 30 minutes on a looping bag, with sensors killed and corrupted at random
	PYTHONPATH=test scripts/loopback $(BIN)/python test/ros/soak.py

.venv/.base: setup.py package.xml
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv; the first time takes a minute."
	@$(PIP) --editable .
	@touch .venv/COLCON_IGNORE $@

.venv/.checks: .venv/.base scripts/install_test_ros.py Makefile
	$(PIP) $(CHECKS) --editable '.[train,bench,fleet,test]'
	$(BIN)/python scripts/install_test_ros.py
	@touch $@
