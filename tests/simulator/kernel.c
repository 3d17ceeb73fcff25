/* perf_event_open and what goes with it, refusing all that Linux refuses. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "simulator.h"

#define DEVICES "/sys/bus/event_source/devices/"
#define PMU DEVICES "intel_pt/"
#define BIT(n) (UINT64_C(1) << (n))

static char machine[PAGE / 2];
static struct simulated_event *events;
static long locked_pages;

void *real_function(const char *name)
{
	return dlsym(RTLD_NEXT, name);
}

/* The programs that trstub starts must not get the simulator. */
__attribute__((constructor)) static void start(void)
{
	const char *folder = getenv("SIMULATED_MACHINE");
	snprintf(machine, sizeof(machine), "%s", folder ? folder : "/nonexistent");
	unsetenv("SIMULATED_MACHINE");
	unsetenv("LD_PRELOAD");
	cpu_configure();
	counter_configure();
	scheduler_configure();
}

static int open_in_machine(const char *folder, const char *name, int flags)
{
	char path[PAGE];
	snprintf(path, sizeof(path), "%s/%s%s", machine, folder, name);
	return openat(AT_FDCWD, path, flags | O_CLOEXEC, 0666);
}

static long number_in(const char *folder, const char *name, int base)
{
	char text[32] = "";
	int fd = open_in_machine(folder, name, O_RDONLY);
	if (fd < 0)
		return 0;
	ssize_t size = read(fd, text, sizeof(text) - 1);
	close(fd);
	return size > 0 ? strtol(text, NULL, base) : 0;
}

long knob(const char *name)
{
	return number_in("knobs/", name, 10);
}

void log_bytes(const char *name, const void *bytes, size_t size)
{
	int fd = open_in_machine("", name, O_WRONLY | O_APPEND);
	if (fd >= 0 && (write(fd, bytes, size) < 0 || close(fd) < 0))
		abort();
}

EXPORT int open(const char *path, int flags, ...)
{
	va_list arguments;
	va_start(arguments, flags);
	int mode = va_arg(arguments, int);
	va_end(arguments);
	if (strncmp(path, PMU, strlen(PMU)) == 0 ||
	    strncmp(path, DEVICES "cpu_", strlen(DEVICES "cpu_")) == 0 ||
	    strcmp(path, "/proc/cpuinfo") == 0 || strncmp(path, "/proc/sys/kernel/perf_", 22) == 0)
		return open_in_machine("", path, flags);
	return openat(AT_FDCWD, path, flags, mode);
}

struct simulated_event *event_of_thread(pid_t tid)
{
	struct simulated_event *event = events;
	while (event && (event->tid != tid || event->output))
		event = event->next;
	return event;
}

bool event_covers(const struct simulated_event *event, bool small_core)
{
	for (const struct simulated_event *each = events; each; each = each->next)
		if ((each == event || each->output == event) && each->enabled &&
		    each->on_small_cores == small_core)
			return true;
	return false;
}

static struct simulated_event *event_of_fd(int fd)
{
	struct simulated_event *event = events;
	while (event && event->fd != fd)
		event = event->next;
	return event;
}

static uint64_t capability(const char *name)
{
	return number_in(PMU "caps/", name, 16);
}

static bool pt_config_is_valid(uint64_t config)
{
	const uint64_t pt = BIT(0), cyc = BIT(1), mtc = BIT(9), tsc = BIT(10), noretcomp = BIT(11);
	const uint64_t branch = BIT(13), mtc_period = 0xf << 14, psb_period = 0xf << 24;
	unsigned psb = config >> 24 & 0xf;
	if (config & ~(pt | cyc | mtc | tsc | noretcomp | branch | mtc_period | psb_period))
		return false;
	if (config & (cyc | psb_period) &&
	    (!capability("psb_cyc") || (psb && !(capability("psb_periods") & BIT(psb)))))
		return false;
	if (config & (mtc | mtc_period) &&
	    (!capability("mtc") || !(capability("mtc_periods") & BIT(config >> 14 & 0xf))))
		return false;
	/* With `pt` and without `branch` the kernel would agree, and record no branches. */
	return !(config & pt) == !(config & branch);
}

static int refusal(const struct perf_event_attr *attr, pid_t tid, int cpu, bool is_pt)
{
	long paranoid = number_in("/proc/sys/kernel/", "perf_event_paranoid", 10);
	if (knob("open_errno"))
		return (int)knob("open_errno");
	if (paranoid > 2 || (paranoid > 1 && !attr->exclude_kernel) || (paranoid > 0 && cpu >= 0))
		return EACCES;
	if (syscall(SYS_tkill, tid, 0) < 0)
		return ESRCH;
	long pmu = is_pt ? 0 : (long)(attr->config >> 32);
	bool small = pmu && pmu == number_in(DEVICES, "cpu_atom/type", 10);
	if (pmu && !small && pmu != number_in(DEVICES, "cpu_core/type", 10))
		return ENOENT;
	if (event_of_thread(tid) && event_of_thread(tid)->on_small_cores == small)
		return EBUSY;
	if (is_pt)
		return pt_config_is_valid(attr->config) ? 0 : EINVAL;
	if (attr->type != PERF_TYPE_HARDWARE ||
	    (uint32_t)attr->config != PERF_COUNT_HW_BRANCH_INSTRUCTIONS)
		return ENOENT;
	bool is_bts = !attr->freq && attr->sample_period == 1 && !attr->exclude_host;
	return is_bts && attr->exclude_kernel && !attr->precise_ip ? 0 : EOPNOTSUPP;
}

