PYTHON ?= python3
BIN := .venv/bin
# make test-full installs MinIO, Azurite and Kubernetes here; those already on the PATH do as well.
export PATH := $(PATH):$(CURDIR)/.tools/minio/bin:$(CURDIR)/.tools/azurite/node_modules/.bin:$(CURDIR)/.tools/kubernetes/bin

.PHONY: install demo test test-full test-crds lint docs reference bench install-test install-full install-bench

install: .venv/installed
install-test: .venv/tokenizers
# Safe under make -j: no two recipes write to one folder at the same time.
install-full: install-test .venv-mosaic/installed .venv-trainers/installed .venv-bare/installed .venv-skinny/installed \
	.venv-node/installed .tools/minio .tools/azurite .tools/kubernetes
install-bench: install-test .venv-bench/installed .venv-mosaic/installed .tools/minio

demo: install
	$(BIN)/python jobs/demo.py build/demo

test: install-test
	$(BIN)/pytest -m "not full" --numprocesses 2 --dist loadfile

test-full: install-full
	$(BIN)/pytest -m full --numprocesses 2 --dist loadfile

# KUBERAY is a clone of github.com/ray-project/kuberay. It is checked before anything is installed.
CRDS = $(or $(KUBERAY),$(error set KUBERAY to a clone of KubeRay, as in: make test-crds KUBERAY=../kuberay))/ray-operator/config/crd/bases
test-crds:
	@test -d "$(CRDS)" || { echo "$(CRDS) does not exist. Set KUBERAY to a clone of KubeRay." >&2; exit 2; }
	$(MAKE) install-test .tools/kubernetes
	@command -v kube-apiserver >/dev/null || { echo "kube-apiserver is missing. Put it or micromamba on the PATH." >&2; exit 2; }
	KUBERAY_CRD_DIR="$(CRDS)" $(BIN)/pytest tests/submission/test_kubernetes.py

docs: install
	$(BIN)/mkdocs build --strict

reference: install
	$(BIN)/python scripts/write_reference.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install-bench
	$(BIN)/python benchmarks/build_speed.py "$(or $(CORPUS),$(error set CORPUS to a folder of JSONL))" \
		--peer-python .venv-bench/bin/python
	$(BIN)/python benchmarks/shapes_speed.py "$(CORPUS)"
	$(BIN)/python benchmarks/books.py "$(CORPUS)"
	$(BIN)/python benchmarks/conversations_speed.py "$(CORPUS)"
	$(BIN)/python benchmarks/large_plan.py "$(CORPUS)"
	$(BIN)/python benchmarks/dispatch.py
	$(BIN)/python benchmarks/incremental.py "$(CORPUS)"
	$(BIN)/python benchmarks/incremental.py "$(CORPUS)" --dedup near
	$(BIN)/python benchmarks/curation_speed.py "$(CORPUS)" --peer-python .venv-bench/bin/python
	$(BIN)/python benchmarks/dedup_scale.py "$(CORPUS)"
	$(BIN)/python benchmarks/dedup_accuracy.py "$(CORPUS)"
	$(BIN)/python benchmarks/gopher_agreement.py "$(CORPUS)" --peer-python .venv-bench/bin/python
	$(BIN)/python benchmarks/small_build.py "$(CORPUS)"
	$(BIN)/python benchmarks/loader_speed.py "$(CORPUS)" --peer-python .venv-mosaic/bin/python
	$(BIN)/python benchmarks/loader_reads.py "$(CORPUS)"
	$(BIN)/python benchmarks/shuffle_quality.py "$(CORPUS)"
	$(BIN)/python benchmarks/lengths_speed.py "$(CORPUS)"
	$(BIN)/python benchmarks/repacking.py "$(CORPUS)"

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv/tokenizers: scripts/fetch_tokenizers.py | .venv/installed
	$(BIN)/python $<
	touch $@

# mosaicml-streaming pins old numpy and transformers, and imports torchvision.
.venv-mosaic/installed:
	$(PYTHON) -m venv .venv-mosaic
	.venv-mosaic/bin/pip install --quiet mosaicml-streaming==0.13.0 torch==2.14.1 torchvision==0.29.1
	touch $@

# torchtitan pins old datasets and pyarrow. It comes without its GPU kernels, so what it imports is listed.
.venv-trainers/installed: pyproject.toml
	$(PYTHON) -m venv .venv-trainers
	.venv-trainers/bin/pip install --quiet --no-compile --editable . torch==2.13.0 lightning==2.6.6 ai2-olmo-core==3.0.0 \
		"datasets<4.8" "pyarrow<26" attn-gym==0.0.17 einops grain==0.2.18 pillow renderers==0.1.12 \
		spmd_types==0.3.1 tensorboard torch_checkpointing==0.1.1 torch_remat==0.2.2
	.venv-trainers/bin/pip install --quiet --no-compile --no-deps torchtitan==0.4.0
	touch $@

# Only what raypipe declares, as a user would get it, and its build backend. A test installs raypipe.
.venv-bare/installed: pyproject.toml
	$(PYTHON) -m venv .venv-bare
	.venv-bare/bin/pip install --quiet . hatchling
	.venv-bare/bin/pip uninstall --quiet --yes raypipe
	touch $@

# raypipe-skinny's dependencies at their lower bounds, and its build backend. A test installs raypipe-skinny.
# The extras are in a folder of their own, so that tests can run with and without them.
.venv-skinny/installed: skinny/pyproject.toml scripts/lower_bounds.py
	$(PYTHON) -m venv --clear .venv-skinny
	$(PYTHON) scripts/lower_bounds.py > .venv-skinny/bounds.txt
	$(PYTHON) scripts/lower_bounds.py s3 tokenizers | grep -vxFf .venv-skinny/bounds.txt > .venv-skinny/extras.txt
	.venv-skinny/bin/pip install --quiet --no-compile --requirement .venv-skinny/bounds.txt torch==2.13.0 hatchling
	.venv-skinny/bin/pip install --quiet --no-compile --requirement .venv-skinny/extras.txt \
		--constraint .venv-skinny/bounds.txt --target .venv-skinny/extras
	touch $@

# A cluster's node that has Ray and nothing else, and wheels from which a job installs the rest.
.venv-node/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-node
	.venv-node/bin/pip wheel --quiet --wheel-dir .tools/wheels .
	rm .tools/wheels/raypipe-*
	.venv-node/bin/pip install --quiet --no-index --find-links .tools/wheels "ray[default]"
	touch $@

# datatrove's Gopher filters and MinHash stages need spacy, and an xxhash before 4.
.venv-bench/installed: Makefile
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet datatrove==0.10.1 "tokenizers>=0.23,<0.24" orjson regex spacy "xxhash<4"
	touch $@

.tools/minio:
	command -v minio || ! command -v micromamba || micromamba create --quiet --yes -p $(CURDIR)/$@ -c conda-forge minio-server

# The last release that runs on Node.js 20.
.tools/azurite:
	command -v azurite-blob || ! command -v npm || npm install --prefix $(CURDIR)/$@ --silent --no-package-lock \
		--no-audit --no-fund --ignore-scripts azurite@3.35.0

# After MinIO, since two runs of micromamba would share its package cache.
.tools/kubernetes: | .tools/minio
	command -v kube-apiserver || ! command -v micromamba || micromamba create --quiet --yes -p $(CURDIR)/$@ \
		-c conda-forge etcd kubernetes-server kubernetes-client
