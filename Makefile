PYTHON ?= python3
VENV ?= .venv
DOCKER ?= docker
RECIPE ?= default
# The challenge's dev set, which `make data` writes.
DEV ?= $(firstword $(wildcard ../shared/full/dev.parquet) data/dev.parquet)

BIN := $(VENV)/bin
SOURCE := $(if $(TLC),--tlc "$(TLC)")
MORE := $(if $(EXTRA),--extra "$(EXTRA)")
WINDOW := $(if $(THROUGH),--through $(THROUGH)) $(if $(NOT_FOR_CHALLENGE),--not-for-challenge)
BUNDLE = $(or $(OUT),artifacts)

.PHONY: help example test test-integration lint pins data train grade backtest image bench bench-train

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-17s %s\n", $$1, $$2}' Makefile

example: $(VENV)/.plain ## Set up, and score examples/requests.csv
	$(BIN)/taxi-eta score examples/requests.csv - --intervals --keep pickup_zone,dropoff_zone,requested_at

test: $(VENV)/.dev ## Set up, and run the tests
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-integration: $(VENV)/.integration ## Test the image, wheel, Spark, browser and notebook
	DOCKER="$(DOCKER)" $(BIN)/pytest -m integration

lint: $(VENV)/.dev ## Run ruff and mypy, and check the import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pins: $(VENV)/.dev ## Regenerate the pinned outputs, after the shipped bundle has changed
	$(BIN)/python tests/model/pins.py

data: $(VENV)/.data ## Download the TLC's files into data/ [TLC=URL or directory]
	$(BIN)/taxi-eta-train data $(SOURCE)

train: $(VENV)/.train ## Train a bundle [TLC= TRIPS= EXTRA= POINTS= STREETS= RECIPE= THROUGH= OUT=]
	$(BIN)/taxi-eta-train fit $(TRIPS) $(SOURCE) $(MORE) $(if $(POINTS),--points "$(POINTS)") $(if $(STREETS),--streets "$(STREETS)") --recipe "$(RECIPE)" $(if $(OUT),--out "$(OUT)") $(WINDOW)

grade: $(VENV)/.data ## Grade the bundle on dev, and write report.html [TLC= OUT=]
	$(BIN)/taxi-eta-train data --dev-only $(SOURCE)
	$(BIN)/taxi-eta grade data/dev.parquet --artifacts "$(BUNDLE)" --report report.html

backtest: $(VENV)/.train ## Backtest the recipe against the baselines [TLC= TRIPS= EXTRA= RECIPE=]
	$(BIN)/taxi-eta-train backtest $(TRIPS) $(SOURCE) $(MORE) --recipe "$(RECIPE)" --against starter --against pair-median

image: ## Build the container my-eta [DOCKER=]
	$(DOCKER) build -t my-eta .

bench: $(VENV)/.dev ## Measure scoring against its baselines [DEV= POINTS= DOCKER=]
	$(BIN)/python -m benchmarks.scoring "$(DEV)" --docker "$(DOCKER)" $(if $(POINTS),--points "$(POINTS)")

bench-train: $(VENV)/.dev ## Train on 187 million simulated trips, and time it
	$(BIN)/python -m benchmarks.training data/simulated

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# PyPI's torch for Linux brings gigabytes of CUDA, which only an NVIDIA GPU can use.
CPU_TORCH := $(BIN)/pip install --quiet "torch==2.13.0+cpu"
$(VENV)/.train $(VENV)/.dev $(VENV)/.integration: | $(VENV)/torch
$(VENV)/torch: | $(BIN)/pip
	if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then \
	  $(CPU_TORCH) 2>/dev/null || $(CPU_TORCH) --extra-index-url https://download.pytorch.org/whl/cpu; \
	fi
	@touch $@

# Each target installs only the extra that it needs.
$(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".$(if $(filter-out plain,$*),[$*])"
	@touch $@
