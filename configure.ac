AC_PREREQ([2.69])
AC_INIT([trstub], [0.1.0])
AC_CONFIG_SRCDIR([base/error.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AC_CANONICAL_HOST
AM_INIT_AUTOMAKE([foreign subdir-objects -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AS_CASE([$host], [x86_64-*linux*], [],
	[AC_MSG_ERROR([trstub runs on x86-64 Linux only, and this is $host])])

AC_PROG_CC
AM_PROG_AS
AM_PROG_AR
AC_PROG_RANLIB

# TRSTUB_LIBRARY(VARIABLE, HEADER, LIBRARY, FUNCTION, DEBIAN-PACKAGE, [BEFORE-HEADER])
# Several of these libraries ship no pkg-config file, so all are found by linking.
AC_DEFUN([TRSTUB_LIBRARY], [
	found=no
	AC_CHECK_HEADER([$2], [AC_CHECK_LIB([$3], [$4], [found=yes])], [], [$6])
	AS_IF([test $found = no], [missing="$missing $5"])
	AC_SUBST([$1], [-l$3])])

missing=
TRSTUB_LIBRARY([IPT_LIBS], [intel-pt.h], [ipt], [pt_alloc_encoder], [libipt-dev])
TRSTUB_LIBRARY([ZYDIS_LIBS], [Zydis/Zydis.h], [Zydis], [ZydisDecoderDecodeInstruction],
	[libzydis-dev])
TRSTUB_LIBRARY([ZSTD_LIBS], [zstd.h], [zstd], [ZSTD_compressCCtx], [libzstd-dev])
TRSTUB_LIBRARY([XXHASH_LIBS], [xxhash.h], [xxhash], [XXH3_128bits], [libxxhash-dev])
TRSTUB_LIBRARY([ZLIB_LIBS], [zlib.h], [z], [crc32_z], [zlib1g-dev])
TRSTUB_LIBRARY([ELF_LIBS], [gelf.h], [elf], [elf_begin], [libelf-dev])
TRSTUB_LIBRARY([DW_LIBS], [elfutils/libdwfl.h], [dw], [dwfl_frame_reg], [libdw-dev])
TRSTUB_LIBRARY([IBERTY_LIBS], [libiberty/ansidecl.h], [iberty], [cplus_demangle_v3], [libiberty-dev])
TRSTUB_LIBRARY([PCRE2_LIBS], [pcre2.h], [pcre2-32], [pcre2_compile_32], [libpcre2-dev],
	[#define PCRE2_CODE_UNIT_WIDTH 32])
TRSTUB_LIBRARY([TRACEEVENT_LIBS], [traceevent/event-parse.h], [traceevent], [tep_alloc],
	[libtraceevent-dev])
TRSTUB_LIBRARY([READLINE_LIBS], [readline/rlconf.h], [readline], [readline], [libreadline-dev])
# Any Python's headers will do, since the module keeps to the stable ABI.
AC_ARG_VAR([PYTHON_INCLUDE], [the folder that holds Python.h])
AC_PATH_TOOL([PKG_CONFIG], [pkg-config])
AS_IF([test -n "$PYTHON_INCLUDE"], [],
	[test -z "$PKG_CONFIG"], [missing="$missing pkgconf"],
	[PYTHON_INCLUDE=`$PKG_CONFIG --cflags-only-I python3 2>/dev/null | sed 's/^-I//; s/ .*//'`])
test -f "$PYTHON_INCLUDE/Python.h" || missing="$missing python3-dev"
AS_IF([test -n "$missing"],
	[AC_MSG_ERROR([libraries are missing. On Debian or Ubuntu: apt-get install$missing])])

# TRSTUB_OPTIONAL(NAME, PKG-CONFIG-NAME, LEAST-VERSION, WHAT-NEEDS-IT)
# Without one of these, the build works, and what needs it says so when it is asked for.
AC_DEFUN([TRSTUB_OPTIONAL], [
	AC_ARG_WITH([$2], [AS_HELP_STRING([--without-$2], [build without $4])])
	AC_MSG_CHECKING([for $2])
	AS_IF([test "$with_$2" != no && $PKG_CONFIG --atleast-version=$3 $2],
		[AC_MSG_RESULT([yes])
		 AC_DEFINE([HAVE_LIB$1], [1], [Defined if $2 is used.])
		 AC_SUBST([$1_CFLAGS], [`$PKG_CONFIG --cflags-only-I $2 | sed 's/-I/-isystem /g'`])
		 AC_SUBST([$1_LIBS], [`$PKG_CONFIG --libs $2`])],
		[AC_MSG_RESULT([no])
		 AC_MSG_WARN([building without $4, for lack of $2 $3 or later. On Debian or Ubuntu: apt-get install $2-dev])])])
TRSTUB_OPTIONAL([TRACEFS], [libtracefs], [1.6], [-K, --system and kernel probes])
TRSTUB_OPTIONAL([BPF], [libbpf], [1.0], [the kernel's types])
TRSTUB_OPTIONAL([KDUMPFILE], [libkdumpfile], [0.5], [import --vmcore])
AS_IF([test -n "$KDUMPFILE_LIBS" && test -n "$BPF_LIBS"],
	[AC_DEFINE([HAVE_VMCORE], [1], [Defined if crash dumps can be read.])])

# Only `make check` needs these. The system's Python is the one that has the system's pytest.
TRSTUB_LIBRARY([CMOCKA_LIBS], [cmocka_pbc.h], [cmocka], [_cmocka_run_group_tests], [libcmocka-dev])
AS_IF([test -n "$missing"],
	[AC_MSG_WARN([the tests need cmocka. On Debian or Ubuntu: apt-get install$missing])])
AC_ARG_VAR([PYTEST_FLAGS], [what `make check' gives to pytest])
AC_PATH_PROG([TEST_PYTHON], [python3], [python3], [/usr/bin$PATH_SEPARATOR$PATH])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

AC_CONFIG_FILES([Makefile])
AC_CONFIG_LINKS([gdb-scripts/trstub_gdb.py:gdb-scripts/trstub_gdb.py
	gdb-scripts/trstub_history.py:gdb-scripts/trstub_history.py
	gdb-scripts/trstub_origin.py:gdb-scripts/trstub_origin.py
	gdb-scripts/trstub_record.py:gdb-scripts/trstub_record.py
	gdb-scripts/trstub_stub.py:gdb-scripts/trstub_stub.py])
AC_OUTPUT
