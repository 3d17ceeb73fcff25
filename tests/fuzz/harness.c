#include "tests/fuzz/harness.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>

#include "decoder/format/packed.h"
#include "decoder/views/commands.h"
#include "server/replay/cpu.h"
#include "server/replay/rerun/mapping_names.h"
#include "server/replay/saved_log.h"
#include "server/rsp/packets/dispatch.h"
#include "server/rsp/server.h"
#include "server/target/saved.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
struct error *__real_open_regular_file(const char *path, int *fd);
/* The wrappers keep an input from choosing the files that are read or written. */
struct error *__wrap_open_regular_file(const char *path, int *fd);
struct error *__real_session_open_log(struct session *session, const char *path);
struct error *__wrap_session_open_log(struct session *session, const char *path);

struct error *__wrap_open_regular_file(const char *path, int *fd)
{
	AUTO_FREE char *own = xasprintf("modules/%s", basename(path));
	return __real_open_regular_file(own, fd);
}

struct error *__wrap_session_open_log(struct session *session, const char *path)
{
	return __real_session_open_log(session, path && *path ? "/dev/null" : NULL);
}
/* NOLINTEND(bugprone-reserved-identifier) */

__attribute__((constructor)) static void ask_no_server_for_modules(void)
{
	unsetenv("DEBUGINFOD_URLS");
}

int fuzz_trview(const char *command, const char *file, const char *text)
{
	AUTO_FREE char *copy = xstrdup(command);
	const char *words[16] = {0};
	char *rest = copy;
	for (size_t i = 0; rest; i++) {
		const char *word = strsep(&rest, " ");
		words[i] = !strcmp(word, "FILE") ? file : !strcmp(word, "TEXT") ? text : word;
	}
	return program_run(&trview_program, (char *const *)words, NULL);
}

/* Checks that a reply is one whole packet, of no more than the size that the stub announces. */
static void check_reply(const struct buffer *frame)
{
	struct packet_scanner scanner = {0};
	struct reader reader = reader_over(frame->data, frame->size);
	REQUIRE(packet_scan(&scanner, &reader) == PACKET_PAYLOAD && !reader_left(&reader));
	buffer_deinit(&scanner.payload);
}

void fuzz_serve(struct target *target, struct bytes stream)
{
	CLEANUP(console_deinit) struct console console;
	console_init(&console, false);
	sigset_t mask;
	sigprocmask(SIG_BLOCK, NULL, &mask);
	CLEANUP(session_destroy) struct session *session = NULL;
	const struct server_options options = {.auto_record = true, .quiet = true};
	REQUIRE(!error_report(session_create(target, &console, &options, &session)));
	sigprocmask(SIG_SETMASK, &mask, NULL); /* Ctrl-C must still end the fuzzer. */

	struct link *link = &session->link;
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	link_init(link, (struct connection){null, dup(null)});
	buffer_append(&link->input, stream.data, stream.size);
	for (enum packet_token token; (token = link_next(link)) != PACKET_INCOMPLETE;) {
		if (token == PACKET_PAYLOAD || token == PACKET_BAD_CHECKSUM)
			packets_dispatch(session, &link->scanner.payload);
		if (link->last_reply.size)
			check_reply(&link->last_reply);
	}
}

/* GDB sends these packets as it connects and goes back. The paths in hexadecimal are /proc/1/maps
 * and /proc/1/cmdline. */
#define CONNECTING                                                                                 \
	"$qSupported:multiprocess+;xmlRegisters=i386#..$qXfer:features:read:target.xml:0,fff#.."   \
	"$?#..$qXfer:threads:read::0,fff#..$qXfer:exec-file:read::0,fff#..$g#..$p40#.."            \
	"$qXfer:auxv:read::0,fff#..$qXfer:libraries-svr4:read::0,fff#.."                           \
	"$qXfer:siginfo:read::0,fff#..$m400000,2000#..$qRcmd,737461747573#.."                      \
	"$vFile:open:2f70726f632f312f6d617073,0,0#.."                                              \
	"$vFile:open:2f70726f632f312f636d646c696e65,0,0#..$qXfer:trstub-trace:read::0,fff#.."

