/* Serves GDB's `info os`: tables about the machine, read from /proc. The columns are those that GDB
 * shows for its own machine, since front ends look for them by name. */
#include <arpa/inet.h>
#include <glob.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <time.h>

#include "base/sorted.h"
#include "server/process/proc.h"
#include "server/rsp/packets/dispatch.h"

#define MAX_WORDS 24

static void cell(struct buffer *xml, const char *name, const char *text)
{
	buffer_append_text(xml, "<column name=\"");
	reply_xml_text(xml, name);
	buffer_append_text(xml, "\">");
	reply_xml_text(xml, text);
	buffer_append_text(xml, "</column>");
}

static void number_cell(struct buffer *xml, const char *name, long number)
{
	AUTO_FREE char *text = xasprintf("%ld", number);
	cell(xml, name, text);
}

static void user_cell(struct buffer *xml, const char *name, long uid)
{
	const struct passwd *entry = getpwuid(uid);
	if (entry)
		cell(xml, name, entry->pw_name);
	else
		number_cell(xml, name, uid);
}

static void group_cell(struct buffer *xml, const char *name, long gid)
{
	const struct group *entry = getgrgid(gid);
	if (entry)
		cell(xml, name, entry->gr_name);
	else
		number_cell(xml, name, gid);
}

static void time_cell(struct buffer *xml, const char *name, long seconds)
{
	char text[32] = "";
	struct tm parts;
	if (seconds && localtime_r(&seconds, &parts))
		strftime(text, sizeof(text), "%a %b %e %T %Y", &parts);
	cell(xml, name, text);
}

static void command_cell(struct buffer *xml, const char *name, long pid)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	error_free(proc_read((pid_t)pid, "comm", &text));
	text.size -= text.size > 0;
	cell(xml, name, buffer_text(&text));
}

static void command_line_cell(struct buffer *xml, const char *name, pid_t pid)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	error_free(proc_read(pid, "cmdline", &text));
	bool kernel = !text.size;
	if (kernel) {
		buffer_append_byte(&text, '[');
		error_free(proc_read(pid, "comm", &text));
	}
	for (size_t i = 0; i < text.size; i++)
		if (!text.data[i] || text.data[i] == '\n')
			text.data[i] = i + 1 < text.size ? ' ' : kernel ? ']' : '\0';
	cell(xml, name, buffer_text(&text));
}

typedef VECTOR(long) number_list;

/* Lists, in order, the numbered entries of /proc/PID/FOLDER, or of /proc itself if `folder` is
 * NULL. */
static number_list list_numbered(long pid, const char *folder)
{
	AUTO_FREE char *pattern =
		folder ? xasprintf("/proc/%ld/%s/[0-9]*", pid, folder) : xstrdup("/proc/[0-9]*");
	number_list numbers = {0};
	glob_t found = {0};
	glob(pattern, GLOB_NOSORT, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++)
		vector_push(&numbers, strtol(basename(found.gl_pathv[i]), NULL, 10));
	globfree(&found);
	SORT_VECTOR(&numbers, sorted_compare);
	return numbers;
}

static int core_of(struct session *session, long tid)
{
	return session->ops->describe_thread(session->target, (pid_t)tid).core;
}

static void describe_process(struct session *session, long pid, struct buffer *xml)
{
	AUTO_VECTOR number_list cores = list_numbered(pid, "task");
	vector_each(item, &cores)
		*item = core_of(session, *item);
	SORT_VECTOR(&cores, sorted_compare);
	CLEANUP(buffer_deinit) struct buffer text = {0};
	vector_each(core, &cores)
		if (*core >= 0 && (core == cores.items || *core != core[-1]))
			buffer_printf(&text, "%s%ld", text.size ? "," : "", *core);
	buffer_append_text(xml, "<item>");
	number_cell(xml, "pid", pid);
	user_cell(xml, "user", proc_status_number((pid_t)pid, "Uid", 10));
	command_line_cell(xml, "command", (pid_t)pid);
	cell(xml, "cores", buffer_text(&text));
	buffer_append_text(xml, "</item>");
}

static void describe_threads(struct session *session, long pid, struct buffer *xml)
{
	AUTO_VECTOR number_list tids = list_numbered(pid, "task");
	vector_each(tid, &tids) {
		buffer_append_text(xml, "<item>");
		number_cell(xml, "pid", pid);
		command_cell(xml, "command", pid);
		number_cell(xml, "tid", *tid);
		number_cell(xml, "core", core_of(session, *tid));
		buffer_append_text(xml, "</item>");
	}
}

static void describe_files(struct session *session, long pid, struct buffer *xml)
{
	(void)session;
	AUTO_VECTOR number_list fds = list_numbered(pid, "fd");
	vector_each(fd, &fds) {
		AUTO_FREE char *link = xasprintf("/proc/%ld/fd/%ld", pid, *fd);
		char target[PATH_MAX];
		ssize_t size = readlink(link, target, sizeof(target) - 1);
		target[MAX(size, 0)] = '\0';
		buffer_append_text(xml, "<item>");
		number_cell(xml, "pid", pid);
		command_cell(xml, "command", pid);
		number_cell(xml, "file descriptor", *fd);
		cell(xml, "name", target);
		buffer_append_text(xml, "</item>");
	}
}

