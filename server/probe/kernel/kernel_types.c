#include "server/probe/kernel/kernel_types.h"

void kernel_member_list_deinit(kernel_member_list *members)
{
	vector_each(member, members)
		free(member->declared);
	vector_deinit(members);
}

#ifdef HAVE_LIBBPF

#include <bpf/btf.h>
#include <bpf/libbpf.h>

struct kernel_types {
	struct btf *kernel; /* NULL if the kernel has no BTF */
	VECTOR(struct btf *) modules;
	const struct btf *latest;
};

struct kernel_types *kernel_types_open(void)
{
	libbpf_set_print(NULL);
	struct kernel_types *types = xcalloc(1, sizeof(*types));
	types->latest = types->kernel = btf__load_vmlinux_btf();
	return types;
}

void kernel_types_close(struct kernel_types **types)
{
	if (!*types)
		return;
	vector_each(module, &(*types)->modules)
		btf__free(*module);
	vector_deinit(&(*types)->modules);
	btf__free((*types)->kernel);
	free(*types);
	*types = NULL;
}

const char *kernel_types_lack(const struct kernel_types *types)
{
	return types->kernel ? NULL : "this kernel was built without CONFIG_DEBUG_INFO_BTF";
}

static struct kernel_type type_numbered(const struct btf *btf, uint32_t id)
{
	int resolved = btf__resolve_type(btf, id);
	if (resolved <= 0)
		return (struct kernel_type){KERNEL_TYPE_RAW, 8, .name = ""};
	const struct btf_type *about = btf__type_by_id(btf, resolved);
	int64_t size = btf__resolve_size(btf, resolved);
	struct kernel_type type = {KERNEL_TYPE_OTHER,
				   MAX(size, 0),
				   .is_function = btf_is_func_proto(about),
				   .name = btf__name_by_offset(btf, about->name_off),
				   .btf = btf,
				   .id = resolved};
	if (btf_is_int(about) && size <= 8) {
		type.kind = KERNEL_TYPE_INTEGER;
		type.is_signed = btf_int_encoding(about) & BTF_INT_SIGNED;
		type.is_bool = btf_int_encoding(about) & BTF_INT_BOOL;
		type.is_char = !strcmp(type.name, "char");
	} else if (btf_is_any_enum(about)) {
		type.kind = KERNEL_TYPE_INTEGER;
		type.is_enum = btf_is_enum(about);
		type.is_signed = btf_kflag(about);
	} else if (btf_is_ptr(about)) {
		type.kind = KERNEL_TYPE_POINTER;
	} else if (btf_is_array(about)) {
		type.kind = KERNEL_TYPE_ARRAY;
	} else if (btf_is_composite(about)) {
		type.kind = KERNEL_TYPE_STRUCT;
	}
	return type;
}

struct kernel_type kernel_type_target(const struct kernel_type *type)
{
	const struct btf_type *about = type->btf ? btf__type_by_id(type->btf, type->id) : NULL;
	if (!about || !(btf_is_ptr(about) || btf_is_array(about)))
		return (struct kernel_type){KERNEL_TYPE_RAW, 8, .name = ""};
	return type_numbered(type->btf, btf_is_ptr(about) ? about->type : btf_array(about)->type);
}

static void append_members(const struct kernel_type *type, uint64_t base,
			   kernel_member_list *members)
{
	const struct btf_type *about = btf__type_by_id(type->btf, type->id);
	for (unsigned i = 0; i < btf_vlen(about); i++) {
		const struct btf_member *each = btf_members(about) + i;
		struct kernel_member member = {btf__name_by_offset(type->btf, each->name_off),
					       type_numbered(type->btf, each->type),
					       base + btf_member_bit_offset(about, i),
					       btf_member_bitfield_size(about, i)};
		if (*member.name)
			vector_push(members, member);
		else if (member.type.kind == KERNEL_TYPE_STRUCT)
			append_members(&member.type, member.bit_offset, members);
	}
}

void kernel_type_members(const struct kernel_type *type, kernel_member_list *members)
{
	append_members(type, 0, members);
}

char *kernel_type_choices(const struct kernel_type *type)
{
	struct buffer text = {0};
	const struct btf_type *about = btf__type_by_id(type->btf, type->id);
	for (unsigned i = 0; i < btf_vlen(about); i++)
		buffer_printf(&text, "%d=%s,", btf_enum(about)[i].val,
			      btf__name_by_offset(type->btf, btf_enum(about)[i].name_off));
	return buffer_text(&text);
}

