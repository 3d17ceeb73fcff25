#include "server/supervise/sites.h"

#include <dwarf.h>

#include "decoder/symbols/module.h"

#define LOADER_FUNCTION "_dl_debug_state"

struct search {
	const struct site_finder *finder;
	struct module module;
	struct file_sites *found;
	Dwarf_Addr dwarf_bias;
	size_t pattern; /* that the function in hand matches */
	const char *name;
};

void site_finder_deinit(struct site_finder *finder)
{
	vector_each(list, &finder->patterns)
		pattern_list_deinit(list);
	vector_each(file, &finder->files) {
		vector_each(site, &(*file)->sites)
			free(site->name);
		vector_deinit(&(*file)->sites);
		free((*file)->path);
		free(*file);
	}
	vector_deinit(&finder->patterns);
	vector_deinit(&finder->files);
}

/* `address` is as libdwfl gives it. */
static void add_site(struct search *search, Dwarf_Addr address, bool inlined)
{
	struct bytes code = module_bytes(&search->module, address - search->module.elf_bias);
	if (!code.size)
		return;
	uint64_t offset = code.data - search->module.image.data;
	vector_each(site, &search->found->sites)
		if (site->offset == offset && site->pattern == search->pattern)
			return;
	vector_push(&search->found->sites,
		    (struct site){offset, search->pattern, demangle(search->name, DEMANGLE_SIMPLE),
				  inlined});
}

/* Moves search->pattern to the first from there on that matches search->name. */
static bool next_match(struct search *search)
{
	bool mangled = search->name[0] == '_' && (search->name[1] == 'Z' || search->name[1] == 'R');
	AUTO_FREE char *simple = mangled ? demangle(search->name, DEMANGLE_SIMPLE) : NULL;
	AUTO_FREE char *full = mangled ? demangle(search->name, DEMANGLE_FULL) : NULL;
	for (; search->pattern < search->finder->patterns.count; search->pattern++) {
		const pattern_list *list = &search->finder->patterns.items[search->pattern];
		if (pattern_list_matches(list, search->name) ||
		    (mangled &&
		     (pattern_list_matches(list, simple) || pattern_list_matches(list, full))))
			return true;
	}
	return false;
}

/* A clone such as f.constprop.0 stands for f, but f.cold and f.part.0 are pieces of it. */
static void search_symbol(struct search *search, const char *symbol, Dwarf_Addr address)
{
	if (strstr(symbol, ".cold") || strstr(symbol, ".part."))
		return;
	bool rust = strstr(symbol, "..") || strchr(symbol, '$');
	AUTO_FREE char *name = xasprintf("%.*s", (int)strcspn(symbol, rust ? "@" : "@."), symbol);
	search->name = name;
	search->pattern = SITE_LOADER;
	if (!strcmp(name, LOADER_FUNCTION))
		add_site(search, address, false);
	for (search->pattern = 0; next_match(search); search->pattern++)
		add_site(search, address, false);
}

static void search_symbols(struct search *search)
{
	Dwfl_Module *handle = search->module.handle;
	for (int i = 1, count = dwfl_module_getsymtab(handle); i < count; i++) {
		GElf_Sym symbol;
		GElf_Addr address;
		GElf_Word section;
		const char *name =
			dwfl_module_getsym_info(handle, i, &symbol, &address, &section, NULL, NULL);
		if (name && section != SHN_UNDEF && GELF_ST_TYPE(symbol.st_info) == STT_FUNC)
			search_symbol(search, name, address);
	}
}

static int take_copy(Dwarf_Die *copy, void *context)
{
	struct search *search = context;
	Dwarf_Addr address, base, end;
	if (dwarf_entrypc(copy, &address) == 0 || dwarf_ranges(copy, 0, &base, &address, &end) > 0)
		add_site(search, address + search->dwarf_bias, true);
	return DWARF_CB_OK;
}

static int search_function(Dwarf_Die *function, void *context)
{
	struct search *search = context;
	Dwarf_Attribute attribute;
	if (!dwarf_hasattr(function, DW_AT_inline))
		return DWARF_CB_OK;
	search->name =
		dwarf_formstring(dwarf_attr_integrate(function, DW_AT_linkage_name, &attribute));
	search->name = search->name ? search->name : dwarf_diename(function);
	for (search->pattern = 0; search->name && next_match(search); search->pattern++)
		dwarf_func_inline_instances(function, take_copy, search);
	return DWARF_CB_OK;
}

static void search_inlined(struct search *search)
{
	for (Dwarf_Die *unit = NULL;
	     (unit = dwfl_module_nextcu(search->module.handle, unit, &search->dwarf_bias));)
		dwarf_getfuncs(unit, search_function, search, 0);
}

static bool is_system_file(const char *path)
{
	return !strncmp(path, "/usr/lib", strlen("/usr/lib")) ||
	       !strncmp(path, "/lib", strlen("/lib"));
}

static void search_file(const struct site_finder *finder, pid_t tid, struct file_sites *file)
{
	struct search search = {finder,
				{.path = file->path,
				 .name = xstrdup(file->path),
				 .build_id = {file->build_id.bytes, file->build_id.size}},
				file};
	AUTO_FREE char *root = xasprintf("/proc/%d/root", tid);
	error_free(module_open(&search.module, root, (struct bytes){0}));
	if (search.module.state == MODULE_FOUND) {
		search_symbols(&search);
		/* Reading all of the C library's DWARF would hold up every program. */
		if (!is_system_file(file->path))
			search_inlined(&search);
	}
	module_close(&search.module);
}

const struct file_sites *site_finder_read(struct site_finder *finder, pid_t tid,
					  const struct code_map *map)
{
	vector_each(file, &finder->files)
		if ((*file)->inode == map->inode && !strcmp((*file)->path, map->path) &&
		    !memcmp(&(*file)->build_id, &map->build_id, sizeof(map->build_id)))
			return *file;
	struct file_sites *file = xmalloc(sizeof(*file));
	*file = (struct file_sites){xstrdup(map->path), map->inode, map->build_id};
	search_file(finder, tid, file);
	vector_push(&finder->files, file);
	return file;
}
