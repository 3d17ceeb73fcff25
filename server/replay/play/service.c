/* Both ends of the socket between the stub and its replayer. The two are one program, so a request
 * is a structure as it lies in memory. An answer is a size, and then that many bytes. */
#include "server/replay/play/service.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "server/process/proc.h"
#include "server/replay/play/diversion.h"
#include "server/replay/play/origin.h"
#include "server/replay/play/window.h"

/* How often a replayer that has reached the end of the log looks for more. */
#define FOLLOW_MILLISECONDS 50
/* The longest that the stub waits for a replayer to write to the cache folder. */
#define KEEPING_MILLISECONDS 2000

struct replayer {
	pid_t pid;
	int fd;
	const struct saved_log *saved; /* or NULL */
	struct shortcut *shortcut;     /* or NULL */
	bool uses_cache;
	bool has_failed;
	bool has_moved;
};

struct replay_request {
	enum {
		REPLAY_MOVE, /* its breakpoints' addresses and its watchpoints come after it */
		REPLAY_CANCEL,
		REPLAY_FOLLOW,
		REPLAY_LOCATE, /* the answer is a struct past_place, and then words or a message */
		REPLAY_READ_MEMORY,
		REPLAY_READ_XSTATE,
		REPLAY_KEEP_CODE, /* the replayer then ends */
		REPLAY_WRITE, /* the bytes come after it, and the answer is a message or nothing */
	} kind;
	struct past_move move;
	size_t breakpoints, watchpoints;
	uint64_t passed_signals;
	struct range range;
	pid_t tid;
	enum past_write written;
	uint64_t known_serial;
};

static bool send_all(int fd, const void *bytes, size_t size)
{
	return !size || TEMP_FAILURE_RETRY(send(fd, bytes, size, MSG_NOSIGNAL)) == (ssize_t)size;
}

static bool receive_all(int fd, void *bytes, size_t size)
{
	return !size || TEMP_FAILURE_RETRY(recv(fd, bytes, size, MSG_WAITALL)) == (ssize_t)size;
}

struct replay_service {
	int fd;
	struct timeline timeline;
	struct diversion diversion;
	struct past_window window;
	bool follows;
	struct error *failure; /* once there is one, it answers every move */
};

static void receive_stops(struct replay_service *service, const struct replay_request *request)
{
	struct past_stops *stops = &service->timeline.player.stops;
	address_t address;
	struct past_watchpoint watchpoint;
	map_deinit(&stops->breakpoints);
	stops->watchpoints.count = 0;
	stops->passed_signals = request->passed_signals;
	for (size_t i = 0;
	     i < request->breakpoints && receive_all(service->fd, &address, sizeof(address)); i++)
		map_put(&stops->breakpoints, address, true);
	for (size_t i = 0;
	     i < request->watchpoints && receive_all(service->fd, &watchpoint, sizeof(watchpoint));
	     i++)
		vector_push(&stops->watchpoints, watchpoint);
}

static struct error *go_to_goal(struct replay_service *service, struct past_move how,
				struct past_stop *stop)
{
	const struct listing *listing = &service->window.listing;
	bool listed = how.goal == GOAL_LISTED && how.index < listing->all.count, cancelled = false;
	if (listed)
		how.position = listing->all.items[how.index].position;
	TRY(timeline_seek(&service->timeline, how.position, &cancelled));
	*stop = (struct past_stop){cancelled ? PAST_CANCELLED : PAST_ARRIVED,
				   listed ? listing->tid : 0};
	return NULL;
}

static struct error *go_to_hop(struct timeline *timeline, struct origin_request request,
			       struct past_stop *stop)
{
	struct hop hop;
	bool cancelled = false;
	TRY(origin_find(timeline, request, &hop, &cancelled));
	*stop = cancelled ? (struct past_stop){PAST_CANCELLED}
			  : (struct past_stop){PAST_ARRIVED, hop.tid, .hop = hop};
	return NULL;
}

