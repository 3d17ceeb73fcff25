libserver_a_SOURCES += \
	server/translate/blocked_threads.c server/translate/blocked_threads.h \
	server/translate/cache.c server/translate/cache.h \
	server/translate/cache_image.c server/translate/cache_image.h \
	server/translate/cache_internal.h \
	server/translate/call_buffer.c server/translate/call_buffer.h \
	server/translate/client.h \
	server/translate/code_memory.c server/translate/code_memory.h \
	server/translate/code_watch.c server/translate/code_watch.h \
	server/translate/decode_cache.c server/translate/decode_cache.h \
	server/translate/emit.c server/translate/emit.h \
	server/translate/enter_leave.c server/translate/enter_leave.h \
	server/translate/file_version.c server/translate/file_version.h \
	server/translate/fragment.h \
	server/translate/fragment_store.c server/translate/fragment_store.h \
	server/translate/image_check.c server/translate/image_check.h \
	server/translate/insn_info.c server/translate/insn_info.h \
	server/translate/layout.h \
	server/translate/lookahead.c server/translate/lookahead.h \
	server/translate/module_image.c server/translate/module_image.h \
	server/translate/module_image_build.c \
	server/translate/memory_limits.c server/translate/memory_limits.h \
	server/translate/native.c server/translate/native.h \
	server/translate/operation.h \
	server/translate/open_files.c server/translate/open_files.h \
	server/translate/plan.c server/translate/plan.h \
	server/translate/profile.c server/translate/profile.h \
	server/translate/program_code.c server/translate/program_code.h \
	server/translate/prologue.c server/translate/prologue.h \
	server/translate/protection_keys.c server/translate/protection_keys.h \
	server/translate/region.c server/translate/region.h \
	server/translate/relocation.c server/translate/relocation.h \
	server/translate/reuse.c server/translate/reuse.h \
	server/translate/rewrite.c server/translate/rewrite.h \
	server/translate/ring.c server/translate/ring.h \
	server/translate/rseq.c server/translate/rseq.h \
	server/translate/runtime.S \
	server/translate/seccomp_filters.c server/translate/seccomp_filters.h \
	server/translate/spin_policy.c server/translate/spin_policy.h \
	server/translate/stepped_syscalls.c server/translate/stepped_syscalls.h \
	server/translate/store_folder.c server/translate/store_folder.h \
	server/translate/stored_fragment.c server/translate/stored_fragment.h \
	server/translate/syscalls.c server/translate/syscalls.h \
	server/translate/thread_modes.c server/translate/thread_modes.h \
	server/translate/trail.c server/translate/trail.h \
	server/translate/translate.c server/translate/translate.h \
	server/translate/translated_space.c server/translate/translated_space.h \
	server/translate/translator.c server/translate/translator.h \
	server/translate/translator_thread.c server/translate/translator_thread.h \
	server/translate/x87_pointer.c server/translate/x87_pointer.h
