# Debian's Python, which has the packages that lab/install.sh adds.
PYTHON := /usr/bin/python3
CXX_SOURCES = $(shell find src tests bench -name '*.cpp' -o -name '*.h')
SEED := $(shell date +%s)
FAULTS := 500
SANITIZERS := address thread
export PYTHONDONTWRITEBYTECODE := 1

.PHONY: shunt package demo test soak sanitize bench lint test-build lab

shunt: build/build.ninja
	cmake --build --preset release

package: shunt
	lab/install.sh package
	cd build && cpack

demo: shunt lab
	$(PYTHON) -m lab.demo

test: test-build
	PYTEST_ADDOPTS="$$PYTEST_ADDOPTS $$PYTEST_FLAGS" ctest --preset test

soak: shunt lab
	lab/install.sh test
	SHUNT_SOAK_SEED=$(SEED) SHUNT_SOAK_FAULTS=$(FAULTS) $(PYTHON) -m pytest -v --thorough \
	  tests/soak -k "$(subst $() , or ,$(KINDS:%=test_%))" $(PYTEST_FLAGS)

sanitize: lab
	lab/install.sh test
	for name in $(SANITIZERS); do \
	  cmake --preset $$name && cmake --build --preset $$name && \
	  tests/soak/sanitize.sh $$name $(SHARES) || exit; \
	done

bench: test-build
	@$(PYTHON) -m bench $(BENCHES)

lint: test-build
	clang-format-22 --dry-run --Werror $(CXX_SOURCES)
	$(PYTHON) -m black --check --quiet --diff lab bench tests
	$(PYTHON) -m flake8 lab bench tests
	$(PYTHON) -m mypy --strict --cache-dir build/mypy lab bench
	shellcheck .ci/run lab/*.sh tests/soak/*.sh examples/shards/*.sh
	$(PYTHON) /usr/bin/run-clang-tidy-22 -p build -quiet -extra-arg=-Wno-error \
	  > build/tidy.log 2>&1 || { cat build/tidy.log; exit 1; }

test-build: lab
	lab/install.sh test
	cmake --preset test $(CMAKE_FLAGS) > /dev/null
	cmake --build --preset test

lab: build/build.ninja
	lab/install.sh lab

build/build.ninja: $(wildcard lab/packages/*.txt)
	lab/install.sh build
	cmake --preset release $(CMAKE_FLAGS)
