#include "server/record/hardware/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"

#define PARANOID "/proc/sys/kernel/perf_event_paranoid"

char *machine_file(const char *path)
{
	/* One read gives the first CPU of /proc/cpuinfo, and spares the kernel the rest. */
	char text[8192];
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof(text) - 1);
	if (size < 0)
		return NULL;
	text[size] = '\0';
	return xstrdup(text);
}

static void take_flags(struct machine *machine, char *flags)
{
	for (const char *flag; (flag = strsep(&flags, " "));) {
		machine->virtual |= strcmp(flag, "hypervisor") == 0;
		machine->has_pt |= strcmp(flag, "intel_pt") == 0;
		machine->has_bts |= strcmp(flag, "bts") == 0;
	}
}

struct error *machine_read(struct machine *machine)
{
	AUTO_FREE char *text = machine_file("/proc/cpuinfo");
	if (!text)
		return error_errno(errno, "cannot read /proc/cpuinfo");
	*machine = (struct machine){0};
	for (char *rest = text, *value; (value = strsep(&rest, "\n")) && *value;) {
		const char *name = strsep(&value, "\t:");
		if (!value)
			continue;
		value += strspn(value, "\t: ");
		if (strcmp(name, "vendor_id") == 0)
			snprintf(machine->vendor, sizeof(machine->vendor), "%s", value);
		else if (strcmp(name, "cpu family") == 0)
			machine->family = strtoul(value, NULL, 10);
		else if (strcmp(name, "model") == 0)
			machine->model = strtoul(value, NULL, 10);
		else if (strcmp(name, "stepping") == 0)
			machine->stepping = strtoul(value, NULL, 10);
		else if (strcmp(name, "flags") == 0)
			take_flags(machine, value);
	}
	machine->intel = strcmp(machine->vendor, "GenuineIntel") == 0;
	return NULL;
}

struct error *machine_lacks(const struct machine *machine, const char *feature)
{
	if (!machine->intel)
		return error_new(
			"there is no %s here: this CPU is made by %s, and only Intel's have it",
			feature,
			strcmp(machine->vendor, "AuthenticAMD") == 0 ? "AMD" : machine->vendor);
	if (machine->virtual)
		return error_new(
			"there is no %s here: this is a virtual machine, and its hypervisor "
			"does not pass that through; it takes a bare-metal machine",
			feature);
	return error_new("there is no %s here: this CPU lacks it, or its firmware hides it",
			 feature);
}

static struct error *explain_denial(const char *feature)
{
	AUTO_FREE char *text = machine_file(PARANOID);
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

struct error *machine_explain_open(const struct machine *machine, const char *feature, int number)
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
		return machine_lacks(machine, feature);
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

struct error *machine_explain_map(int number)
{
	if (number != EPERM)
		return error_errno(number, "cannot map a trace buffer");
	struct error *error =
		error_new("there is not enough locked memory for a trace buffer; raise "
			  "'ulimit -l' or the sysctl kernel.perf_event_mlock_kb");
	error->number = ENOMEM;
	return error;
}
