#include "server/record/hardware/host.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"

#define PARANOID "/proc/sys/kernel/perf_event_paranoid"

char *host_read_file(const char *path)
{
	/* One read gives the first CPU of /proc/cpuinfo, and spares the kernel from listing the
	 * others. */
	char text[8192];
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof(text) - 1);
	if (size < 0)
		return NULL;
	text[size] = '\0';
	return xstrdup(text);
}

static void take_flags(struct host_cpu *cpu, char *flags)
{
	for (const char *flag; (flag = strsep(&flags, " "));) {
		cpu->virtual |= strcmp(flag, "hypervisor") == 0;
		cpu->has_pt |= strcmp(flag, "intel_pt") == 0;
		cpu->has_bts |= strcmp(flag, "bts") == 0;
	}
}

struct error *host_cpu_read(struct host_cpu *cpu)
{
	AUTO_FREE char *text = host_read_file("/proc/cpuinfo");
	if (!text)
		return error_errno(errno, "cannot read /proc/cpuinfo");
	*cpu = (struct host_cpu){0};
	for (char *rest = text, *value; (value = strsep(&rest, "\n")) && *value;) {
		const char *name = strsep(&value, "\t:");
		if (!value)
			continue;
		value += strspn(value, "\t: ");
		if (strcmp(name, "vendor_id") == 0)
			snprintf(cpu->vendor, sizeof(cpu->vendor), "%s", value);
		else if (strcmp(name, "cpu family") == 0)
			cpu->family = strtoul(value, NULL, 10);
		else if (strcmp(name, "model") == 0)
			cpu->model = strtoul(value, NULL, 10);
		else if (strcmp(name, "stepping") == 0)
			cpu->stepping = strtoul(value, NULL, 10);
		else if (strcmp(name, "flags") == 0)
			take_flags(cpu, value);
	}
	cpu->intel = strcmp(cpu->vendor, "GenuineIntel") == 0;
	return NULL;
}

struct error *host_cpu_lacks(const struct host_cpu *cpu, const char *feature)
{
	if (!cpu->intel)
		return error_new(
			"there is no %s here: this CPU is made by %s, and only Intel's have it",
			feature, strcmp(cpu->vendor, "AuthenticAMD") == 0 ? "AMD" : cpu->vendor);
	if (cpu->virtual)
		return error_new(
			"there is no %s here: this is a virtual machine, and its hypervisor "
			"does not pass that through; it takes a bare-metal machine",
			feature);
	return error_new("there is no %s here: this CPU lacks it, or its firmware hides it",
			 feature);
}

static struct error *explain_denial(const char *feature)
{
	AUTO_FREE char *text = host_read_file(PARANOID);
	long level = text ? strtol(text, NULL, 10) : 0;
	/* Debian and Ubuntu add levels above 2, which refuse everything. */
	if (level > 2)
		return error_new(
			"%s is forbidden, because perf_event_paranoid is %ld; as root, run "
			"'sysctl kernel.perf_event_paranoid=2'",
			feature, level);
	return error_new("%s is forbidden, though perf_event_paranoid allows it; in a container, "
			 "grant CAP_PERFMON, which lets perf_event_open through its seccomp filter",
			 feature);
}

struct error *host_explain_open(const struct host_cpu *cpu, const char *feature, int number)
{
	switch (number) {
	case EACCES:
	case EPERM:
		return explain_denial(feature);
	case EBUSY:
		return error_new("%s is in use by another program, such as 'perf record -a' or a "
				 "profiler of branches; stop that first",
				 feature);
	case ENOENT:
	case ENODEV:
	case EOPNOTSUPP:
		return host_cpu_lacks(cpu, feature);
	case ENOSYS:
		return error_new("this kernel has no perf_event_open, which %s needs; it takes one "
				 "built with CONFIG_PERF_EVENTS",
				 feature);
	case EMFILE:
		return error_errno(number,
				   "%s takes a descriptor for each thread, so raise 'ulimit -n'",
				   feature);
	default:
		return error_errno(number, "the kernel refuses to record %s", feature);
	}
}

struct error *host_explain_map(int number)
{
	if (number != EPERM)
		return error_errno(number, "cannot map a trace buffer");
	struct error *error =
		error_new("there is not enough locked memory for a trace buffer; raise "
			  "'ulimit -l' or the sysctl kernel.perf_event_mlock_kb");
	error->number = ENOMEM;
	return error;
}