static struct error *move(struct replay_service *service, struct past_move how,
			  struct past_stop *stop)
{
	struct timeline *timeline = &service->timeline;
	struct playback *now = &timeline->player.now;
	if (!how.backwards && diversion_is_in_call(&service->diversion, &timeline->player)) {
		TRY(diversion_run(&timeline->player, how.stepping, stop));
		return playback_save_thread(now);
	}
	diversion_end(&service->diversion, &timeline->player);
	if (how.from_present && (!how.goal || how.goal == GOAL_ORIGIN))
		TRY(timeline_to_end(timeline, stop));
	if (stop->reason == PAST_CANCELLED) {
		stop->is_present = true;
		return NULL;
	}
	if (how.goal == GOAL_ORIGIN)
		TRY(go_to_hop(timeline, how.origin, stop));
	else if (how.goal)
		TRY(go_to_goal(service, how, stop));
	else if (!how.backwards)
		TRY(timeline_forwards(timeline,
				      (struct play_move){POSITION_END, true, how.stepping}, stop));
	else if (how.stepping)
		TRY(timeline_step_back(timeline, how.stepping, stop));
	else
		TRY(timeline_continue_back(timeline, stop));
	if (!playback_thread(now, stop->tid))
		stop->tid = now->current;
	stop->is_present = player_is_at_end(&timeline->player);
	return playback_save_thread(now);
}

/* The answer to a move is a struct past_stop, and then the threads; or with PAST_NONE, a message.
 */
static void answer_move(struct replay_service *service, struct past_move how, struct buffer *answer)
{
	struct past_stop stop = {0};
	if (!service->failure)
		service->failure = move(service, how, &stop);
	if (service->failure)
		stop = (struct past_stop){PAST_NONE,
					  .checked = service->timeline.player.now.checked};
	buffer_append(answer, &stop, sizeof(stop));
	if (service->failure)
		buffer_append_text(answer, service->failure->message);
	for (size_t i = 0; !service->failure && i < service->timeline.player.now.threads.count; i++)
		buffer_append(answer, &service->timeline.player.now.threads.items[i].shown,
			      sizeof(struct past_thread));
}

static struct error *locate(struct replay_service *service, const struct replay_request *request,
			    struct past_place *place)
{
	struct timeline *timeline = &service->timeline;
	struct past_stop stop;
	diversion_end(&service->diversion, &timeline->player);
	if (request->move.from_present)
		TRY(timeline_to_end(timeline, &stop));
	if (playback_thread(&timeline->player.now, request->tid)) {
		TRY(window_around(&service->window, timeline, request->tid, &place->index));
		place->serial = (uint64_t)getpid() << 32 | service->window.serial;
	}
	place->past = getpid();
	place->position = playback_position(&timeline->player.now);
	place->is_present = player_is_at_end(&timeline->player);
	return playback_save_thread(&timeline->player.now);
}

static void answer_locate(struct replay_service *service, const struct replay_request *request,
			  struct buffer *answer)
{
	struct past_place place = {0};
	bool in_call = diversion_is_in_call(&service->diversion, &service->timeline.player);
	if (!service->failure && !in_call)
		service->failure = locate(service, request, &place);
	if (service->failure)
		place.past = 0;
	buffer_append(answer, &place, sizeof(place));
	if (!place.past)
		buffer_append_text(
			answer, service->failure
					? service->failure->message
					: "a function that was called in the past has no history");
	if (!place.past || !place.serial || place.serial == request->known_serial)
		return;
	vector_each(listed, &service->window.listing.all) {
		uint64_t word = listed->position.pc | (uint64_t)listed->class << LISTED_CLASS_SHIFT;
		buffer_append(answer, &word, sizeof(word));
	}
}

static void answer_write(struct replay_service *service, const struct replay_request *request,
			 struct buffer *answer)
{
	size_t size = request->range.end - request->range.begin;
	AUTO_FREE uint8_t *data = xmalloc(size + 1);
	struct player *player = &service->timeline.player;
	if (!receive_all(service->fd, data, size) || service->failure)
		return;
	struct bytes bytes = {data, size};
	struct error *error =
		request->written == PAST_WRITE_MEMORY
			? diversion_write_memory(&service->diversion, player, request->range.begin,
						 bytes)
			: diversion_write_thread(&service->diversion, player, request->tid,
						 request->written == PAST_WRITE_XSTATE, bytes);
	if (error)
		buffer_append_text(answer, error->message);
	error_free(error);
}

static void serve_request(struct replay_service *service, const struct replay_request *request)
{
	CLEANUP(buffer_deinit) struct buffer answer = {0};
	const struct playback *now = &service->timeline.player.now;
	const struct played_thread *thread = playback_thread(now, request->tid);
	size_t size = request->range.end - request->range.begin;
	service->follows = request->kind == REPLAY_FOLLOW;
	if (service->follows)
		diversion_end(&service->diversion, &service->timeline.player);
	if (request->kind == REPLAY_WRITE) {
		answer_write(service, request, &answer);
	} else if (request->kind == REPLAY_MOVE) {
		receive_stops(service, request);
		answer_move(service, request->move, &answer);
	} else if (request->kind == REPLAY_LOCATE) {
		answer_locate(service, request, &answer);
	} else if (request->kind == REPLAY_READ_MEMORY) {
		size = range_set_first_in(&now->unknown, request->range).begin -
		       request->range.begin;
		if (!service->failure && !process_maps_ours(now->process, request->range))
			answer.size = process_read(now->process, request->range.begin,
						   buffer_reserve(&answer, size), size);
	} else if (request->kind != REPLAY_READ_XSTATE) {
		return;
	} else if (thread) {
		buffer_append(&answer, thread->xstate.data, thread->xstate.size);
	}
	send_all(service->fd, &answer.size, sizeof(answer.size));
	send_all(service->fd, answer.data, answer.size);
}

