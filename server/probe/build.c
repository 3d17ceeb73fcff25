#include "server/probe/build.h"

#include "server/probe/compile/compile.h"
#include "server/probe/compile/signatures.h"

#define ROUTINES_PER_LOCATION 3

struct routine_builder {
	routine_list *all;
	struct probed_file *file;
	struct probe *probe;
	const struct probe_location *location;
	bool lacks_frame;
	struct compiler compiler;
	struct routine *placed;   /* the routine at the location */
	struct routine *reporter; /* makes the hits: `placed`, or the routine at the return */
};

static struct error *compile_source(struct routine_builder *self, const char *source)
{
	CLEANUP(probe_text_deinit) struct probe_text text;
	TRY(probe_text_parse(&text, self->probe->text.option, source));
	self->compiler.text = &text;
	struct error *error = compile_probe(&self->compiler, self->reporter);
	self->compiler.text = &self->probe->text;
	return error;
}

static const char *known_signature(const struct routine_builder *self)
{
	const struct binary *binary = self->file->binary;
	const struct binary_symbol *symbol = binary_function_at(binary, self->location->function);
	if (!binary->module.system && !self->location->is_stub && self->probe->everywhere)
		return NULL;
	return signature_of_function(symbol && symbol->simple ? symbol->name
							      : self->location->name);
}

/* Compiles a probe whose values come from the function's type or from a known signature. `*empty`
 * is set if there is no value worth a hit. */
static struct error *compile_automatic(struct routine_builder *self, bool *empty)
{
	const struct scope *scope = self->compiler.scope;
	enum site_kind kind = self->probe->kind;
	CLEANUP(buffer_deinit) struct buffer source = {0};
	buffer_append_text(&source, "f");
	const char *signature = scope->unit ? NULL : known_signature(self);
	if (kind == SITE_ALLOCATE || kind == SITE_RELEASE) {
		AUTO_FREE char *described = allocators_describe(kind, scope, signature);
		return compile_source(self, described);
	}
	bool named = !self->probe->where.is_pattern;
	if (signature)
		(kind == SITE_RESULT ? signature_append_result
				     : signature_append_arguments)(&source, signature);
	else if (kind == SITE_RESULT && (scope->unit ? type_of(scope->dies.items).kind != TYPE_VOID
						     : !self->probe->everywhere))
		buffer_append_text(&source, " retval");
	else if (scope->unit && kind == SITE_ARGUMENTS)
		compile_parameters(&self->compiler, self->reporter);
	else if (!scope->unit && named)
		return error_new(
			"%s: %s has no debug information; say which arguments, as in %s@arg1",
			self->probe->label, self->location->name, self->location->name);
	TRY(compile_source(self, buffer_text(&source)));
	*empty = !self->reporter->fetches.count;
	return NULL;
}

static void describe_site(const struct routine_builder *self)
{
	const struct probe *probe = self->probe;
	struct chunk_site *about = &self->reporter->site.about;
	bool suffixed = probe->where.at_return && probe->kind == SITE_PROBE;
	about->kind = probe->kind;
	about->flags = probe->flags | (self->location->is_stub ? SITE_AT_STUB : 0);
	about->module = self->file->path;
	about->function = self->location->function;
	if (!probe->silent)
		about->name = routine_keep(self->reporter, xasprintf("%s%s", self->location->name,
								     suffixed ? "%return" : ""));
}

static struct error *compile_at(struct routine_builder *self, const struct scope *scope,
				bool *empty)
{
	struct probe *probe = self->probe;
	const struct probe_location *location = self->location;
	self->reporter = self->placed = routine_create(self->all, scope->pc);
	if (probe->where.at_return)
		self->reporter = self->placed->at_return = routine_create(self->all, scope->pc);
	self->placed->semaphore = location->marker.semaphore;
	describe_site(self);
	CLEANUP(event_arg_list_deinit) event_arg_list event_args = {0};
	if (location->marker.name)
		usdt_arguments(self->file->binary, &location->marker, &event_args);
	self->compiler = (struct compiler){
		&probe->text, scope, location->marker.name ? &event_args : NULL,
		probe->where.at_return ? self->placed : NULL, .lacks_frame = self->lacks_frame};
	if (location->marker.name && !probe->text.fields.count)
		compile_event_args(&self->compiler, self->reporter);
	if (probe->automatic)
		return compile_automatic(self, empty);
	TRY(compile_probe(&self->compiler, self->reporter));
	if (!probe->of_heap || probe->kind >= SITE_MAP)
		return NULL;
	AUTO_FREE char *own =
		allocators_describe_own_calls(self->file->binary, probe, location->function);
	return compile_source(self, own);
}

static void place_routine(struct probed_file *file, struct routine *routine)
{
	vector_push(&file->placed_routines, routine);
	for (size_t i = 0; i < routine->slot_count; i++)
		code_end(&routine->slots[i]);
	code_end(&routine->opens);
}

/* Returns the routine that saves a function's argument registers at its entry, and makes that
 * routine if there is none yet. */
static const struct routine *argument_saver(const struct routine_builder *self)
{
	uint64_t function = self->location->function;
	struct routine *routine = (void *)(uintptr_t)map_get(&self->file->entries, function);
	if (routine || !function)
		return routine;
	routine = routine_create(self->all, function);
	routine->once = instructions_loop_to(self->file->binary, function, function);
	code_register(&routine->opens, DWARF_RSP);
	for (; routine->slot_count < ARGUMENT_REGISTERS; routine->slot_count++)
		code_register(&routine->slots[routine->slot_count],
			      argument_registers[routine->slot_count]);
	place_routine(self->file, routine);
	map_put(&self->file->entries, function, (uintptr_t)routine);
	return routine;
}

/* Clang marks the end of the prologue before its call to a profiler, and stores the parameters
 * after that call. */
