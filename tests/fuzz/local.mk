# A second build, in sanitized/, by clang with AddressSanitizer and UBSan: the fuzz targets, and the
# unit tests again. It has rules of its own, since automake knows only one compiler.
FUZZ_CC = clang
FUZZ_SECONDS = 600
FUZZ_TARGETS = agent core packets perf text trace
SANITIZE = -fsanitize=address,undefined -fno-sanitize-recover=all
# Small functions stay functions, so that coverage names them.
SANITIZED_CFLAGS = -O1 -fno-inline-functions -gline-tables-only -gdwarf-4 -fno-omit-frame-pointer

sanitized_sources = $(libbase_a_SOURCES) $(libdecoder_a_SOURCES) $(libserver_a_SOURCES) \
	$(filter-out %/main.c,$(trview_SOURCES))
sanitized_objects = $(patsubst %.c,sanitized/%.o,$(filter %.c,$(sanitized_sources))) \
	$(patsubst %.S,%.o,$(filter %.S,$(sanitized_sources)))
sanitized_libs = sanitized/all.a $(filter-out %.a,$(SERVER_LIBS)) $(READLINE_LIBS) \
	$(KDUMPFILE_LIBS) -pthread
fuzz_programs = $(FUZZ_TARGETS:%=sanitized/fuzz-%)
# every_stop traces itself, as LeakSanitizer also must.
sanitized_units = $(patsubst tests/unit/%,sanitized/unit-%, \
	$(filter-out %/every_stop,$(filter tests/unit/%,$(check_PROGRAMS))))

sanitized/%.o: %.c
	@$(MKDIR_P) $(@D)
	$(AM_V_CC)$(FUZZ_CC) -I. $(AM_CPPFLAGS) $(CPPFLAGS) $(AM_CFLAGS) $(SANITIZED_CFLAGS) $(SANITIZE) \
		-fsanitize=fuzzer-no-link -MMD -MP -c -o $@ $<
sanitized/server/process/syscall_table.o: syscall_list.inc
-include $(wildcard sanitized/*/*.d sanitized/*/*/*.d sanitized/*/*/*/*.d)
.PRECIOUS: sanitized/%.o

sanitized/all.a: $(sanitized_objects)
	$(AM_V_AR)rm -f $@ && $(AR) qcs $@ $^

# The wrappers, in harness.c, keep an input from naming the files that are read or written.
$(fuzz_programs): sanitized/fuzz-%: sanitized/tests/fuzz/%.o sanitized/tests/fuzz/harness.o \
		sanitized/all.a
	$(AM_V_CCLD)$(FUZZ_CC) $(SANITIZE) -fsanitize=fuzzer $(LDFLAGS) -o $@ $(filter %.o,$^) \
		-Wl,--wrap=open_regular_file,--wrap=session_open_log $(sanitized_libs)

$(sanitized_units): sanitized/unit-%: sanitized/tests/unit/%.o sanitized/all.a
	$(AM_V_CCLD)$(FUZZ_CC) $(SANITIZE) $(LDFLAGS) -o $@ $< $(sanitized_libs) $(CMOCKA_LIBS)

.PHONY: fuzz sanitized-programs sanitized-if-possible clean-sanitized
sanitized-programs: $(fuzz_programs) $(sanitized_units)

# Without clang and its runtime, the tests that need these programs skip.
check-local: sanitized-if-possible
sanitized-if-possible: all
	@$(MKDIR_P) sanitized
	@if echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' | \
		$(FUZZ_CC) $(SANITIZE) -fsanitize=fuzzer -o sanitized/trial -xc - 2>/dev/null; then \
		rm sanitized/trial && $(MAKE) $(AM_MAKEFLAGS) sanitized-programs; fi

# Each target for FUZZ_SECONDS of CPU time, for example: make fuzz FUZZ_TARGETS=trace FUZZ_SECONDS=60
fuzz: all $(fuzz_programs)
	TRSTUB_BUILD=$(abs_builddir) PYTHONPATH=$(abs_srcdir)/tests $(TEST_PYTHON) -B -m fuzz.campaign \
		$(FUZZ_SECONDS) $(FUZZ_TARGETS)

clean-local: clean-sanitized
clean-sanitized:
	rm -rf sanitized

EXTRA_DIST += tests/fuzz