/* Lists processes by group, with each group's leader first. A sort key is the group above the pid,
 * or above 0 for the leader. */
static void list_groups(struct buffer *xml)
{
	AUTO_VECTOR number_list keys = list_numbered(0, NULL);
	vector_each(key, &keys) {
		long group = getpgid((pid_t)*key);
		*key = group > 0 ? group << 32 | (*key == group ? 0 : *key) : 0;
	}
	SORT_VECTOR(&keys, sorted_compare);
	vector_each(key, &keys) {
		long group = *key >> 32;
		pid_t pid = (pid_t)(*key & INT32_MAX) ?: (pid_t)group;
		if (!group)
			continue;
		buffer_append_text(xml, "<item>");
		number_cell(xml, "pgid", group);
		command_cell(xml, "leader command", group);
		number_cell(xml, "pid", pid);
		command_line_cell(xml, "command line", pid);
		buffer_append_text(xml, "</item>");
	}
}

/* Reads a file of /proc as lines of words. */
struct proc_lines {
	struct buffer text;
	char *rest;
	const char *words[MAX_WORDS]; /* "" past the line's end */
};

static void lines_deinit(struct proc_lines *lines)
{
	buffer_deinit(&lines->text);
}

static void lines_open(struct proc_lines *lines, const char *path, bool has_heading)
{
	error_free(buffer_read_file(&lines->text, path));
	lines->rest = buffer_text(&lines->text);
	if (has_heading)
		strsep(&lines->rest, "\n");
}

static bool lines_next(struct proc_lines *lines, const char *separators)
{
	char *line = strsep(&lines->rest, "\n");
	if (!lines->rest)
		return false;
	char *state = NULL;
	for (size_t i = 0; i < MAX_WORDS; i++)
		lines->words[i] = strtok_r(i ? NULL : line, separators, &state) ?: "";
	return true;
}

/* The kernel prints an address as 32-bit numbers. */
static void address_cell(struct buffer *xml, const char *name, int family, const char *digits)
{
	uint32_t parts[4] = {0};
	for (size_t i = 0; i < MIN(strlen(digits) / 8, ARRAY_SIZE(parts)); i++) {
		struct reader part = reader_over(digits + 8 * i, 8);
		parts[i] = field_hex(&part);
	}
	char text[INET6_ADDRSTRLEN];
	cell(xml, name, inet_ntop(family, parts, text, sizeof(text)));
}

static void list_sockets(struct buffer *xml)
{
	static const char *const states[] = {
		"UNKNOWN",   "ESTABLISHED", "SYN_SENT",   "SYN_RECV", "FIN_WAIT1", "FIN_WAIT2",
		"TIME_WAIT", "CLOSE",       "CLOSE_WAIT", "LAST_ACK", "LISTEN",    "CLOSING",
	};
	static const char *const paths[] = {"/proc/net/tcp", "/proc/net/udp", "/proc/net/tcp6",
					    "/proc/net/udp6"};
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		int family = i < 2 ? AF_INET : AF_INET6;
		CLEANUP(lines_deinit) struct proc_lines lines = {0};
		for (lines_open(&lines, paths[i], true); lines_next(&lines, " :");) {
			size_t state = strtoul(lines.words[5], NULL, 16);
			buffer_append_text(xml, "<item>");
			address_cell(xml, "local address", family, lines.words[1]);
			number_cell(xml, "local port", strtol(lines.words[2], NULL, 16));
			address_cell(xml, "remote address", family, lines.words[3]);
			number_cell(xml, "remote port", strtol(lines.words[4], NULL, 16));
			cell(xml, "state", states[state < ARRAY_SIZE(states) ? state : 0]);
			user_cell(xml, "user", strtol(lines.words[11], NULL, 10));
			cell(xml, "family", family == AF_INET ? "INET" : "INET6");
			cell(xml, "protocol", i % 2 ? "DGRAM" : "STREAM");
			buffer_append_text(xml, "</item>");
		}
	}
}

/* A blank line ends each CPU's "name : value" lines. */
static void list_cpus(struct buffer *xml)
{
	CLEANUP(lines_deinit) struct proc_lines lines = {0};
	bool inside = false;
	for (lines_open(&lines, "/proc/cpuinfo", false); lines_next(&lines, "\t:");) {
		bool blank = !*lines.words[0];
		if (inside == blank)
			buffer_append_text(xml, inside ? "</item>" : "<item>");
		inside = !blank;
		if (*lines.words[1])
			cell(xml, lines.words[0], lines.words[1] + (*lines.words[1] == ' '));
	}
	buffer_append_text(xml, inside ? "</item>" : "");
}

struct osdata_column {
	const char *name;
	int word; /* which word of the line holds the value */
	/* Writes the word as a number of some kind. If NULL, the word is copied. */
	void (*write)(struct buffer *xml, const char *name, long number);
};