static void serve_file(const char *path, const char *window, const char *format)
{
	CLEANUP(target_destroy) struct target *target = NULL;
	if (error_report(
		    saved_target_open(&(struct saved_options){path, .window = window}, &target)))
		return;
	AUTO_FREE char *stream =
		xasprintf(CONNECTING "$Qbtrace:%s#..$qXfer:btrace-conf:read::0,fff#.."
				     "$qXfer:btrace:read:all:0,fff#..",
			  format);
	fuzz_serve(target, (struct bytes){(const uint8_t *)stream, strlen(stream)});
}

/* Reads a log as a replay does, and runs none of its code. */
static void read_log(const struct saved_log *log)
{
	struct value_reader reader = {log->trace->source.fd, log};
	CLEANUP(mapping_names_deinit) mapping_names names = {0};
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	struct value_cursor cursor = {saved_log_snapshot_before(log, 0)->block};
	for (const struct value_record *record; (record = value_read(&reader, &cursor));) {
		mapping_names_take(&names, record);
		if (record->kind == VALUE_XSTATE)
			error_free(cpu_adopt_xstate(
				(struct bytes){(const void *)(record + 1), record->size}, &bytes));
	}
	bytes.size = 0;
	buffer_append_text(&bytes, "400000-7fffffff0000 rw-p 0 00:00 0\n");
	mapping_names_apply(&names, &bytes);
	error_free(saved_log_explain(log, error_new("it has departed")));
	buffer_deinit(&reader.records);
}

static void read_values(const char *path)
{
	CLEANUP(trace_close) struct trace *trace = NULL;
	if (error_report(trace_open(path, &trace)))
		return;
	vector_each(image, &trace->images) {
		CLEANUP(saved_logs_deinit) saved_logs parts = {0};
		error_report(saved_logs_find(&parts, trace, *image));
		vector_each(log, &parts)
			read_log(log);
	}
	vector_each(file, &trace->files)
		cleanup_close(&(int){packed_open(trace, file)});
}

/* The corpus chooses a view by its index, so add new ones only at the end. */
static const char *const views[] = {
	"info FILE",
	"info --json FILE",
	"history --backtrace FILE",
	"history --merge FILE",
	"insns FILE",
	"insns -n 20 --intel FILE",
	"packets FILE",
	"replay FILE",
	"replay --inlines --srcline --nest-libcall FILE",
	"replay --slowest leaf FILE",
	"replay -F work -t 1us -r 1us~1s FILE",
	"report FILE",
	"report --by line FILE",
	"report --by thread --json FILE",
	"report --diff FILE FILE",
	"graph FILE",
	"graph FILE leaf",
	"timeline FILE",
	"annotate FILE work",
	"events FILE",
	"events --json FILE",
	"events --hist place,stack FILE",
	"leaks FILE",
	"export --format chrome -o /dev/null FILE",
	"export --format flamegraph -o /dev/null FILE",
	"export --format folded -o /dev/null FILE",
	"export --format dot -o /dev/null FILE",
	"export --format lcov -o /dev/null FILE",
	"export --format callgrind -o /dev/null FILE",
	"export --format perf -o /dev/null FILE",
};

void fuzz_read(uint8_t choice, struct bytes file)
{
	enum {
		SERVE_PT,
		SERVE_BTS,
		SERVE_WINDOW,
		FIRST_VIEW
	};
	AUTO_CLOSE int fd = memfd_create("input", MFD_CLOEXEC);
	REQUIRE(write(fd, file.data, file.size) == (ssize_t)file.size);
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", fd);
	if (choice == SERVE_PT)
		read_values(path);
	if (choice < FIRST_VIEW)
		serve_file(path, choice == SERVE_WINDOW ? "1us~1s" : NULL,
			   choice == SERVE_BTS ? "bts" : "pt");
	else if (choice < FIRST_VIEW + ARRAY_SIZE(views))
		REQUIRE(fuzz_trview(views[choice - FIRST_VIEW], path, NULL) <= 1);
}