static bool stores_after_prologue(const struct scope *scope)
{
	static const char *const hooks[] = {"mcount", "__cyg_profile_func_enter"};
	for (size_t i = 0; i < ARRAY_SIZE(hooks) && !location_base_is_cfa(scope) &&
			   !die_is_rust(scope->dies.items);
	     i++)
		if (binary_imports(scope->binary, hooks[i]) ||
		    (!scope->binary->module.system && binary_symbol_named(scope->binary, hooks[i])))
			return true;
	return false;
}

/* A probe that reads slots of the function's frame is compiled again, for the end of the prologue.
 * If a call may never get there, the probe stays at the entry and goes without those values. */
static struct error *compile_location(struct routine_builder *self, struct scope *scope,
				      bool *empty)
{
	size_t before = self->all->count;
	TRY(compile_at(self, scope, empty));
	if (!self->location->is_entry || !self->compiler.needs.prologue || !scope->unit)
		return NULL;
	uint64_t later = lines_end_of_prologue(scope);
	if (later == scope->pc)
		return NULL;
	routines_truncate(self->all, before);
	self->lacks_frame = stores_after_prologue(scope) ||
			    !instructions_reach(self->file->binary, scope->pc, later, true);
	if (!self->lacks_frame)
		scope->pc = later;
	return compile_at(self, scope, empty);
}

static struct error *extend_arguments(struct routine_builder *self, struct routine *routine)
{
	if (self->probe->automatic || self->probe->kind != SITE_ARGUMENTS)
		return NULL;
	struct scope scope = self->location->scope;
	scope.pc = routine->address;
	return compile_probe(&(struct compiler){&self->probe->text, &scope}, routine);
}

/* A trigger's routine has no code, because triggers.c needs only its address and its name. */
static struct error *build_trigger(const struct routine_builder *self)
{
	struct routine *routine = routine_create(self->all, self->location->scope.pc);
	routine->probe = self->probe;
	routine->in_go = self->file->binary->module.is_go;
	routine->site.about.name = routine_keep(routine, xstrdup(self->location->name));
	routine->site.about.function = self->location->is_entry ? self->location->function : 0;
	place_routine(self->file, routine);
	return NULL;
}

/* Places a routine at each `ret` of a Go function, for a %return probe. Returns false if the
 * function is of another kind, or ends in another way. */
static bool place_at_returns(struct routine_builder *self)
{
	const struct binary *binary = self->file->binary;
	if (!binary->module.is_go || !self->placed->at_return || self->probe->kind != SITE_PROBE)
		return false;
	AUTO_VECTOR function_starts returns =
		instructions_returns(binary, self->location->function);
	if (!returns.count || self->all->count + returns.count >= MAX_ROUTINES)
		return false;
	self->placed->in_go = true;
	vector_each(address, &returns) {
		struct routine *routine = routine_create(self->all, *address);
		routine->closes = self->placed;
		place_routine(self->file, routine);
	}
	return true;
}

struct error *build_routines(routine_list *all, struct probed_file *file, struct probe *probe,
			     const struct probe_location *location)
{
	struct routine_builder self = {all, file, probe, location};
	if (probe->is_trigger)
		return build_trigger(&self);
	/* A call has one hit for its arguments and one for its result, however many options name
	 * the function. */
	bool merges = probe->kind == SITE_ARGUMENTS || probe->kind == SITE_RESULT;
	struct map *registry = probe->kind == SITE_ARGUMENTS ? &file->arguments : &file->results;
	if (merges && map_get(registry, location->function))
		return extend_arguments(&self,
					(void *)(uintptr_t)map_get(registry, location->function));
	/* An allocator may have one function under several names, such as free and delete. */
	uint64_t heap_key = location->function | (uint64_t)probe->kind << 56;
	if (probe->of_heap && map_get(&file->heap_sites, heap_key))
		return NULL;
	if (probe->of_heap) {
		map_put(&file->heap_sites, heap_key, true);
		file->has_malloc |= !strcmp(location->name, "malloc");
		file->has_exit |= probe->kind == SITE_EXIT;
	}
	size_t before = all->count;
	if (before + ROUTINES_PER_LOCATION > MAX_ROUTINES)
		return error_new("%s: there are more than %d places to probe; name fewer",
				 probe->label, MAX_ROUTINES / ROUTINES_PER_LOCATION);
	struct scope scope = location->scope;
	bool empty = false;
	struct error *error = compile_location(&self, &scope, &empty);
	if (!error && self.compiler.absent && !probe->automatic)
		error = probe_text_error(&probe->text, probe->text.condition_column + strlen("if "),
					 "the condition is optimized out at %s", location->name);
	if (error || empty) {
		routines_truncate(all, before);
		return error;
	}
	if (self.compiler.dropped_values && !probe->met_too_many)
		notice("%s: a hit holds %zu values, so the rest at %s are left out; name those you "
		       "need",
		       probe->label, self.reporter->fetches.count, location->name);
	probe->met_too_many |= self.compiler.dropped_values;
	build_actions(self.reporter, probe);
	if (place_at_returns(&self) && !self.placed->slot_count)
		return NULL; /* Nothing is needed from the entry. */
	self.placed->once = location->is_entry &&
			    instructions_loop_to(file->binary, location->function, scope.pc);
	bool opens = self.placed->at_return || self.placed->once;
	if (opens && scope.pc == location->function)
		code_register(&self.placed->opens, DWARF_RSP);
	else if (opens)
		location_of_return_address(&self.placed->opens, &scope);
	if (self.compiler.needs.entry)
		self.placed->entry = argument_saver(&self);
	place_routine(file, self.placed);
	if (merges)
		map_put(registry, location->function, (uintptr_t)self.reporter);
	return NULL;
}
