libserver_a_SOURCES += \
	server/process/abandon.c \
	server/process/attach.c \
	server/process/breakpoint.c \
	server/process/call_batch.c server/process/call_batch.h \
	server/process/call_batch_code.S \
	server/process/call_path.c server/process/call_path.h \
	server/process/channel.c server/process/channel.h \
	server/process/driver.h \
	server/process/event.h \
	server/process/fatal.c server/process/fatal.h \
	server/process/futex_wait.c \
	server/process/guard.c server/process/guard.h \
	server/process/inject.c \
	server/process/internal.h \
	server/process/launch.c \
	server/process/lifecycle.c \
	server/process/lookup.c \
	server/process/modules.c server/process/modules.h \
	server/process/motion.h \
	server/process/observer.h \
	server/process/pagemap.c server/process/pagemap.h \
	server/process/pass.c \
	server/process/proc.c server/process/proc.h \
	server/process/program.c server/process/program.h \
	server/process/registers.c \
	server/process/release.c \
	server/process/restart.c \
	server/process/resume.c \
	server/process/signal_throttle.c server/process/signal_throttle.h \
	server/process/space.c \
	server/process/status.c \
	server/process/step.c \
	server/process/stop.c \
	server/process/stand_in.c server/process/stand_in.h \
	server/process/syscall_outputs.c server/process/syscall_outputs.h \
	server/process/syscall_outputs_internal.h \
	server/process/syscall_outputs_ioctl.c \
	server/process/syscall_outputs_irregular.c \
	server/process/syscall_outputs_options.c \
	server/process/syscall_outputs_rules.h \
	server/process/syscall_outputs_socket.c \
	server/process/syscall_table.c server/process/syscall_table.h \
	server/process/tracer.c server/process/tracer.h \
	server/process/trampoline.c server/process/trampoline.h \
	server/process/trampoline_code.S \
	server/process/transfer_call.c server/process/transfer_call.h \
	server/process/transfer.c \
	server/process/undumpable.c \
	server/process/uprobes.c \
	server/process/unwind.c server/process/unwind.h \
	server/process/wait.c server/process/wait.h \
	server/process/xsave.c server/process/xsave.h

server/process/syscall_table.$(OBJEXT): syscall_list.inc
syscall_list.inc:
	$(AM_V_GEN)echo '#include <asm/unistd_64.h>' | $(CC) $(CPPFLAGS) -E -dM - | \
		sed -n 's/^.define __NR_\([a-z_0-9]*\) \([0-9]*\)$$/[\2] = "\1",/p' >$@
CLEANFILES += syscall_list.inc
