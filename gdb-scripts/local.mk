# The module, its type stub and the GDB commands stay together, in the build tree and installed.
scriptsexecdir = $(pkglibdir)
scriptsexec_PROGRAMS = gdb-scripts/trstub.abi3.so
dist_scriptsexec_DATA = gdb-scripts/trstub.pyi gdb-scripts/trstub_gdb.py \
	gdb-scripts/trstub_history.py gdb-scripts/trstub_origin.py \
	gdb-scripts/trstub_record.py gdb-scripts/trstub_stub.py

gdb_scripts_trstub_abi3_so_SOURCES = \
	gdb-scripts/module.c gdb-scripts/module.h \
	gdb-scripts/module_calls.c
gdb_scripts_trstub_abi3_so_CPPFLAGS = $(AM_CPPFLAGS) -isystem $(PYTHON_INCLUDE)
gdb_scripts_trstub_abi3_so_CFLAGS = $(AM_CFLAGS) $(PIC_CFLAGS)
# GDB has its own libiberty and xmalloc, and ours must not be mixed with them.
gdb_scripts_trstub_abi3_so_LDFLAGS = -shared -Wl,--exclude-libs,ALL -Wl,-Bsymbolic -Wl,--as-needed
gdb_scripts_trstub_abi3_so_LDADD = $(DECODER_LIBS)

PIC_CFLAGS = -fPIC -fno-semantic-interposition
libbase_a_CFLAGS = $(AM_CFLAGS) $(PIC_CFLAGS)
libdecoder_a_CFLAGS = $(AM_CFLAGS) $(PIC_CFLAGS)
