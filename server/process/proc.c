#include "server/process/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/shortage.h"

int proc_open(pid_t tid, const char *name, int flags)
{
	char path[128];
	snprintf(path, sizeof(path), "/proc/%d/%s", tid, name);
	return shortage_open(path, flags | O_CLOEXEC, 0);
}

struct error *proc_read(pid_t tid, const char *name, struct buffer *contents)
{
	AUTO_CLOSE int fd = proc_open(tid, name, O_RDONLY);
	if (fd < 0)
		return error_errno(errno, "cannot open /proc/%d/%s", tid, name);
	return error_wrap(buffer_read_fd(contents, fd), "/proc/%d/%s", tid, name);
}

/* The text after "FIELD:\t", or NULL. */
static const char *status_field(pid_t tid, const char *field, struct buffer *status)
{
	error_free(proc_read(tid, "status", status));
	char label[64];
	int length = snprintf(label, sizeof(label), "\n%s:\t", field);
	const char *line = strstr(buffer_text(status), label);
	return line ? line + length : NULL;
}

int64_t proc_status_number(pid_t tid, const char *field, int base)
{
	CLEANUP(buffer_deinit) struct buffer status = {0};
	const char *text = status_field(tid, field, &status);
	return text ? (int64_t)strtoull(text, NULL, base) : -1;
}

char proc_state(pid_t tid)
{
	CLEANUP(buffer_deinit) struct buffer status = {0};
	const char *text = status_field(tid, "State", &status);
	if (!text)
		return 0;
	return *text;
}

bool proc_has_own_seccomp(pid_t tid)
{
	int64_t mode = proc_status_number(tid, "Seccomp", 10);
	return mode > 0 && (mode != proc_status_number(getpid(), "Seccomp", 10) ||
			    proc_status_number(tid, "Seccomp_filters", 10) !=
				    proc_status_number(getpid(), "Seccomp_filters", 10));
}

/* pread leaves the descriptor's position alone, which another of our threads may be relying on. */
struct error *proc_read_maps(int maps_fd, struct buffer *text)
{
	text->size = 0;
	for (ssize_t got;; text->size += got) {
		got = pread(maps_fd, buffer_reserve(text, PAGE_BYTES), PAGE_BYTES,
			    (off_t)text->size);
		if (got <= 0)
			return got ? error_errno(errno, "cannot read the memory map") : NULL;
	}
}

/* The kernel writes a newline in a name as \012, and does not escape those four characters when
 * they are really there. So the name is left alone if such a file exists. */
static void restore_newlines(char *name)
{
	char *escape = strstr(name, "\\012");
	if (!escape || access(name, F_OK) == 0)
		return;
	for (; escape; escape = strstr(escape, "\\012")) {
		*escape++ = '\n';
		memmove(escape, escape + 3, strlen(escape + 3) + 1);
	}
}

/* A line reads: BEGIN-END rwxp OFFSET MAJOR:MINOR INODE NAME */
bool proc_next_mapping(char **cursor, struct mapping *mapping)
{
	char *text = *cursor;
	char *end = strchr(text, '\n');
	if (!end)
		return false;
	*end = '\0';
	*cursor = end + 1;
	mapping->range.begin = strtoull(text, &text, 16);
	mapping->range.end = strtoull(text + (*text == '-'), &text, 16);
	if (end - text < 6)
		return false;
	mapping->readable = text[1] == 'r';
	mapping->writable = text[2] == 'w';
	mapping->executable = text[3] == 'x';
	mapping->shared = text[4] == 's';
	mapping->offset = strtoull(text + 5, &text, 16);
	unsigned major = strtoul(text, &text, 16);
	mapping->device = makedev(major, strtoul(text + (*text == ':'), &text, 16));
	mapping->inode = strtoull(text, &text, 10);
	text += strspn(text, " ");
	restore_newlines(text);
	mapping->name = text;
	return true;
}

struct error *mapping_list_read(struct mapping_list *list, int maps_fd)
{
	list->all.count = 0;
	TRY(proc_read_maps(maps_fd, &list->text));
	struct mapping mapping;
	for (char *line = buffer_text(&list->text); proc_next_mapping(&line, &mapping);)
		vector_push(&list->all, mapping);
	return NULL;
}

void mapping_list_deinit(struct mapping_list *list)
{
	vector_deinit(&list->all);
	buffer_deinit(&list->text);
}
