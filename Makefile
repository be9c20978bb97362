# Each target sets up what it needs under build/, and rebuilds when a source has changed.
#
#   make demo               a checked allreduce on a Tofu unit of 12 ranks
#   make train              a small GPT learns from a text file under DeepSpeed; TEXT=FILE
#   make test               the C and Python tests; MPI=mpich takes the other MPI
#   make test-frameworks    PyTorch, DeepSpeed and Megatron
#   make test-megatron-newest   the newest megatron-core on Python 3.12; needs micromamba
#   make test-old-torch     the backend on Python 3.9 with torch 2.1 and 1.13; needs micromamba
#   make test-new-torch     the backend and a DeepSpeed pipeline on torch 2.14; needs micromamba
#   make test-system        what needs root or the Debian packages in .ci/packages
#   make test-arm           the C tests, built for A64FX, under qemu
#   make lint, make format
#   make sanitize           the C tests and the extension under ASan and UBSan
#   make sanitize-threads   the C tests under ThreadSanitizer
#   make clean

PYTHON ?= python3
MPI ?= openmpi
PYTEST_ARGS ?=

B := build/$(shell $(PYTHON) -c 'import sys; print(sys.implementation.cache_tag)')
TOOLS := PATH="$(CURDIR)/$(B)/tools/bin:$$PATH"
WERROR := -Dwerror=$(if $(filter true,$(CI)),true,false)
INSTALL := -m pip install --quiet --no-compile

# Modules are compiled when first imported, and not again by every rank of every launch.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-c test-python test-frameworks test-system lint lint-c lint-python format
.PHONY: sanitize sanitize-build sanitize-threads test-arm venv venv-frameworks clean FORCE
.SECONDARY:
.DELETE_ON_ERROR:

demo: $(B)/$(MPI)/demo.ok
	@PATH="$(CURDIR)/$(B)/$(MPI)/bin:$$PATH" sh examples/demo.sh

test: test-c test-python

test-c: $(B)/wheel.ok
	$(TOOLS) meson test -C $(B)/meson --print-errorlogs

test-python: $(B)/$(MPI)/test.ok
	$(B)/$(MPI)/bin/pytest --ignore=tests/frameworks --ignore=tests/system $(PYTEST_ARGS)

test-frameworks test-system: test-%: $(B)/frameworks/test.ok
	$(B)/frameworks/bin/pytest tests/$* $(PYTEST_ARGS)

$(B)/arm/build.ninja: | $(B)/tools/build.ok
	$(TOOLS) meson setup $(@D) $(WERROR) -Dlibrary=disabled --cross-file cross/a64fx-gcc.ini

test-arm: $(B)/arm/build.ninja
	$(TOOLS) meson test -C $(B)/arm --print-errorlogs
	cross/check.sh $(B)/arm

clean:
	rm -rf build

# ---- One wheel, installed into a venv for each MPI and one with the frameworks ----

venv: $(B)/$(MPI)/test.ok
venv-frameworks: $(B)/frameworks/test.ok

$(B)/%/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)

$(B)/tools/build.ok: $(B)/tools/pyvenv.cfg pyproject.toml
	$(@D)/bin/python $(INSTALL) 'meson-python>=0.19' meson ninja cffi setuptools
	touch $@

# Checksums notice a deleted file too, which dates do not.
$(B)/sources: FORCE
	@mkdir -p $(@D)
	@find meson.* pyproject.toml c integrations pycoll -name __pycache__ -prune -o -type f \
		-exec cksum {} + | sort > $@.$$$$; cmp -s $@.$$$$ $@ && rm $@.$$$$ || mv $@.$$$$ $@

$(B)/wheel.ok: $(B)/tools/build.ok $(B)/sources
	rm -rf $(B)/wheel
	$(TOOLS) python -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir $(B)/wheel \
		--config-settings=build-dir=$(B)/meson --config-settings=setup-args=$(WERROR) .
	touch $@

