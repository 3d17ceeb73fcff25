libserver_a_SOURCES += \
	server/probe/compile/binary.c server/probe/compile/binary.h \
	server/probe/compile/bytecode.c server/probe/compile/bytecode.h \
	server/probe/compile/compile.c server/probe/compile/compile.h \
	server/probe/compile/containers.c server/probe/compile/containers.h \
	server/probe/compile/convention.c server/probe/compile/convention.h \
	server/probe/compile/expression.c server/probe/compile/expression.h \
	server/probe/compile/names.c \
	server/probe/compile/routine.c server/probe/compile/routine.h \
	server/probe/compile/signatures.c server/probe/compile/signatures.h \
	server/probe/compile/syntax.c server/probe/compile/syntax.h \
	server/probe/compile/types.c server/probe/compile/types.h \
	server/probe/compile/value.c server/probe/compile/value.h \
	server/probe/compile/variable_location.c server/probe/compile/variable_location.h
