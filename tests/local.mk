# A unit test is one line here: it is built from the .c file of its name, with every library.
# tests/project/test_unit.py runs them all.
check_PROGRAMS += tests/unit/agent
check_PROGRAMS += tests/unit/block_log
check_PROGRAMS += tests/unit/block_summary
check_PROGRAMS += tests/unit/call_clock
check_PROGRAMS += tests/unit/code_watch
check_PROGRAMS += tests/unit/gdb_trace
check_PROGRAMS += tests/unit/insn
check_PROGRAMS += tests/unit/options
check_PROGRAMS += tests/unit/packet
check_PROGRAMS += tests/unit/hardware
check_PROGRAMS += tests/unit/path_table
check_PROGRAMS += tests/unit/hw_trace
check_PROGRAMS += tests/unit/registers
check_PROGRAMS += tests/unit/relocation
check_PROGRAMS += tests/unit/ring_log
check_PROGRAMS += tests/unit/round_trips
check_PROGRAMS += tests/unit/symbols
check_PROGRAMS += tests/unit/syscall_outputs
check_PROGRAMS += tests/unit/trace

check_PROGRAMS += tests/unit/every_stop
tests_unit_every_stop_LDFLAGS = -Wl,--wrap=ptrace,--wrap=tracer_interrupt_later,--wrap=profile_sample

check_PROGRAMS += tests/recorders/count_calls

# Benchmarks are built with the tests, so that they keep compiling, and are run by hand.
check_PROGRAMS += tests/bench/pt_decode

LDADD = $(SERVER_LIBS) $(CMOCKA_LIBS)

EXTRA_DIST += .ci .clang-format .clang-tidy .flake8 examples mypy.ini quickstart \
	$(wildcard $(srcdir)/tests/*.py $(srcdir)/tests/*.ini $(srcdir)/tests/unit/*.h) \
	tests/cores tests/debugging tests/files tests/kernel tests/probes tests/project tests/recorders \
	tests/safety tests/transparency tests/values tests/views tests/whole_runs \
	tests/bench tests/fixtures tests/gdb-suite.tsv tests/harness tests/programs tests/simulator tests/tools
CLEANFILES += tests/results.xml

.PHONY: lint test-programs
test-programs: all
	$(MAKE) $(AM_MAKEFLAGS) $(check_PROGRAMS)

# Choose tests with, for example, make check PYTEST_FLAGS='-k signal'
check-local: test-programs
	@$(TEST_PYTHON) -c 'import pytest, xdist' 2>/dev/null || { echo "The tests need pytest." \
		"On Debian or Ubuntu: apt-get install python3-pytest python3-pytest-xdist" >&2; exit 1; }
	TRSTUB_BUILD=$(abs_builddir) $(TEST_PYTHON) -B -m pytest -q -n auto --maxprocesses 8 \
		--junitxml=tests/results.xml $(PYTEST_FLAGS) $(srcdir)/tests

lint:
	TRSTUB_BUILD=$(abs_builddir) $(srcdir)/tests/tools/lint $(FILES)

# These take too long for `make check`, or download another GDB.
.PHONY: check-gdb-suite check-gdb-reverse check-newest-gdb check-debian-13 check-install check-linkers
check-linkers:
	TRSTUB_ALL_LINKERS=1 $(MAKE) check PYTEST_FLAGS='-k test_linkers'

check-gdb-suite:
	GDB_SUITE=all $(MAKE) check PYTEST_FLAGS='-k test_gdb_suite'

.PHONY: check-kernel
check-kernel:
	TRSTUB_GUEST=1 $(MAKE) check PYTEST_FLAGS='-n 0 -k test_in_guest'

.PHONY: check-leaks
check-leaks:
	REAL_LEAKS=1 $(MAKE) check PYTEST_FLAGS='-k loses_what_valgrind_says'

check-gdb-reverse:
	GDB_SUITE=all $(MAKE) check PYTEST_FLAGS='-k test_gdb_reverse'

check-newest-gdb:
	micromamba create -qy -p $(abs_builddir)/newest-gdb -c conda-forge gdb
	NEWEST_GDB=$(abs_builddir)/newest-gdb/bin/gdb $(MAKE) check PYTEST_FLAGS='-k newest_gdb'

# Bare roots of Debian are kept here, and each run uses copies.
DEBIAN_ROOTS = /var/tmp/trstub-debian
check-debian-13:
	$(srcdir)/tests/tools/in-debian trixie $(DEBIAN_ROOTS)-13 check "$(PYTEST_FLAGS)"

check-install:
	$(srcdir)/tests/tools/in-debian bookworm $(DEBIAN_ROOTS)-12 install

# `make distcheck` is about what the archive holds, so it runs the tests that use the most files.
# For them all, give it DISTCHECK_TESTS=
DISTCHECK_TESTS = -k "test_unit or test_install or test_manual or test_layers or test_example"
AM_DISTCHECK_CONFIGURE_FLAGS = --enable-werror PYTEST_FLAGS='$(DISTCHECK_TESTS)'
