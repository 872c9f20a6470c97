# demo       Trains a small model through a private server.
# test       The quick tests. ARGS goes to pytest.
# test-all   Those, and each of the SUITES below. `make test-<suite>` runs one.
# lint       Style, types, import rules, and whether the generated files are current. Needs buf on PATH.
# generate   Writes the generated files again, after a change to a .proto file or to an op's record.
# bench      Times gradwire beside its peers.
# check-gpu  The op table on a GPU, then our kernels beside torch's and CuPy's.

PYTHON ?= python3
DEVICE ?= cuda
BIN := .venv/bin
READY := .venv/ready
INSTALL := $(BIN)/pip install --quiet
WORKERS = 2
PYTEST = $(BIN)/pytest -n $(WORKERS)
SUITES := slow kernels standin memory torch libraries samples recovery compatibility packaging

# The tests start hundreds of processes, each of which would otherwise compile our modules anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint generate bench check-gpu $(SUITES:%=test-%) test-deploy test-gpu
# Suites that ran side by side would share one environment's installs, and upset each other's measurements.
.NOTPARALLEL:

demo: $(READY)
	$(BIN)/gradwire demo

# These tests often wait, for a process to start or a timer to fire, so a third worker keeps two cores busy.
test test-slow: WORKERS = 3
test: .venv/tests/installed
	$(PYTEST) --dist loadfile -m 'not slow' $(ARGS)

test-all: test $(SUITES:%=test-%)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/methods.py --check
	buf lint
	scripts/check-stubs.sh

generate: $(READY)
	scripts/stubs.sh
	$(BIN)/python scripts/methods.py

bench:
	benchmarks/run.sh $(ARGS)

# A suite is its folder of tests/, unless TESTS says otherwise. DIST is how pytest-xdist deals its tests out.
TESTS = tests/$*
DIST = worksteal
$(SUITES:%=test-%): test-%: $(READY)
	$(PYTEST) --dist $(DIST) $(TESTS) $(ARGS)

# What `make test` leaves out of its own folders: gigabytes, slow links, the fuzzer, and the long tails of random tests.
test-slow: .venv/tests/installed
test-slow: TESTS = -m slow
test-slow: DIST = loadfile

# The CUDA side on CPU tensors, under Triton's interpreter.
test-kernels: .venv/tests/kernels/installed

# A real server with --device cuda on torch's CUDA build, linked to stubs of NVIDIA's libraries. Needs gcc and binutils.
test-standin: .tools/standin/built

# Clients that share small servers and their replicas, and predicted memory beside measured peaks.
# The longest test is among the former, so they go first.
test-memory: TESTS = tests/sharing tests/memory

# The torch device on torch's own table of ops, torch_geometric, large models and dying replicas.
test-torch: .venv/tests/torch_slow/installed
test-torch: TESTS = tests/torch_slow

# Training scripts of real libraries under `gradwire run`.
test-libraries: .venv/tests/libraries/installed .venv/neuraloperator

# torch's own samples for every op that a method offers by name.
test-samples: .venv/tests/samples/installed

# test-recovery kills servers at every phase of a run, and takes 100,000 steps.
# test-compatibility runs each release's docs, examples, pickles and client on today's code. It needs the git history.
# test-packaging installs into new environments, so it needs a package index.

# Needs root, so it is no part of test-all. docs/deploy.md says how to install the programs.
test-deploy: export PATH := $(CURDIR)/$(BIN):$(PATH):$(CURDIR)/.tools/deploy/bin
test-deploy: $(READY)
	scripts/need.sh buildah debootstrap docker-compose etcd hadolint kube-apiserver kube-controller-manager \
	  kubectl kustomize nginx openssl pgrep unshare
	GRADWIRE_TEST_NO_SKIPS=1 $(PYTEST) --dist loadfile tests/deploy_slow $(ARGS)

# The GPU's targets use the packages of $(PYTHON), and no network. WHEELS names a folder with those that it lacks.
FROM_CHECKOUT = $(PYTHON) scripts/from_checkout.py --device $(DEVICE) $(if $(WHEELS),--wheels $(WHEELS))
GPU_PYTEST = GRADWIRE_TEST_DEVICE=$(DEVICE) $(FROM_CHECKOUT) --needs hypothesis,ml_dtypes,pytest,pytest-timeout -- -m pytest
GPU_TESTS ?= tests/ops tests/kernels tests/memory $(foreach name,limits memory failures,tests/serving/test_$(name)*.py)

test-gpu:
	$(GPU_PYTEST) $(GPU_TESTS) $(ARGS)

check-gpu:
	$(GPU_PYTEST) -q tests/kernels/test_table.py tests/kernels/test_medians.py \
	  tests/ops/test_table.py::test_every_sample_in_every_layout $(ARGS)
	$(FROM_CHECKOUT) -- -m benchmarks.gpu --device $(DEVICE)

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) -r requirements-dev.txt -e '.[server]'
	touch $@

# The tests import little of these packages, and compiling all of them would take most of the install's time.
.venv/%/installed: %/requirements.txt $(READY)
	$(INSTALL) --no-compile -r $<
	mkdir -p $(@D) && touch $@

# Its own requirements include a telemetry service.
.venv/neuraloperator: $(READY)
	$(INSTALL) --no-deps neuraloperator==2.0.0
	touch $@

.tools/standin/built: $(addprefix tests/standin/,requirements.txt build.py standin.h runtime.c libraries.c) | $(READY)
	$(BIN)/python -m tests.standin.build
	touch $@
