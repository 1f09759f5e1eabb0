# Each target is a script in ci/, whose first lines say what it takes.
export PREFIX DESTDIR COMPONENTDIR

.PHONY: all demo test lint soak fuzz bench package install install-user uninstall uninstall-user clean

all:
	ci/build

demo:
	ci/setup demo
	ci/build
	ci/demo

test lint package:
	ci/setup $@
	ci/$@

# The long forms of the tests that keep a daemon up.
soak:
	ci/setup test
	ci/build tests
	LONG=1 tests/c/run
	ci/fuzz 60

fuzz:
	ci/setup test
	ci/fuzz 300

bench:
	ci/setup test
	ci/build bench
	ci/bench

install install-user:
	ci/build if-needed
	ci/install $@

uninstall uninstall-user:
	ci/install $@

clean:
	cargo clean
