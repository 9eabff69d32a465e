# make        builds build/turing
# make run    builds it, downloads a small model and answers a prompt
# make test   runs every test
# make lint   runs the formatters' checks, the linters and the type checker

MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct
PROMPT ?= Explain in two sentences why the sky is blue.
CMAKE_FLAGS ?=

CONFIGURE = cmake -S . -B build -G Ninja --log-level=WARNING $(CMAKE_FLAGS)

.PHONY: all run test lint test-setup clean
.NOTPARALLEL:

all:
	@scripts/install-packages build
	@$(CONFIGURE) -DTURING_TESTS=OFF
	@cmake --build build

run: export TURING_PROMPT := $(value PROMPT)
run: all
	build/turing run '$(MODEL)' "$$TURING_PROMPT" </dev/null
	@echo "To chat: build/turing run $(MODEL)" >&2

test: test-setup
	cmake --build build
	ctest --test-dir build --output-on-failure --no-tests=error --progress -j $$(nproc)
	.venv/bin/pytest -q

lint: test-setup
	scripts/lint

test-setup:
	@scripts/install-packages build test
	@$(MAKE) --no-print-directory .venv/installed
	@$(CONFIGURE) -DTURING_TESTS=ON

.venv/installed: tests/requirements.txt
	@echo "Installing the tests' Python packages into .venv (several gigabytes, mostly PyTorch)"
	python3 -m venv .venv
	.venv/bin/pip install --quiet -r $<
	@touch $@

clean:
	rm -rf build
