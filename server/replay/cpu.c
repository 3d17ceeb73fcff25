#include "server/replay/cpu.h"

#include <cpuid.h>

#include "server/process/xsave.h"

#define XCR0_OFFSET 464
#define HEADER_END 576

enum cpuid_register {
	EAX,
	EBX,
	ECX,
	EDX
};

/* The extensions that a program may use once `cpuid` has told it of them. */
static const struct {
	const char *name;
	unsigned leaf, subleaf;
	enum cpuid_register word;
	unsigned bit;
} extensions[] = {
	{"pclmulqdq", 1, 0, ECX, 1},
	{"ssse3", 1, 0, ECX, 9},
	{"fma", 1, 0, ECX, 12},
	{"sse4_1", 1, 0, ECX, 19},
	{"sse4_2", 1, 0, ECX, 20},
	{"movbe", 1, 0, ECX, 22},
	{"popcnt", 1, 0, ECX, 23},
	{"aes", 1, 0, ECX, 25},
	{"avx", 1, 0, ECX, 28},
	{"f16c", 1, 0, ECX, 29},
	{"bmi1", 7, 0, EBX, 3},
	{"avx2", 7, 0, EBX, 5},
	{"bmi2", 7, 0, EBX, 8},
	{"mpx", 7, 0, EBX, 14},
	{"avx512f", 7, 0, EBX, 16},
	{"avx512dq", 7, 0, EBX, 17},
	{"adx", 7, 0, EBX, 19},
	{"avx512ifma", 7, 0, EBX, 21},
	{"clflushopt", 7, 0, EBX, 23},
	{"clwb", 7, 0, EBX, 24},
	{"avx512cd", 7, 0, EBX, 28},
	{"sha", 7, 0, EBX, 29},
	{"avx512bw", 7, 0, EBX, 30},
	{"avx512vl", 7, 0, EBX, 31},
	{"avx512vbmi", 7, 0, ECX, 1},
	{"pku", 7, 0, ECX, 4},
	{"avx512vbmi2", 7, 0, ECX, 6},
	{"gfni", 7, 0, ECX, 8},
	{"vaes", 7, 0, ECX, 9},
	{"vpclmulqdq", 7, 0, ECX, 10},
	{"avx512vnni", 7, 0, ECX, 11},
	{"avx512bitalg", 7, 0, ECX, 12},
	{"avx512vpopcntdq", 7, 0, ECX, 14},
	{"avx512fp16", 7, 0, EDX, 23},
	{"amx", 7, 0, EDX, 24},
	{"avxvnni", 7, 1, EAX, 4},
	{"avx512bf16", 7, 1, EAX, 5},
	{"lzcnt", 0x80000001, 0, ECX, 5},
	{"sse4a", 0x80000001, 0, ECX, 6},
};

static void list_features(struct buffer *text)
{
	for (size_t i = 0; i < ARRAY_SIZE(extensions); i++) {
		unsigned words[4] = {0};
		__get_cpuid_count(extensions[i].leaf, extensions[i].subleaf, &words[EAX],
				  &words[EBX], &words[ECX], &words[EDX]);
		if (words[extensions[i].word] >> extensions[i].bit & 1)
			buffer_printf(text, "%s ", extensions[i].name);
	}
}

void chunk_for_cpu(struct chunk_sink sink)
{
	unsigned brand[13] = {0};
	for (size_t i = 0; i < 3; i++)
		__get_cpuid(0x80000002 + i, &brand[4 * i], &brand[4 * i + 1], &brand[4 * i + 2],
			    &brand[4 * i + 3]);
	char *name = (char *)brand + strspn((char *)brand, " ");
	for (size_t length = strlen(name); length && name[length - 1] == ' ';)
		name[--length] = '\0';
	CLEANUP(buffer_deinit) struct buffer features = {0};
	list_features(&features);
	chunk_sink_take(sink, &(struct chunk){CHUNK_CPU, .cpu = {name, buffer_text(&features)}});
}

void cpu_list_lacking(const char *features, struct buffer *text)
{
	CLEANUP(buffer_deinit) struct buffer ours = {0};
	buffer_append_byte(&ours, ' ');
	list_features(&ours);
	AUTO_FREE char *copy = xstrdup(features);
	for (char *rest, *name = strtok_r(copy, " ", &rest); name;
	     name = strtok_r(NULL, " ", &rest)) {
		AUTO_FREE char *word = xasprintf(" %s ", name);
		if (!strstr(buffer_text(&ours), word))
			buffer_printf(text, "%s%s", text->size ? ", " : "", name);
	}
}

/* ptrace takes an area only in the size that it gives. */
static size_t host_area_bytes(void)
{
	unsigned a, b = 0, c, d;
	__get_cpuid_count(0xd, 0, &a, &b, &c, &d);
	return MAX(b, XSAVE_LEGACY_SIZE);
}

static struct error *convert(const struct buffer *foreign, const struct xsave_layout *host,
			     struct buffer *area)
{
	static const struct {
		const char *name;
		size_t size;
	} parts[XSAVE_COMPONENTS] = {
		[XSAVE_AVX] = {"AVX", 256},
		[XSAVE_OPMASK] = {"AVX-512", 64},
		[XSAVE_ZMM_UPPER] = {"AVX-512", 512},
		[XSAVE_ZMM_HIGH] = {"AVX-512", 1024},
		[XSAVE_PKRU] = {NULL, 8}, /* Linux always has this one in use. */
	};
	struct xsave_layout layout = xsave_layout_of_area(foreign->data, foreign->size);
	uint64_t used = 1 << XSAVE_X87 | 1 << XSAVE_SSE;
	if (foreign->size >= HEADER_END)
		memcpy(&used, foreign->data + XSAVE_LEGACY_SIZE, sizeof(used));
	memcpy(area->data, foreign->data, XCR0_OFFSET);
	memcpy(area->data + XCR0_OFFSET, &host->features, sizeof(host->features));
	const char *lacking = NULL;
	for (int part = 0; part < XSAVE_COMPONENTS; part++) {
		const uint8_t *from = xsave_component(&layout, foreign, part);
		uint8_t *to = xsave_component(host, area, part);
		if (!from || !(used >> part & 1))
			continue;
		if (to && parts[part].size)
			memcpy(to, from, parts[part].size);
		if (to)
			xsave_mark_used(area, part);
		else if (parts[part].name)
			lacking = parts[part].name;
	}
	return lacking ? error_new("the program has used the registers of %s", lacking) : NULL;
}

/* `cpuid` is slow in a virtual machine, and a replay may come here for each signal. */
struct error *cpu_adopt_xstate(struct bytes foreign, struct buffer *area)
{
	static __thread struct xsave_layout host;
	static __thread size_t size;
	if (!size) {
		host = xsave_layout_of_host();
		size = host_area_bytes();
	}
	area->size = 0;
	if (foreign.size < XSAVE_LEGACY_SIZE)
		return NULL;
	if (foreign.size == size &&
	    !memcmp(foreign.data + XCR0_OFFSET, &host.features, sizeof(host.features))) {
		buffer_append(area, foreign.data, size);
		return NULL;
	}
	memset(buffer_reserve(area, size), 0, size);
	area->size = size;
	return convert(&(struct buffer){(uint8_t *)foreign.data, foreign.size}, &host, area);
}
