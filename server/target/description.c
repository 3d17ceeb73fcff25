/* Writes target.xml, the target description. GDB knows the features and their registers by name,
 * and the types decide how it shows the values to users. */
#include "server/target/registers.h"

static void describe_flags(struct buffer *xml, const char *id, const char *const *names,
			   size_t count)
{
	buffer_printf(xml, "<flags id=\"%s\" size=\"4\">", id);
	for (size_t bit = 0; bit < count; bit++)
		if (names[bit])
			buffer_printf(xml, "<field name=\"%s\" start=\"%zu\" end=\"%zu\"/>",
				      names[bit], bit, bit);
	buffer_append_text(xml, "</flags>\n");
}

static void describe_vector128(struct buffer *xml)
{
	static const struct {
		const char *field;
		const char *id;
		const char *element;
		int count;
	} views[] = {
		{"v8_bfloat16", "v8bf16", "bfloat16", 8}, {"v8_half", "v8h", "ieee_half", 8},
		{"v4_float", "v4f", "ieee_single", 4},    {"v2_double", "v2d", "ieee_double", 2},
		{"v16_int8", "v16i8", "int8", 16},        {"v8_int16", "v8i16", "int16", 8},
		{"v4_int32", "v4i32", "int32", 4},        {"v2_int64", "v2i64", "int64", 2},
	};
	for (size_t i = 0; i < ARRAY_SIZE(views); i++)
		buffer_printf(xml, "<vector id=\"%s\" type=\"%s\" count=\"%d\"/>\n", views[i].id,
			      views[i].element, views[i].count);
	buffer_append_text(xml, "<union id=\"vec128\">");
	for (size_t i = 0; i < ARRAY_SIZE(views); i++)
		buffer_printf(xml, "<field name=\"%s\" type=\"%s\"/>", views[i].field, views[i].id);
	buffer_append_text(xml, "<field name=\"uint128\" type=\"uint128\"/></union>\n");
}

static void core_types(struct buffer *xml)
{
	static const char *const flags[] = {
		"CF", NULL, "PF", NULL, "AF", NULL, "ZF", "SF", "TF",  "IF",  "DF",
		"OF", NULL, NULL, "NT", NULL, "RF", "VM", "AC", "VIF", "VIP", "ID",
	};
	describe_flags(xml, "i386_eflags", flags, ARRAY_SIZE(flags));
}

static void sse_types(struct buffer *xml)
{
	static const char *const flags[] = {"IE", "DE", "ZE", "OE", "UE", "PE", "DAZ", "IM",
					    "DM", "ZM", "OM", "UM", "PM", NULL, NULL,  "FZ"};
	describe_vector128(xml);
	describe_flags(xml, "i386_mxcsr", flags, ARRAY_SIZE(flags));
}

static void describe_bounds_word(struct buffer *xml, const char *id, const char *view,
				 const char *fields)
{
	buffer_printf(xml, "<struct id=\"%s_bits\" size=\"8\">%s</struct>\n", id, fields);
	buffer_printf(xml,
		      "<union id=\"%s\"><field name=\"raw\" type=\"data_ptr\"/>"
		      "<field name=\"%s\" type=\"%s_bits\"/></union>\n",
		      id, view, id);
}

#define BITS(name, start, end)                                                                     \
	"<field name=\"" name "\" start=\"" #start "\" end=\"" #end "\" type=\"uint64\"/>"

static void mpx_types(struct buffer *xml)
{
	buffer_append_text(xml, "<struct id=\"br128\"><field name=\"lbound\" type=\"uint64\"/>"
				"<field name=\"ubound_raw\" type=\"uint64\"/></struct>\n");
	describe_bounds_word(xml, "status", "status", BITS("bde", 2, 63) BITS("error", 0, 1));
	describe_bounds_word(xml, "cfgu", "config",
			     BITS("base", 12, 63) BITS("reserved", 2, 11) BITS("preserved", 1, 1)
				     BITS("enabled", 0, 0));
}

static void avx512_types(struct buffer *xml)
{
	describe_vector128(xml);
	buffer_append_text(xml, "<vector id=\"v2ui128\" type=\"uint128\" count=\"2\"/>\n");
}

static const struct {
	const char *name;
	void (*types)(struct buffer *xml);
} features[] = {
	[FEATURE_CORE] = {"core", core_types},
	[FEATURE_SSE] = {"sse", sse_types},
	[FEATURE_LINUX] = {"linux"},
	[FEATURE_SEGMENTS] = {"segments"},
	[FEATURE_AVX] = {"avx"},
	[FEATURE_MPX] = {"mpx", mpx_types},
	[FEATURE_AVX512] = {"avx512", avx512_types},
	[FEATURE_PKEYS] = {"pkeys"},
};

void register_set_describe(const struct register_set *set, struct buffer *xml)
{
	buffer_append_text(xml, "<?xml version=\"1.0\"?>\n<target version=\"1.0\">\n"
				"<architecture>i386:x86-64</architecture>\n"
				"<osabi>GNU/Linux</osabi>\n");
	for (size_t number = 0; number < set->all.count; number++) {
		const struct register_info *info = &set->all.items[number];
		if (number == 0 || info[-1].feature != info->feature) {
			buffer_printf(xml, "%s<feature name=\"org.gnu.gdb.i386.%s\">\n",
				      number ? "</feature>\n" : "", features[info->feature].name);
			if (features[info->feature].types)
				features[info->feature].types(xml);
		}
		buffer_printf(xml, "<reg name=\"%s\" bitsize=\"%d\" type=\"%s\" regnum=\"%zu\"",
			      info->name, info->size * 8, info->type, number);
		if (info->group)
			buffer_printf(xml, " group=\"%s\"", info->group);
		buffer_append_text(xml, "/>\n");
	}
	buffer_append_text(xml, "</feature>\n</target>\n");
}
