PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
DEVICE ?= cuda
GPU_TESTS ?= tests/ops tests/kernels tests/memory $(foreach name,limits memory failures,tests/serving/test_$(name)*.py)

.PHONY: demo test test-kernels test-standin test-memory test-torch test-libraries test-samples test-recovery test-compatibility test-packaging test-deploy test-gpu check-gpu lint stubs methods bench

demo: $(READY)
	$(BIN)/gradwire demo

test: $(READY)
	$(BIN)/pip install --quiet -r tests/requirements.txt
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# The CUDA side on CPU tensors, under Triton's interpreter.
test-kernels: $(READY)
	$(BIN)/pip install --quiet -r tests/kernels/requirements.txt
	$(BIN)/pytest -n 2 --dist loadfile tests/kernels $(ARGS)

# A real server with --device cuda on torch's CUDA build, linked to stubs of NVIDIA's libraries. Needs gcc and binutils.
test-standin: $(READY)
	$(BIN)/python -m tests.standin.build
	$(BIN)/pytest -n 2 --dist worksteal tests/standin $(ARGS)

# Predicted memory beside measured peaks, and clients that share small servers and their replicas.
test-memory: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal tests/memory tests/sharing $(ARGS)

# The torch device on torch's own table of ops, torch_geometric, large models and dying replicas.
test-torch: $(READY)
	$(BIN)/pip install --quiet -r tests/torch_slow/requirements.txt
	$(BIN)/pytest -n 2 --dist loadfile tests/torch_slow $(ARGS)

# Training scripts of real libraries under `gradwire run`. neuraloperator's own requirements include a telemetry service.
test-libraries: $(READY)
	$(BIN)/pip install --quiet -r tests/libraries/requirements.txt
	$(BIN)/pip install --quiet --no-deps neuraloperator==2.0.0
	$(BIN)/pytest -n 2 tests/libraries $(ARGS)

# Servers killed at every phase of a run, and 100,000 steps.
test-recovery: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile tests/recovery $(ARGS)

# torch's own samples for every op that a method offers by name.
test-samples: $(READY)
	$(BIN)/pip install --quiet -r tests/samples/requirements.txt
	$(BIN)/pytest -n 2 tests/samples $(ARGS)

# Each release's doc snippets, examples and pickles on today's code, and its client on today's server. Needs the git history.
test-compatibility: $(READY)
	$(BIN)/pytest -n 2 tests/compatibility $(ARGS)

# Installs into new environments, so it needs a package index.
test-packaging: $(READY)
	$(BIN)/pytest -n 2 tests/packaging $(ARGS)

# Needs root. docs/deploy.md says how to install the programs.
test-deploy: export PATH := $(CURDIR)/$(BIN):$(PATH):$(CURDIR)/.tools/deploy/bin
test-deploy: $(READY)
	scripts/need.sh buildah debootstrap docker-compose etcd hadolint kube-apiserver kube-controller-manager \
	  kubectl kustomize nginx openssl pgrep unshare
	GRADWIRE_TEST_NO_SKIPS=1 $(BIN)/pytest -n 2 --dist loadfile tests/deploy_slow $(ARGS)

# Uses the packages of $(PYTHON), and no network. WHEELS names a folder with those that it lacks.
test-gpu:
	GRADWIRE_TEST_DEVICE=$(DEVICE) $(PYTHON) scripts/from_checkout.py --device $(DEVICE) \
	  $(if $(WHEELS),--wheels $(WHEELS)) --needs hypothesis,ml_dtypes,pytest,pytest-timeout -- \
	  -m pytest $(GPU_TESTS) $(ARGS)

# The short form: the op table, then our kernels beside torch's and CuPy's on the same device.
check-gpu:
	$(MAKE) --no-print-directory test-gpu ARGS='-q $(ARGS)' GPU_TESTS='tests/kernels/test_table.py \
	  tests/kernels/test_medians.py tests/ops/test_table.py::test_every_sample_in_every_layout'
	$(PYTHON) scripts/from_checkout.py --device $(DEVICE) $(if $(WHEELS),--wheels $(WHEELS)) -- \
	  -m benchmarks.gpu --device $(DEVICE)

# Needs buf on PATH.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/methods.py --check
	buf lint
	scripts/check-stubs.sh

stubs:
	scripts/stubs.sh

methods: $(READY)
	$(BIN)/python scripts/methods.py

bench:
	benchmarks/run.sh $(ARGS)

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e '.[server]'
	touch $@