/* clang-format off */
#define OWNERS(first) {"user", first, user_cell}, {"group", (first) + 1, group_cell}, \
	{"creator user", (first) + 2, user_cell}, {"creator group", (first) + 3, group_cell}

static const struct osdata_column memory_columns[] = {
	{"key", 0}, {"shmid", 1}, {"permissions", 2}, {"size", 3},
	{"creator command", 4, command_cell}, {"last op. command", 5, command_cell},
	{"num attached", 6}, OWNERS(7), {"last shmat() time", 11, time_cell},
	{"last shmdt() time", 12, time_cell}, {"last shmctl() time", 13, time_cell}, {0},
};

static const struct osdata_column semaphore_columns[] = {
	{"key", 0}, {"semid", 1}, {"permissions", 2}, {"num semaphores", 3}, OWNERS(4),
	{"last semop() time", 8, time_cell}, {"last semctl() time", 9, time_cell}, {0},
};

static const struct osdata_column queue_columns[] = {
	{"key", 0}, {"msqid", 1}, {"permissions", 2}, {"num used bytes", 3}, {"num messages", 4},
	{"last msgsnd() command", 5, command_cell}, {"last msgrcv() command", 6, command_cell},
	OWNERS(7), {"last msgsnd() time", 11, time_cell}, {"last msgrcv() time", 12, time_cell},
	{"last msgctl() time", 13, time_cell}, {0},
};

static const struct osdata_column module_columns[] = {
	{"name", 0}, {"size", 1}, {"num uses", 2}, {"dependencies", 3}, {"status", 4},
	{"address", 5}, {0},
};
/* clang-format on */

/* A table is made in one of three ways: whole by `list`, for each process by `describe`, or from
 * the lines of the file at `path`. */
static const struct osdata_table {
	const char *name;
	const char *title;
	const char *subject;
	void (*list)(struct buffer *xml);
	void (*describe)(struct session *session, long pid, struct buffer *xml);
	const char *path;
	const struct osdata_column *columns;
} tables[] = {
	{"cpus", "CPUs", "cpus/cores on the system", list_cpus},
	{"files", "File descriptors", "file descriptors", NULL, describe_files},
	{"modules", "Kernel modules", "loaded kernel modules", .path = "/proc/modules",
	 module_columns},
	{"msg", "Message queues", "message queues", .path = "/proc/sysvipc/msg", queue_columns},
	{"processes", "Processes", "processes", NULL, describe_process},
	{"procgroups", "Process groups", "process groups", list_groups},
	{"semaphores", "Semaphores", "semaphores", .path = "/proc/sysvipc/sem", semaphore_columns},
	{"shm", "Shared-memory regions", "shared-memory regions", .path = "/proc/sysvipc/shm",
	 memory_columns},
	{"sockets", "Sockets", "internet-domain sockets", list_sockets},
	{"threads", "Threads", "threads", NULL, describe_threads},
};

static void list_lines(const struct osdata_table *table, struct buffer *xml)
{
	CLEANUP(lines_deinit) struct proc_lines lines = {0};
	lines_open(&lines, table->path, table->columns != module_columns);
	while (lines_next(&lines, " ")) {
		buffer_append_text(xml, "<item>");
		for (const struct osdata_column *column = table->columns; column->name; column++) {
			const char *word = lines.words[column->word];
			if (column->write)
				column->write(xml, column->name, strtol(word, NULL, 10));
			else
				cell(xml, column->name, word);
		}
		buffer_append_text(xml, "</item>");
	}
}

static void list_tables(struct buffer *xml)
{
	for (const struct osdata_table *table = tables; table < tables + ARRAY_SIZE(tables);
	     table++) {
		AUTO_FREE char *description = xasprintf("Listing of all %s", table->subject);
		buffer_append_text(xml, "<item>");
		cell(xml, "Type", table->name);
		cell(xml, "Description", description);
		cell(xml, "Title", table->title);
		buffer_append_text(xml, "</item>");
	}
}

static struct error *read_table(struct request *request)
{
	struct buffer *xml = request->reply;
	const struct osdata_table *table =
		&(const struct osdata_table){"types", .list = list_tables};
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		if (field_is(request->fields, tables[i].name))
			table = &tables[i];
	if (reader_left(request->fields) && !field_is(request->fields, table->name))
		return NULL; /* GDB explains an empty answer to the user. */
	buffer_printf(xml, "<osdata type=\"%s\">", table->name);
	if (table->list) {
		table->list(xml);
	} else if (table->describe) {
		AUTO_VECTOR number_list pids = list_numbered(0, NULL);
		vector_each(pid, &pids)
			table->describe(request->session, *pid, xml);
	} else {
		list_lines(table, xml);
	}
	buffer_append_text(xml, "</osdata>");
	return NULL;
}

const struct packet osdata_packets[] = {
	{"qXfer:osdata:read", read_table, PACKET_DOCUMENT | PACKET_NEEDS_LAUNCH | PACKET_XML,
	 "qXfer:osdata:read+"},
	{0},
};