static void append_declared(struct buffer *text, const struct btf *btf, uint32_t id)
{
	const struct btf_type *about = btf__type_by_id(btf, id);
	if (btf_is_ptr(about) || btf_is_mod(about)) {
		append_declared(text, btf, about->type);
		if (btf_is_ptr(about))
			buffer_append_text(text, text->data[text->size - 1] == '*' ? "*" : " *");
		return;
	}
	const char *name = btf__name_by_offset(btf, about->name_off);
	buffer_printf(text, "%s%s",
		      btf_is_struct(about) || btf_is_fwd(about) ? "struct "
		      : btf_is_union(about)                     ? "union "
		      : btf_is_any_enum(about)                  ? "enum "
								: "",
		      *name                      ? name
		      : btf_is_func_proto(about) ? "function"
		      : id                       ? "{...}"
						 : "void");
}

bool kernel_types_function(struct kernel_types *types, const char *module, const char *name,
			   kernel_member_list *parameters, struct kernel_type *result)
{
	struct btf *btf = types->kernel;
	if (btf && module && (btf = btf__load_module_btf(module, btf)))
		vector_push(&types->modules, btf);
	int id = btf ? btf__find_by_name_kind(btf, name, BTF_KIND_FUNC) : -1;
	if (id < 0)
		return false;
	types->latest = btf;
	const struct btf_type *prototype = btf__type_by_id(btf, btf__type_by_id(btf, id)->type);
	*result = type_numbered(btf, prototype->type);
	for (unsigned i = 0; i < btf_vlen(prototype) && btf_params(prototype)[i].type; i++) {
		const struct btf_param *each = btf_params(prototype) + i;
		struct buffer declared = {0};
		append_declared(&declared, btf, each->type);
		vector_push(parameters,
			    (struct kernel_member){btf__name_by_offset(btf, each->name_off),
						   type_numbered(btf, each->type),
						   .declared = buffer_text(&declared)});
	}
	return true;
}

bool kernel_types_named(const struct kernel_types *types, const char *name,
			struct kernel_type *type)
{
	static const unsigned kinds[] = {BTF_KIND_STRUCT, BTF_KIND_UNION, BTF_KIND_TYPEDEF,
					 BTF_KIND_INT, BTF_KIND_ENUM};
	for (size_t i = 0; types->latest && i < ARRAY_SIZE(kinds); i++) {
		int id = btf__find_by_name_kind(types->latest, name, kinds[i]);
		if (id >= 0) {
			*type = type_numbered(types->latest, id);
			return true;
		}
	}
	return false;
}

bool kernel_types_enumerator(const struct kernel_types *types, const char *name, int64_t *value)
{
	for (uint32_t id = 1; types->latest && id < btf__type_cnt(types->latest); id++) {
		const struct btf_type *about = btf__type_by_id(types->latest, id);
		for (unsigned i = 0; btf_is_enum(about) && i < btf_vlen(about); i++) {
			const struct btf_enum *each = btf_enum(about) + i;
			if (!strcmp(name, btf__name_by_offset(types->latest, each->name_off))) {
				*value =
					btf_kflag(about) ? each->val : (int64_t)(uint32_t)each->val;
				return true;
			}
		}
	}
	return false;
}

#else

/* Without the library every value is raw, and so has no members and no choices. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

struct kernel_types *kernel_types_open(void)
{
	return NULL;
}

void kernel_types_close(struct kernel_types **types)
{
}

const char *kernel_types_lack(const struct kernel_types *types)
{
	return "this trstub was built without libbpf";
}

bool kernel_types_function(struct kernel_types *types, const char *module, const char *name,
			   kernel_member_list *parameters, struct kernel_type *result)
{
	return false;
}

bool kernel_types_named(const struct kernel_types *types, const char *name,
			struct kernel_type *type)
{
	return false;
}

bool kernel_types_enumerator(const struct kernel_types *types, const char *name, int64_t *value)
{
	return false;
}

struct kernel_type kernel_type_target(const struct kernel_type *type)
{
	return (struct kernel_type){KERNEL_TYPE_RAW, 8, .name = ""};
}

void kernel_type_members(const struct kernel_type *type, kernel_member_list *members)
{
}

char *kernel_type_choices(const struct kernel_type *type)
{
	return NULL;
}

#endif