/* Returns once the stub has closed the socket. The replay processes die with their tracer. */
static void serve(struct value_reader log, int fd, struct replay_cache cache,
		  struct shortcut *shortcut, int shortcut_fd)
{
	struct replay_service service = {fd, .follows = true};
	service.failure = error_wrap(timeline_init(&service.timeline, log, fd, cache),
				     "cannot start to replay");
	service.timeline.shortcut = shortcut;
	service.timeline.shortcut_fd = shortcut_fd;
	for (struct replay_request request;;) {
		struct past_stop stop;
		while (service.follows && !service.failure &&
		       !poll(&(struct pollfd){fd, POLLIN}, 1, FOLLOW_MILLISECONDS))
			service.failure = timeline_to_end(&service.timeline, &stop);
		if (!receive_all(fd, &request, sizeof(request)))
			return;
		if (request.kind == REPLAY_KEEP_CODE) {
			player_keep_code(&service.timeline.player);
			return;
		}
		serve_request(&service, &request);
	}
}

struct error *replayer_start(int log_fd, const struct saved_log *saved, struct replay_cache cache,
			     struct replayer **replayer)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_errno(errno, "cannot make a socket for the replayer");
	AUTO_CLOSE int ours = ends[0], theirs = ends[1];
	struct shortcut *shortcut = NULL;
	if (!saved)
		TRY(shortcut_create(&shortcut));
	pid_t pid = fork();
	if (pid == 0) {
		/* GDB waits for the stub's own descriptors to close, and Ctrl-C is not for us. */
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		setpgid(0, 0);
		int kept[] = {fcntl(log_fd, F_DUPFD, 3), fcntl(theirs, F_DUPFD, 3),
			      fcntl(shortcut ? shortcut->fd : -1, F_DUPFD, 3),
			      open("/dev/null", O_RDWR)};
		for (int fd = 0; fd <= STDERR_FILENO; fd++)
			dup2(kept[3], fd);
		for (int fd = STDERR_FILENO + 1,
			 end = (int)proc_status_number(getpid(), "FDSize", 10);
		     fd < end; fd++)
			if (fd != kept[0] && fd != kept[1] && fd != kept[2])
				close(fd);
		serve((struct value_reader){kept[0], saved}, kept[1], cache, shortcut, kept[2]);
		_exit(EXIT_SUCCESS);
	}
	if (pid < 0) {
		struct error *error = error_errno(errno, "cannot start the replayer");
		shortcut_destroy(shortcut);
		return error;
	}
	*replayer = xmemdup(&(struct replayer){pid, ours, saved, shortcut, cache.is_used},
			    sizeof(**replayer));
	ours = -1;
	return NULL;
}

/* A replayer that has died is found out by the next read. */
static void ask(struct replayer *replayer, struct replay_request request)
{
	send_all(replayer->fd, &request, sizeof(request));
}

/* The replayer would die with the stub, so the stub waits for it to close its end. */
static void have_code_kept(struct replayer *replayer)
{
	ask(replayer, (struct replay_request){REPLAY_KEEP_CODE});
	poll(&(struct pollfd){replayer->fd, POLLRDHUP}, 1, KEEPING_MILLISECONDS);
}

/* The replayer ends when it finds the socket closed, and the stub's tracer then reaps it. */
void replayer_stop(struct replayer *replayer)
{
	if (!replayer)
		return;
	if (replayer->uses_cache && replayer->has_moved)
		have_code_kept(replayer);
	close(replayer->fd);
	shortcut_destroy(replayer->shortcut);
	free(replayer);
}

struct shortcut *replayer_shortcut(const struct replayer *replayer)
{
	return replayer->shortcut;
}

int replayer_fd(const struct replayer *replayer)
{
	return replayer->fd;
}

