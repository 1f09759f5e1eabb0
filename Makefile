# Each target is a script in ci/, whose first lines say what it takes.
export PREFIX DESTDIR COMPONENTDIR

.PHONY: all spank demo demo-rdma test check lint format soak fuzz bench package install install-user uninstall uninstall-user clean

all:
	ci/build

spank:
	ci/build spank

demo:
	ci/setup demo
	ci/build
	ci/demo
	@echo
	tests/interfaces/demo

# Two virtual nodes with a real RDMA stack.
demo-rdma:
	ci/setup rig
	ci/build
	tests/rig/setup
	tests/rig/demo

test lint:
	ci/setup $@
	ci/$@

package:
	ci/setup package
	ci/build
	ci/package

# The lints, and the tests that need no launcher.
check:
	ci/setup lint
	ci/test quick

format:
	ci/setup lint
	ci/lint fix

# The long forms of the suites.
soak:
	LONG=1 ci/setup test
	ci/build tests
	status=0; for suite in tests/c/run tests/launch/cluster tests/programs/run tests/interfaces/run tests/rig/run tests/aarch64/run; do LONG=1 $$suite || status=1; done; exit $$status
	LONG=1 cargo test --locked -p nearnic --test links
	ci/fuzz 60

fuzz:
	ci/setup test
	ci/fuzz 300

bench:
	ci/setup test
	ci/build bench
	status=0; for bench in ci/bench $(wildcard tests/bench/*.bench tests/*/bench); do $$bench || status=1; done; exit $$status

install install-user:
	ci/build if-needed
	ci/install $@

uninstall uninstall-user:
	ci/install $@

clean:
	cargo clean
