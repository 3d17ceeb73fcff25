/* The outputs of the calls whose work is chosen by an option: fcntl, prctl, the control calls of
 * System V IPC, and others. The first entry that holds an option counts, so each table ends with
 * the ranges of the options that write nothing. An option that is newer than the oldest kernel
 * headers that we build with is given as a number. */
#include <asm/ldt.h>
#include <asm/prctl.h>
#include <assert.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/keyctl.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/quota.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "server/process/syscall_outputs_internal.h"

static const struct option_output fcntl_commands[] = {
	OPTION(F_GETLK, OBJECT(3, struct flock)),
	OPTION(F_OFD_GETLK, OBJECT(3, struct flock)),
	OPTION(F_GETOWN_EX, OBJECT(3, struct f_owner_ex)),
	OPTION(17, OBJECT(3, uid_t[2])), /* F_GETOWNER_UIDS */
	OPTION(F_GET_RW_HINT, OBJECT(3, uint64_t)),
	OPTION(F_GET_FILE_RW_HINT, OBJECT(3, uint64_t)),
	OPTION(1039, BYTES(3, 8)), /* F_GETDELEG */
	NO_OUTPUTS(F_DUPFD, F_SETOWN_EX),
	NO_OUTPUTS(F_OFD_SETLK, F_OFD_SETLKW),
	NO_OUTPUTS(F_SETLEASE, 1040), /* to F_SETDELEG */
};

static const struct option_output prctl_options[] = {
	OPTION(PR_GET_PDEATHSIG, OBJECT(2, int)),
	OPTION(PR_GET_NAME, BYTES(2, 16)),
	OPTION(PR_GET_TSC, OBJECT(2, int)),
	OPTION(PR_GET_CHILD_SUBREAPER, OBJECT(2, int)),
	OPTION(PR_GET_TID_ADDRESS, OBJECT(2, address_t)),
	OPTION(PR_SET_MM, UNNAMED),          /* The option can move the break. */
	OPTION(62, OBJECT(5, uint64_t)),     /* PR_SCHED_CORE */
	OPTION(74, OBJECT(2, uint64_t)),     /* PR_GET_SHADOW_STACK_STATUS */
	OPTION(80, OBJECT(3, uint64_t)),     /* PR_GET_CFI */
	OPTION(0x41555856, FILLED(2, 3, 1)), /* PR_GET_AUXV */
	NO_OUTPUT(0x53564d41),               /* PR_SET_VMA */
	NO_OUTPUT(PR_SET_PTRACER),
	NO_OUTPUTS(PR_SET_PDEATHSIG, 81), /* to PR_SET_CFI */
};

/* The options that map a vDSO or a shadow stack are left unknown. */
static const struct option_output arch_prctl_options[] = {
	{ARCH_GET_FS, ARCH_GET_GS, OBJECT(2, address_t)},
	{0x1021, 0x1022, OBJECT(2, uint64_t)}, /* ARCH_GET_XCOMP_SUPP and ARCH_GET_XCOMP_PERM */
	OPTION(0x1024, OBJECT(2, uint64_t)),   /* ARCH_GET_XCOMP_GUEST_PERM */
	OPTION(0x4001, OBJECT(2, uint64_t)),   /* ARCH_GET_UNTAG_MASK */
	OPTION(0x4003, OBJECT(2, uint64_t)),   /* ARCH_GET_MAX_TAG_BITS */
	OPTION(0x5005, OBJECT(2, uint64_t)),   /* ARCH_SHSTK_STATUS */
	NO_OUTPUTS(ARCH_SET_GS, ARCH_SET_FS),
	NO_OUTPUTS(ARCH_GET_CPUID, ARCH_SET_CPUID),
	NO_OUTPUTS(0x1023, 0x1025), /* ARCH_REQ_XCOMP_PERM to ARCH_REQ_XCOMP_GUEST_PERM */
	NO_OUTPUTS(0x4002, 0x4004), /* ARCH_ENABLE_TAGGED_ADDR to ARCH_FORCE_TAGGED_SVA */
	NO_OUTPUTS(0x5002, 0x5004), /* ARCH_SHSTK_DISABLE to ARCH_SHSTK_UNLOCK */
};

