PYTHON ?= python3
BIN := .venv/bin

# TORCH=cpu installs PyTorch's build without CUDA, which is gigabytes smaller. See docs/install.md.
TORCH_INDEX ?= $(if $(TORCH),https://download.pytorch.org/whl/$(TORCH))
INSTALL_TORCH = $(if $(TORCH_INDEX),$(BIN)/pip install torch torchvision --index-url $(TORCH_INDEX))

.PHONY: run test docs test-oldest test-installs bench gpu-check

run: .venv/installed
	$(BIN)/kinesic run data_manifest.csv -o runs/sample

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

# These two make an environment of their own, and remove it afterwards. Run them before a release.
test-oldest test-installs:
	PYTHON=$(PYTHON) TORCH_INDEX=$(TORCH_INDEX) .ci/$(@:test-%=%)

docs: .venv/installed-dev
	$(BIN)/python docs/make_api.py

# VIDEOS=... times your own videos instead of the sample.
bench: .venv/installed-dev
	$(BIN)/python benchmarks/extraction.py $(VIDEOS)
	$(BIN)/python benchmarks/extraction.py --encoder resnet50.tv_in1k --seconds 15 --paths auto,int8,torch $(VIDEOS)
	$(BIN)/python benchmarks/feed.py
	$(BIN)/python benchmarks/shapes.py $(firstword $(VIDEOS))
	$(BIN)/python benchmarks/heads.py
	$(BIN)/python benchmarks/backward.py
	$(BIN)/python benchmarks/finetune.py
	$(BIN)/python benchmarks/commands.py clip sample --python

# This installs nothing, so it works offline: in .venv if that is there, or else in $(PYTHON) as it is.
DEVICE ?= cuda
REPORT ?= gpu-check.md
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) benchmarks/gpu_check.py --device $(DEVICE) -o $(REPORT)

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip

.venv/installed: setup.cfg | $(BIN)/python
	$(INSTALL_TORCH)
	$(BIN)/pip install --editable '.[cpu]'
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/python
	$(INSTALL_TORCH)
	$(BIN)/pip install --editable '.[dev]'
	touch $@ .venv/installed
