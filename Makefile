# Each target installs what it needs into .venv, at the versions in constraints.txt.

PYTHON ?= python3
PORT ?= 8000
# A folder of real heads for the benchmarks. If there is none, heads are generated.
HEADS ?= $(wildcard ../shared/real)
# The conformance cases and their runner, which are kept outside this repository.
CONFORMANCE ?= ../shared/conformance
# MXNet, a peer for `make bench` and `make record`, needs Python 3.9. Without it, `make bench` leaves MXNet out.
MXNET_PYTHON ?= python3.9
MXNET = $(shell $(MXNET_PYTHON) -V >/dev/null 2>&1 && echo .venv-mxnet/.ready)

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo test lint serve serve-emulated conformance bench trials traffic gpu-check record clean

demo: .venv/.base
	$(BIN)/boxwright demo

test: .venv/.with-dev
	$(BIN)/pytest -q -n 3

lint: .venv/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

serve: .venv/.base
	$(BIN)/boxwright serve --port $(PORT)

serve-emulated: .venv/.with-dev
	BOXWRIGHT_PORT=$(PORT) exec $(BIN)/python -m tests.emulator.serve

conformance: .venv/.with-dev
	$(BIN)/python -m tests.conformance $(CONFORMANCE)
	$(BIN)/python -m tests.real_heads $(CONFORMANCE)

bench: .venv/.with-bench $(MXNET)
	OMP_NUM_THREADS=1 $(BIN)/python -W "ignore:No ccache" -m benchmarks $(HEADS)
	OMP_NUM_THREADS=1 $(BIN)/python -W "ignore:No ccache" -m benchmarks.network $(HEADS)
	$(BIN)/python -m benchmarks.eval_memory $(HEADS)

trials: .venv/.with-dev
	$(BIN)/python -m benchmarks.trials $(HEADS)

traffic: .venv/.with-dev
	$(BIN)/python -m tests.emulator.traffic $(HEADS)

# This one installs nothing: PYTHON must have NumPy, pytest, and the CuPy and PyTorch that suit the machine's driver.
gpu-check:
	PYTHONPATH=kernels$(if $(PYTHONPATH),:$(PYTHONPATH)) $(PYTHON) -m tests.gpu_check $(HEADS)

record: .venv/.with-bench .venv-mxnet/.ready
	$(BIN)/python -m tests.recorded.record_paddle
	.venv-mxnet/bin/python -m tests.recorded.record_mxnet

clean:
	rm -rf .venv .venv-mxnet demo.png

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: set PYTHON.")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/.with-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	@touch $@ .venv/.base

.venv-mxnet/.ready:
	$(MXNET_PYTHON) -m venv .venv-mxnet
	.venv-mxnet/bin/python -m pip install --quiet --disable-pip-version-check mxnet==1.9.1 numpy==1.23.5
	@touch $@
