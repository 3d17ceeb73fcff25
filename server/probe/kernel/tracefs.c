#include "server/probe/kernel/tracefs.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/mount.h>
#include <sys/syscall.h>
#include <traceevent/event-parse.h>

#include "base/sorted.h"

#define USUAL_PLACE "/sys/kernel/tracing"
#define LISTING "available_events"
#define MAX_ARRAY_BYTES 512

/* Makes a mount of tracefs that is attached to no folder, and that ends when its descriptor is
 * closed. */
static int mount_privately(void)
{
	AUTO_CLOSE int context = (int)syscall(SYS_fsopen, "tracefs", FSOPEN_CLOEXEC);
	if (context < 0 || syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return -1;
	return (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);
}

struct error *tracefs_open(int *root)
{
	static const char *const places[] = {USUAL_PLACE, "/sys/kernel/debug/tracing"};
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		*root = open(places[i], O_PATH | O_DIRECTORY | O_CLOEXEC);
		if (*root >= 0 && faccessat(*root, LISTING, R_OK, AT_EACCESS) == 0)
			return NULL;
		cleanup_close(root);
	}
	*root = mount_privately();
	if (*root >= 0)
		return NULL;
	if (errno == ENODEV) {
		struct error *error =
			error_new("this kernel has no tracepoints; it was built without tracefs");
		error->number = ENODEV;
		return error;
	}
	return error_new("kernel tracepoints need root, or else CAP_PERFMON and the right to read "
			 "tracefs at " USUAL_PLACE
			 "; -E sched, -E syscalls and -E faults need neither");
}

static struct error *read_file(int root, const char *path, struct buffer *text)
{
	AUTO_CLOSE int fd = openat(root, path, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? error_errno(errno, "cannot read %s in tracefs", path)
		      : buffer_read_fd(text, fd);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

struct error *tracefs_list(int root, name_list *names)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	TRY(read_file(root, LISTING, &text));
	for (char *rest, *line = strtok_r(buffer_text(&text), "\n", &rest); line;
	     line = strtok_r(NULL, "\n", &rest))
		if (strchr(line, ':'))
			vector_push(names, xstrdup(line));
	SORT_VECTOR(names, compare_names);
	return NULL;
}

void name_list_deinit(name_list *names)
{
	vector_each(name, names)
		free(*name);
	vector_deinit(names);
}

static struct event_arg describe_field(const struct tep_format_field *field)
{
	struct event_arg arg = {xstrdup(field->name), .value.place = VALUE_IN_MEMORY,
				.offset = field->offset};
	struct type *type = &arg.value.type;
	*type = type_integer(field->size, field->flags & TEP_FIELD_IS_SIGNED);
	code_constant(&arg.code, TRACEPOINT_RECORD + field->offset);
	if (field->flags & TEP_FIELD_IS_DYNAMIC) { /* The field says where the data is. */
		code_load(&arg.code, 2);
		code_add(&arg.code, TRACEPOINT_RECORD + (strstr(field->type, "__rel_loc")
								 ? field->offset + field->size
								 : 0));
		type->size = 0;
	}
	if (field->flags & (TEP_FIELD_IS_ARRAY | TEP_FIELD_IS_DYNAMIC)) {
		type->kind = TYPE_ARRAY;
		type->size = MIN(type->size, MAX_ARRAY_BYTES);
		type->element_size = MAX(field->elementsize, 1);
		type->format = strstr(field->type, "char") && !strstr(field->type, "unsigned")
				       ? FORMAT_STRING
				       : FORMAT_OPAQUE;
	} else if (field->flags & TEP_FIELD_IS_POINTER) {
		type->format = FORMAT_HEX;
	} else if (!type->is_signed &&
		   type->size == 8) { /* Every argument of a system call has this type. */
		type->format = FORMAT_AUTO;
	}
	return arg;
}

struct error *tracefs_describe(int root, const char *name, uint16_t *id, event_arg_list *fields)
{
	AUTO_FREE char *group = xasprintf("%.*s", (int)strcspn(name, ":"), name);
	AUTO_FREE char *path = xasprintf("events/%s/%s/format", group, name + strlen(group) + 1);
	CLEANUP(buffer_deinit) struct buffer text = {0};
	TRY(read_file(root, path, &text));
	tep_set_loglevel(TEP_LOG_NONE);
	struct tep_handle *parser = tep_alloc();
	struct tep_event *event = NULL;
	tep_set_long_size(parser, sizeof(long));
	tep_parse_format(parser, &event, buffer_text(&text), text.size, group);
	if (event) {
		*id = event->id;
		for (struct tep_format_field *field = event->format.fields; field;
		     field = field->next)
			if (strcmp(field->name, "__syscall_nr") != 0)
				vector_push(fields, describe_field(field));
	}
	bool parsed = event;
	tep_free(parser);
	return parsed ? NULL : error_new("cannot make sense of %s in tracefs", path);
}