static const struct option_output shmctl_commands[] = {
	OPTION(IPC_STAT, OBJECT(3, struct shmid_ds)),
	OPTION(SHM_STAT, OBJECT(3, struct shmid_ds)),
	OPTION(SHM_STAT_ANY, OBJECT(3, struct shmid_ds)),
	OPTION(IPC_INFO, OBJECT(3, struct shminfo)),
	OPTION(SHM_INFO, OBJECT(3, struct shm_info)),
	NO_OUTPUTS(IPC_RMID, IPC_SET),
	NO_OUTPUTS(SHM_LOCK, SHM_UNLOCK),
};

static const struct option_output msgctl_commands[] = {
	OPTION(IPC_STAT, OBJECT(3, struct msqid_ds)),
	OPTION(MSG_STAT, OBJECT(3, struct msqid_ds)),
	OPTION(MSG_STAT_ANY, OBJECT(3, struct msqid_ds)),
	OPTION(IPC_INFO, OBJECT(3, struct msginfo)),
	OPTION(MSG_INFO, OBJECT(3, struct msginfo)),
	NO_OUTPUTS(IPC_RMID, IPC_SET),
};

static const struct option_output semctl_commands[] = {
	OPTION(IPC_STAT, OBJECT(4, struct semid_ds)),
	OPTION(SEM_STAT, OBJECT(4, struct semid_ds)),
	OPTION(SEM_STAT_ANY, OBJECT(4, struct semid_ds)),
	OPTION(IPC_INFO, OBJECT(4, struct seminfo)),
	OPTION(SEM_INFO, OBJECT(4, struct seminfo)),
	OPTION(GETALL, UNNAMED), /* Only the kernel knows how many semaphores the set has. */
	NO_OUTPUTS(IPC_RMID, IPC_SET),
	NO_OUTPUTS(GETPID, SETALL),
};

static const struct option_output keyctl_operations[] = {
	OPTION(KEYCTL_DESCRIBE, FILLED(3, 4, 1)),
	OPTION(KEYCTL_READ, FILLED(3, 4, 1)),
	OPTION(KEYCTL_GET_SECURITY, FILLED(3, 4, 1)),
	OPTION(KEYCTL_DH_COMPUTE, FILLED(3, 4, 1)),
	OPTION(KEYCTL_PKEY_QUERY, OBJECT(5, struct keyctl_pkey_query)),
	{KEYCTL_PKEY_ENCRYPT, KEYCTL_PKEY_SIGN, FILLED(5, 0, 1)},
	OPTION(KEYCTL_CAPABILITIES, ARRAY_ON(ON_SUCCESS, 2, 3, 1)),
	NO_OUTPUTS(KEYCTL_GET_KEYRING_ID, KEYCTL_WATCH_KEY),
};

static const struct option_output ptrace_requests[] = {
	{PTRACE_PEEKTEXT, PTRACE_PEEKUSER, OBJECT(4, long)},
	OPTION(PTRACE_GETREGS, OBJECT(4, struct user_regs_struct)),
	OPTION(PTRACE_GETFPREGS, OBJECT(4, struct user_fpregs_struct)),
	OPTION(PTRACE_GET_THREAD_AREA, OBJECT(4, struct user_desc)),
	OPTION(PTRACE_GETEVENTMSG, OBJECT(4, long)),
	OPTION(PTRACE_GETSIGINFO, OBJECT(4, siginfo_t)),
	{PTRACE_GETREGSET, PTRACE_SETREGSET, OBJECT(4, struct iovec)},
	OPTION(PTRACE_PEEKSIGINFO, FILLED(4, 0, sizeof(siginfo_t))),
	OPTION(PTRACE_GETSIGMASK, OBJECT(4, uint64_t)),
	OPTION(PTRACE_SECCOMP_GET_FILTER, FILLED(4, 0, 8)),
	/* The range also holds PTRACE_GET_SYSCALL_INFO and PTRACE_GET_RSEQ_CONFIGURATION. */
	{PTRACE_SECCOMP_GET_METADATA, 0x420f, FILLED(4, 3, 1)},
	OPTION(0x4211, ARRAY_ON(ON_SUCCESS, 4, 3, 1)), /* PTRACE_GET_SYSCALL_USER_DISPATCH_CONFIG */
	NO_OUTPUTS(PTRACE_TRACEME, PTRACE_SET_THREAD_AREA),
	NO_OUTPUTS(PTRACE_SYSEMU, PTRACE_SINGLEBLOCK),
	NO_OUTPUTS(PTRACE_SETOPTIONS, 0x4212), /* to PTRACE_SET_SYSCALL_INFO */
};