static int open_event(const struct perf_event_attr *attr, pid_t tid, int cpu)
{
	long pt_type = number_in(PMU, "type", 10);
	bool is_pt = pt_type && attr->type == pt_type;
	tid = tid ? tid : gettid();
	errno = refusal(attr, tid, cpu, is_pt);
	if (errno)
		return -1;
	struct simulated_event *event = malloc(sizeof(*event));
	*event = (struct simulated_event){events, eventfd(0, EFD_CLOEXEC),   tid, *attr,
					  is_pt,  .enabled = !attr->disabled};
	event->on_small_cores = !is_pt && attr->config >> 32 > PERF_TYPE_RAW;
	events = event;
	return event->fd;
}

EXPORT long syscall(long number, ...)
{
	va_list list;
	va_start(list, number);
	long a[6];
	for (int i = 0; i < 6; i++)
		a[i] = va_arg(list, long);
	va_end(list);
	if (number == SYS_perf_event_open)
		return open_event((void *)a[0], (pid_t)a[1], (int)a[2]);
	return REAL(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

/* Gives the caller a view with its own protection, and keeps for us a view that can be written. */
static void *map_twice(size_t size, int protection, void *ours)
{
	long limit = knob("locked_pages");
	if (limit && locked_pages + (long)(size / PAGE) > limit) {
		errno = EPERM;
		return MAP_FAILED;
	}
	locked_pages += size / PAGE;
	int fd = memfd_create("ring", MFD_CLOEXEC);
	if (ftruncate(fd, (off_t)size))
		abort();
	*(void **)ours = REAL(mmap)(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	void *theirs = REAL(mmap)(NULL, size, protection, MAP_SHARED, fd, 0);
	close(fd);
	return theirs;
}

static bool mapping_is_valid(const struct simulated_event *event, size_t size, int flags,
			     off_t offset)
{
	size_t pages = size / PAGE - !offset;
	if (event->attr.inherit || !(flags & MAP_SHARED) || size % PAGE || pages & (pages - 1))
		return false;
	if (!offset)
		return !event->page;
	return event->is_pt && event->page && !event->aux && pages &&
	       (size_t)offset >= PAGE + event->data_size &&
	       event->page->aux_offset == (uint64_t)offset && event->page->aux_size == size;
}

EXPORT void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	struct simulated_event *event = event_of_fd(fd);
	if (!event)
		return REAL(mmap)(address, size, protection, flags, fd, offset);
	if (!mapping_is_valid(event, size, flags, offset)) {
		errno = EINVAL;
		return MAP_FAILED;
	}
	void *theirs =
		map_twice(size, protection, offset ? (void *)&event->aux : (void *)&event->page);
	if (theirs != MAP_FAILED && offset) {
		event->user_aux = theirs;
		event->aux_size = size;
		event->aux_writable = protection & PROT_WRITE;
	} else if (theirs != MAP_FAILED) {
		event->user_page = theirs;
		event->data_size = size - PAGE;
		event->data_writable = protection & PROT_WRITE;
	}
	return theirs;
}

static void set_enabled(struct simulated_event *event, bool enabled)
{
	if (event->output) {
		event->enabled = enabled;
		return;
	}
	if (event->tid == gettid() && !enabled)
		step_self(false);
	if (!enabled)
		ring_publish(event);
	/* A CPU that has been stopped in the middle goes on with no PSB, and a stale state. */
	if (enabled && !event->enabled && event->pt.in_user) {
		event->pt.in_user = false;
		event->pt.tnt = event->pt.tnt_count = event->pt.deferred_count = 0;
	}
	event->enabled = enabled;
	if (event->tid == gettid() && enabled)
		step_self(true);
}

EXPORT int munmap(void *address, size_t size)
{
	for (struct simulated_event *event = events; event; event = event->next) {
		if (address != event->user_aux && address != event->user_page)
			continue;
		set_enabled(event, false);
		locked_pages -= size / PAGE;
		REAL(munmap)(address == event->user_aux ? event->aux : (void *)event->page, size);
		*(address == event->user_aux ? &event->user_aux : &event->user_page) = NULL;
	}
	return REAL(munmap)(address, size);
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
	va_list list;
	va_start(list, request);
	void *argument = va_arg(list, void *);
	va_end(list);
	struct simulated_event *event = event_of_fd(fd);
	if (!event)
		return REAL(ioctl)(fd, request, argument);
	if (request == PERF_EVENT_IOC_SET_OUTPUT) {
		struct simulated_event *output = event_of_fd((int)(intptr_t)argument);
		errno = EINVAL;
		if (!output || !output->page || event->page || output->tid != event->tid ||
		    output->attr.clockid != event->attr.clockid)
			return -1;
		event->output = output;
		return 0;
	}
	if (request != PERF_EVENT_IOC_ENABLE && request != PERF_EVENT_IOC_DISABLE) {
		errno = ENOTTY;
		return -1;
	}
	set_enabled(event, request == PERF_EVENT_IOC_ENABLE);
	return 0;
}

EXPORT int close(int fd)
{
	for (struct simulated_event **link = &events; *link; link = &(*link)->next) {
		struct simulated_event *event = *link;
		if (event->fd == fd) {
			*link = event->next;
			free(event);
			break;
		}
	}
	return REAL(close)(fd);
}
