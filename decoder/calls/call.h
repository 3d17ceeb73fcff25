/* Every view reads calls as a stream of events, which this header defines. Flow goes through three
 * stages, each a sink for the one before: call_stack finds the calls, call_clock times them, and
 * call_filter chooses those to show. call_reader.h puts the stages together.
 *
 * One call may come in several parts, each with a CALL_ENTER and a CALL_LEAVE: when its fiber is
 * suspended, when a child inherits it, or when its inlined code is mixed with other code. Every
 * part but the first is `continued`. Whoever counts calls leaves those parts out, and whoever sums
 * costs takes them in. */
#pragma once

#include "decoder/calls/context_role.h"
#include "decoder/calls/pattern.h"
#include "decoder/flow/flow.h"
#include "decoder/symbols/debug_info.h"
#include "decoder/symbols/symbols.h"

struct hit;

/* A call_start says how control came into a function. */
enum call_start {
	CALL_CALLED,
	CALL_TAIL,          /* by a jump; the call nests in the function that jumped */
	CALL_INLINED,       /* as the inlined copy that call.inlined describes */
	CALL_HANDLER,       /* as the handler of call.signal */
	CALL_EARLIER,       /* before the history begins, or in a gap */
	CALL_JUMPED_INTO,   /* by a jump into the middle of the function */
	CALL_RETURNED_INTO, /* by a return that should have gone elsewhere */
};

enum call_end {
	CALL_RETURNED,
	CALL_UNWOUND, /* by longjmp, an exception or an exec */
	CALL_UNFINISHED,
	CALL_SUSPENDED, /* The thread has switched to another fiber or goroutine. */
};

struct call {
	struct function *function;
	const struct label *label; /* for a library's function, the name that was called */
	struct code_address site;  /* the instruction that led here, if that is known */
	const struct inline_site *inlined;
	enum call_start start : 8;
	enum context_role context_role : 8;
	uint8_t signal;
	bool through_stub : 1;
	bool continued : 1;
	/* From its first CALL_SUSPENDED on, a call has a number that is unique in its thread. */
	uint32_t serial;
};

/* A cost is what a thread has spent. `ticks` is in the unit of the trace's time stamps, and leaves
 * out the recorder's own time. */
struct cost {
	uint64_t ticks;
	uint64_t instructions;
};

struct moment {
	uint64_t time; /* a time stamp: the latest known, or an estimate between two */
	struct cost spent;
};

enum call_event_kind {
	CALL_ENTER,
	CALL_LEAVE,
	CALL_BLOCK,   /* only on request */
	CALL_SYSCALL, /* `at.time` is exact */
	CALL_HIT,     /* of a probe or a kernel event */
	CALL_GAP,
	CALL_EXEC, /* every call has been left */
	CALL_STOP, /* the history ends; the open calls are left next, as unfinished */
};

struct call_event {
	enum call_event_kind kind;
	uint32_t depth; /* how many shown calls are around the event */
	struct moment at;
	const struct trace_thread *thread;
	const char *values; /* on request, a call's arguments or its result as text; or NULL */
	union {
		const struct hit *hit;
		struct {
			const struct call *call;
			/* The fields from `end` to `self` are set only for CALL_LEAVE. */
			enum call_end end;
			/* `count` is 1, except in a sum of calls (call_reader.h). */
			uint32_t count;
			uint64_t start_time;
			struct cost total;
			struct cost self; /* the total, less that of the calls shown inside */
		};
		struct {
			const struct flow_item *item;
			const struct place *place; /* of item->begin */
			const struct trace_image *image;
		};
	};
};

/* A sink takes events. An event, and what it points to, last until the sink returns. A sink may
 * change the event. */
struct call_sink {
	void (*take)(void *context, struct call_event *event);
	void *context;
};

static inline struct cost cost_since(struct cost now, struct cost before)
{
	return (struct cost){now.ticks - before.ticks, now.instructions - before.instructions};
}

static inline void cost_add(struct cost *sum, struct cost more)
{
	sum->ticks += more.ticks;
	sum->instructions += more.instructions;
}

static inline bool call_is_named(const struct call *call, const pattern_list *list)
{
	return pattern_list_names(list, call->function, call->label->text);
}

/* Returns a key that two calls share if call_is_named must give one answer for them. */
static inline uint64_t call_name_key(const struct call *call)
{
	return (uintptr_t)call->function ^ (uint64_t)call->label->id << 47;
}

/* Returns where the called function is declared, unless it is inlined or the system's. */
static inline struct source_line call_declaration(const struct call *call)
{
	const struct function *function = call->function;
	return function && !call->inlined && !function->module->system
		       ? debug_info_declaration(function->module, function->range.begin)
		       : (struct source_line){0};
}

/* Returns the source line from which a call was made. */
static inline struct source_line call_line(const struct call *call)
{
	if (call->inlined)
		return call->inlined->call;
	return call->site.module ? debug_info_line(call->site.module, call->site.address)
				 : (struct source_line){0};
}