/* The commands that are special to XFS are left unknown. */
static const struct option_output quotactl_commands[] = {
	OPTION(Q_GETFMT, OBJECT(4, uint32_t)),
	OPTION(Q_GETINFO, OBJECT(4, struct if_dqinfo)),
	OPTION(Q_GETQUOTA, OBJECT(4, struct if_dqblk)),
	OPTION(Q_GETNEXTQUOTA, OBJECT(4, struct if_nextdqblk)),
	NO_OUTPUTS(Q_SYNC, Q_SETQUOTA),
};

static const struct option_output seccomp_operations[] = {
	OPTION(SECCOMP_GET_NOTIF_SIZES, OBJECT(3, struct seccomp_notif_sizes)),
	NO_OUTPUTS(SECCOMP_SET_MODE_STRICT, SECCOMP_GET_ACTION_AVAIL),
};

/* The other commands write through pointers in their attributes, often in sizes that only the
 * kernel knows. */
static const struct option_output bpf_commands[] = {
	NO_OUTPUT(BPF_MAP_CREATE),
	NO_OUTPUTS(BPF_MAP_UPDATE_ELEM, BPF_MAP_DELETE_ELEM),
	NO_OUTPUTS(BPF_OBJ_PIN, BPF_PROG_DETACH),
	NO_OUTPUTS(BPF_PROG_GET_FD_BY_ID, BPF_MAP_GET_FD_BY_ID),
	{0, UINT32_MAX, UNNAMED},
};

/* A process may give itself any advice in this way, including advice that discards pages. */
static const struct option_output process_madvise_advice[] = {
	NO_OUTPUT(MADV_WILLNEED),
	NO_OUTPUTS(MADV_COLD, MADV_PAGEOUT),
	NO_OUTPUT(25), /* MADV_COLLAPSE */
	{0, UINT32_MAX, UNNAMED},
};

#define OPTIONS(table) table, ARRAY_SIZE(table)

static const struct option_call {
	uint64_t number;
	const struct option_output *options;
	size_t count;
	uint8_t option_argument;
	uint8_t shift; /* how many low bits of the argument are not part of the option */
} calls[] = {
	{SYS_fcntl, OPTIONS(fcntl_commands), 2},
	{SYS_prctl, OPTIONS(prctl_options), 1},
	{SYS_arch_prctl, OPTIONS(arch_prctl_options), 1},
	{SYS_shmctl, OPTIONS(shmctl_commands), 2},
	{SYS_msgctl, OPTIONS(msgctl_commands), 2},
	{SYS_semctl, OPTIONS(semctl_commands), 3},
	{SYS_keyctl, OPTIONS(keyctl_operations), 1},
	{SYS_ptrace, OPTIONS(ptrace_requests), 1},
	{SYS_quotactl, OPTIONS(quotactl_commands), 1, SUBCMDSHIFT},
	{NUMBER_quotactl_fd, OPTIONS(quotactl_commands), 2, SUBCMDSHIFT},
	{SYS_seccomp, OPTIONS(seccomp_operations), 1},
	{SYS_bpf, OPTIONS(bpf_commands), 1},
	{SYS_process_madvise, OPTIONS(process_madvise_advice), 4},
};

void outputs_of_option(struct output_query *query)
{
	const struct option_call *call = calls;
	while (call < calls + ARRAY_SIZE(calls) && call->number != query->call->number)
		call++;
	assert(call < calls + ARRAY_SIZE(calls));
	uint32_t option = (uint32_t)outputs_argument(query, call->option_argument) >> call->shift;
	/* EINVAL is how the kernel refuses an option that it does not know either. */
	if (!outputs_apply_option(query, option, call->options, call->count) &&
	    query->result != -EINVAL)
		outputs_unknown(query);
	/* PTRACE_GETREGSET fills the buffer of the iovec that it updates. */
	if (call->number == SYS_ptrace && option == PTRACE_GETREGSET && outputs_delivered(query))
		outputs_add_iovecs(query, outputs_argument(query, 4), 1, UINT64_MAX);
}