static struct error *receive_answer(struct replayer *replayer, struct buffer *answer)
{
	size_t size = answer->size = 0;
	if (!receive_all(replayer->fd, &size, sizeof(size)) ||
	    !receive_all(replayer->fd, buffer_reserve(answer, size), size))
		return error_new("the replayer has died");
	answer->size = size;
	return NULL;
}

void replayer_begin_move(struct replayer *replayer, struct past_move how,
			 const struct past_stops *stops)
{
	const struct map *breakpoints = &stops->breakpoints;
	ask(replayer, (struct replay_request){REPLAY_MOVE, how, breakpoints->count,
					      stops->watchpoints.count, stops->passed_signals});
	for (size_t i = 0; i < breakpoints->capacity; i++)
		if (breakpoints->slots[i].value)
			send_all(replayer->fd, &breakpoints->slots[i].key, sizeof(address_t));
	send_all(replayer->fd, stops->watchpoints.items,
		 stops->watchpoints.count * sizeof(struct past_watchpoint));
}

void replayer_cancel(struct replayer *replayer)
{
	ask(replayer, (struct replay_request){REPLAY_CANCEL});
}

bool replayer_has_failed(const struct replayer *replayer)
{
	return replayer->has_failed;
}

bool replayer_has_moved(const struct replayer *replayer)
{
	return replayer->has_moved;
}

void replayer_follow(struct replayer *replayer)
{
	ask(replayer, (struct replay_request){REPLAY_FOLLOW});
}

struct error *replayer_end_move(struct replayer *replayer, struct past_stop *stop,
				past_threads *threads)
{
	CLEANUP(buffer_deinit) struct buffer answer = {0};
	*stop = (struct past_stop){PAST_NONE};
	replayer->has_failed = true;
	TRY(receive_answer(replayer, &answer));
	memcpy(stop, buffer_text(&answer), sizeof(*stop));
	replayer->has_failed = !stop->reason;
	replayer->has_moved |= stop->reason != PAST_NONE;
	if (!stop->reason) {
		struct error *error = error_new("%s", buffer_text(&answer) + sizeof(*stop));
		return replayer->saved ? saved_log_explain(replayer->saved, error) : error;
	}
	threads->count = 0;
	vector_append(threads, (const struct past_thread *)(answer.data + sizeof(*stop)),
		      (answer.size - sizeof(*stop)) / sizeof(struct past_thread));
	return NULL;
}

struct error *replayer_locate(struct replayer *replayer, bool in_present, pid_t tid, uint64_t known,
			      struct past_place *place, struct buffer *words)
{
	CLEANUP(buffer_deinit) struct buffer answer = {0};
	ask(replayer, (struct replay_request){
			      REPLAY_LOCATE, {in_present}, .tid = tid, .known_serial = known});
	TRY(receive_answer(replayer, &answer));
	if (in_present)
		replayer_follow(replayer);
	memcpy(place, buffer_text(&answer), sizeof(*place));
	if (!place->past) {
		struct error *error = error_new("%s", buffer_text(&answer) + sizeof(*place));
		replayer->has_failed |= in_present;
		return in_present && replayer->saved ? saved_log_explain(replayer->saved, error)
						     : error;
	}
	if (words)
		buffer_append(words, answer.data + sizeof(*place), answer.size - sizeof(*place));
	return NULL;
}

pid_t replayer_id(const struct replayer *replayer)
{
	return replayer->pid;
}

size_t replayer_read_memory(struct replayer *replayer, address_t address, void *bytes, size_t size)
{
	CLEANUP(buffer_deinit) struct buffer answer = {0};
	ask(replayer,
	    (struct replay_request){REPLAY_READ_MEMORY, .range = range_sized(address, size)});
	if (!error_report(receive_answer(replayer, &answer)) && answer.size)
		memcpy(bytes, answer.data, answer.size);
	return answer.size;
}

struct error *replayer_read_xstate(struct replayer *replayer, pid_t tid, struct buffer *xstate)
{
	ask(replayer, (struct replay_request){REPLAY_READ_XSTATE, .tid = tid});
	return receive_answer(replayer, xstate);
}

struct error *replayer_write(struct replayer *replayer, enum past_write what, pid_t tid,
			     address_t address, struct bytes bytes)
{
	CLEANUP(buffer_deinit) struct buffer answer = {0};
	ask(replayer, (struct replay_request){
			      REPLAY_WRITE, .range = range_sized(address, bytes.size), tid, what});
	send_all(replayer->fd, bytes.data, bytes.size);
	TRY(receive_answer(replayer, &answer));
	return answer.size ? error_new("%s", buffer_text(&answer)) : NULL;
}
