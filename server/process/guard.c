#include "server/process/guard.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "server/process/internal.h"
#include "server/process/proc.h"

#define MAX_ITEMS (1 << 17)
/* The kernel closes our descriptors a moment before it detaches our threads. */
#define SEIZE_ATTEMPTS 2000
#define SEIZE_PAUSE_MICROSECONDS 500

struct guard_entry {
	_Atomic pid_t pid; /* 0 if the entry is free */
	uint8_t kind;
	uint8_t original;
	uint64_t value; /* the address, or the signals */
};

/* The list is in memory that we share with the guard. */
struct guard_list {
	_Atomic uint32_t count;
	struct guard_entry items[MAX_ITEMS];
};

struct guard {
	struct guard_list *list;
	int lifeline; /* a pipe that is never written, whose closing wakes the guard */
	VECTOR(guard_item) unused;
};

/* Returns false if the thread has no memory, as a leader that has exited does not. */
static bool restore_byte(pid_t tid, const struct guard_entry *item)
{
	AUTO_CLOSE int fd = proc_open(tid, "mem", O_RDWR);
	uint8_t byte;
	if (pread(fd, &byte, 1, (off_t)item->value) != 1)
		return false;
	return byte != INT3 || pwrite(fd, &item->original, 1, (off_t)item->value) == 1;
}

/* Attaches to the thread for just long enough to clear its debug registers or unblock its
 * signals. */
static void repair_thread(pid_t tid, const struct guard_entry *item)
{
	for (int attempt = 0; trace(PTRACE_SEIZE, tid, 0, 0) < 0; attempt++) {
		if (errno != EPERM || attempt == SEIZE_ATTEMPTS || proc_state(tid) == 'Z')
			return;
		usleep(SEIZE_PAUSE_MICROSECONDS);
	}
	int status;
	trace(PTRACE_INTERRUPT, tid, 0, 0);
	if (waitpid(tid, &status, __WALL) != tid || !WIFSTOPPED(status))
		return;
	int signal = status >> 16 ? 0 : WSTOPSIG(status);
	siginfo_t info;
	if (signal == SIGTRAP && !ptrace(PTRACE_GETSIGINFO, tid, NULL, &info) &&
	    info.si_code == TRAP_HWBKPT)
		signal = 0;
	uint64_t mask;
	if (item->kind == GUARD_DEBUG_REGISTERS)
		debug_registers_disable(tid);
	else if (ptrace(PTRACE_GETSIGMASK, tid, sizeof(mask), &mask) == 0)
		ptrace(PTRACE_SETSIGMASK, tid, sizeof(mask), &(uint64_t){mask & ~item->value});
	trace(PTRACE_DETACH, tid, 0, signal);
}

static void undo(const struct guard_entry *item)
{
	if (item->kind == GUARD_BLOCKED) {
		repair_thread(item->pid, item);
		return;
	}
	int fd = proc_open(item->pid, "task", O_RDONLY | O_DIRECTORY);
	DIR *threads = fd < 0 ? NULL : fdopendir(fd);
	for (struct dirent *entry; threads && (entry = readdir(threads));) {
		pid_t tid = (pid_t)strtol(entry->d_name, NULL, 10);
		if (tid > 0 && item->kind != GUARD_INT3)
			repair_thread(tid, item);
		else if (tid > 0 && restore_byte(tid, item))
			break;
	}
	if (threads)
		closedir(threads);
}

/* The guard leaves our session and changes its name, so that a kill of the job, or `pkill trstub`,
 * spares it. */
static void run_guard(const struct guard_list *list, int lifeline)
{
	setsid();
	prctl(PR_SET_NAME, "tr-guard");
	signal(SIGCHLD, SIG_DFL);
	if (chdir("/") < 0 || dup2(lifeline, STDIN_FILENO) < 0)
		return;
	closefrom(STDIN_FILENO + 1);
	for (char byte; read(STDIN_FILENO, &byte, 1) < 0 && errno == EINTR;)
		;
	for (int kind = 0; kind < GUARD_KINDS; kind++)
		for (const struct guard_entry *item = list->items; item < list->items + list->count;
		     item++)
			if (item->pid && item->kind == kind)
				undo(item);
}

/* The guard is forked twice over so that it is not our child. The tracer waits for any child, and
 * must be able to learn that there is none. */
static bool start(const struct guard_list *list, int ends[2])
{
	pid_t middle = getpid() == 1 ? -1 : fork();
	if (middle == 0) {
		close(ends[1]);
		pid_t guard = fork();
		if (guard == 0)
			run_guard(list, ends[0]);
		_exit(guard < 0);
	}
	int status;
	return middle > 0 && waitpid(middle, &status, 0) == middle && status == 0;
}

struct guard *guard_create(void)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return NULL;
	struct guard *guard = xcalloc(1, sizeof(*guard));
	guard->lifeline = ends[1];
	guard->list = mmap(NULL, sizeof(struct guard_list), PROT_READ | PROT_WRITE,
			   MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	bool started = guard->list != MAP_FAILED && start(guard->list, ends);
	close(ends[0]);
	if (started)
		return guard;
	guard_destroy(guard);
	return NULL;
}

void guard_destroy(struct guard *guard)
{
	if (!guard)
		return;
	if (guard->list != MAP_FAILED) {
		guard->list->count = 0;
		munmap(guard->list, sizeof(struct guard_list));
	}
	close(guard->lifeline);
	vector_deinit(&guard->unused);
	free(guard);
}

guard_item guard_add(struct guard *guard, pid_t pid, enum guard_entry_kind kind, uint64_t value,
		     uint8_t original)
{
	if (!guard || (!guard->unused.count && guard->list->count == MAX_ITEMS))
		return 0;
	guard_item number = guard->unused.count ? guard->unused.items[--guard->unused.count]
						: ++guard->list->count;
	struct guard_entry *item = &guard->list->items[number - 1];
	item->kind = kind;
	item->value = value;
	item->original = original;
	item->pid = pid;
	return number;
}

void guard_remove(struct guard *guard, guard_item item)
{
	if (!item)
		return;
	guard->list->items[item - 1].pid = 0;
	vector_push(&guard->unused, item);
}