# $(call install,EXTRAS) puts the wheel in the target's venv, in place of any earlier one.
define install
	$(@D)/bin/python $(INSTALL) --force-reinstall --no-deps $(B)/wheel/*.whl
	$(@D)/bin/python $(INSTALL) "$$(echo $(B)/wheel/*.whl)[$(1)]"
	touch $@
endef
comma := ,

$(B)/%/demo.ok: $(B)/%/pyvenv.cfg $(B)/wheel.ok
	$(call install,$*)

$(B)/%/test.ok: $(B)/%/pyvenv.cfg $(B)/wheel.ok
	$(call install,$*$(comma)test)

# First and alone: left to choose, pip takes the newest torch, with gigabytes of CUDA libraries.
$(B)/frameworks/torch.ok: $(B)/frameworks/pyvenv.cfg
	$(@D)/bin/python $(INSTALL) torch==2.13.0
	touch $@

$(B)/frameworks/test.ok: $(B)/frameworks/torch.ok $(B)/wheel.ok
	$(call install,openmpi$(comma)test-frameworks$(comma)lint)

# ---- Training ----

TEXT ?= LICENSE
RANKS ?= 2
CONDA ?= micromamba
NEWEST := build/megatron-newest
.PHONY: train test-megatron-newest

$(B)/frameworks/train.ok: $(B)/frameworks/torch.ok $(B)/wheel.ok
	$(call install,openmpi$(comma)deepspeed)

# The variables let the ranks share a few cores, also as root in a container.
train: $(B)/frameworks/train.ok
	OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMP_NUM_THREADS=1 \
		$(<D)/bin/mpiexec --oversubscribe -n $(RANKS) \
		$(<D)/bin/python examples/train_deepspeed.py --text "$$TEXT"
train: export TEXT := $(TEXT)

# PyPI's torch for Python 3.12 brings gigabytes of CUDA libraries; conda-forge's does not.
$(NEWEST)/torch.ok:
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge \
		python=3.12 pytorch-cpu=2.13 pip
	touch $@

test-megatron-newest: $(NEWEST)/torch.ok
	$(NEWEST)/bin/python $(INSTALL) --upgrade '.[openmpi,megatron,test]' megatron-core
	$(NEWEST)/bin/python -m pip list | grep -E '^(megatron.core|torch) '
	$(NEWEST)/bin/pytest tests/frameworks/test_megatron.py $(PYTEST_ARGS)

# ---- The versions of torch that Fugaku has ----

.PHONY: test-old-torch
test-old-torch: test-torch-2.1 test-torch-1.13

build/torch-%/torch.ok:
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge \
		python=3.9 pytorch-cpu=$* 'numpy<2' pip
	touch $@

test-torch-%: build/torch-%/torch.ok FORCE
	$(<D)/bin/python $(INSTALL) '.[openmpi,test]' 'numpy<2'
	$(<D)/bin/pytest tests/frameworks/backend $(PYTEST_ARGS)

# ---- The newest torch, whose CPU build is on conda-forge only ----

NEW_TORCH := build/new-torch
.PHONY: venv-new-torch test-new-torch
venv-new-torch: $(NEW_TORCH)/test.ok

$(NEW_TORCH)/torch.ok:
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge \
		python=3.13 pytorch-cpu=2.14 pip
	touch $@

$(NEW_TORCH)/test.ok: $(NEW_TORCH)/torch.ok $(B)/sources
	$(@D)/bin/python $(INSTALL) '.[openmpi,deepspeed,test]'
	touch $@

test-new-torch: $(NEW_TORCH)/test.ok
	$(NEW_TORCH)/bin/pytest tests/frameworks/backend \
		'tests/frameworks/test_deepspeed.py::test_losses_match_gloo[2-pipeline]' $(PYTEST_ARGS)

# ---- Lint, in the venv where mypy finds torch and clang-tidy finds mpi.h ----

LINT := $(B)/frameworks/bin
C_FILES = $(shell find benchmarks c examples tests -name '*.[ch]' -o -name '*.cpp')
TIDY := xargs -P 2 -I {} $(LINT)/clang-tidy --quiet {} -- -std=c11 -D_GNU_SOURCE -Ic -Ic/include

lint: lint-python lint-c

lint-python: $(B)/frameworks/test.ok
	$(LINT)/ruff check
	$(LINT)/ruff format --check
	$(LINT)/mypy
	$(LINT)/lint-imports --no-cache

lint-c: $(B)/frameworks/test.ok
	.ci/layers $(B)/meson/libcore.a.p/*.o $(B)/meson/c/python/libglue.a.p/*.o
	$(LINT)/clang-format --dry-run --Werror $(C_FILES)
	find c -name '*.c' ! -path 'c/sim/*' | $(TIDY) -isystem $(B)/frameworks/include \
		-isystem $$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')
	find c/sim -name '*.c' | $(TIDY) -DPYCOLL_SIMULATED
	echo c/transport/mpi/adapter.c | $(TIDY) -DPYCOLL_MPI_H -isystem $(B)/frameworks/include

format: $(B)/frameworks/test.ok
	$(LINT)/ruff check --fix-only
	$(LINT)/ruff format
	$(LINT)/clang-format -i $(C_FILES)

# ---- Sanitizers ----

SANITIZED := $(WERROR) -Dbuildtype=debugoptimized -Doptimization=1 -Db_lundef=false -Dlibrary=disabled
RUNTIME = $(shell $(CC) -print-file-name=libasan.so):$(shell $(CC) -print-file-name=libstdc++.so.6)

$(B)/address/build.ninja: | $(B)/tools/build.ok
	$(TOOLS) meson setup $(@D) $(SANITIZED) -Db_sanitize=address,undefined \
		-Dc_args=-fno-sanitize-recover=all -Dpython=true \
		--prefix=$(CURDIR)/$(@D)/site -Dpython.platlibdir=$(CURDIR)/$(@D)/site

$(B)/thread/build.ninja: | $(B)/tools/build.ok
	$(TOOLS) meson setup $(@D) $(SANITIZED) -Db_sanitize=thread

sanitize-build: $(B)/address/build.ninja
	rm -rf $(B)/address/site
	$(TOOLS) meson install -C $(B)/address --quiet

# Python and MPI leak by design, so only the C tests look for leaks.
sanitize: sanitize-build $(B)/$(MPI)/test.ok
	$(TOOLS) meson test -C $(B)/address --print-errorlogs
	LD_PRELOAD=$(RUNTIME) ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		PYTHONPATH=$(CURDIR)/$(B)/address/site \
		$(B)/$(MPI)/bin/pytest --ignore=tests/frameworks --ignore=tests/system \
		-m 'ranks and not unsanitized' $(PYTEST_ARGS)

# Without address randomisation, which on recent kernels leaves no room for TSan's shadow memory.
sanitize-threads: $(B)/thread/build.ninja
	$(TOOLS) setarch -R meson test -C $(B)/thread --print-errorlogs
