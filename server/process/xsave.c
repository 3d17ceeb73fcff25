#include "server/process/xsave.h"

#include <cpuid.h>
#include <string.h>

#define XCR0_OFFSET 464 /* in the bytes that FXSAVE leaves to software */
#define HEADER_END 576
#define LEGACY_FEATURES 3

static const uint32_t sizes[XSAVE_COMPONENTS] = {
	[XSAVE_X87] = 160,       [XSAVE_SSE] = 416,           [XSAVE_AVX] = 256,
	[XSAVE_BOUNDS] = 64,     [XSAVE_BOUNDS_CONTROL] = 64, [XSAVE_OPMASK] = 64,
	[XSAVE_ZMM_UPPER] = 512, [XSAVE_ZMM_HIGH] = 1024,     [XSAVE_PKRU] = 8,
};

static bool has(uint64_t features, int component)
{
	return sizes[component] && (features >> component & 1);
}

struct xsave_layout xsave_layout_of_host(void)
{
	struct xsave_layout layout = {.features = LEGACY_FEATURES};
	unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
	if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_OSXSAVE))
		return layout;
	__asm__("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
	layout.features = (uint64_t)edx << 32 | eax;
	for (int component = XSAVE_AVX; component < XSAVE_COMPONENTS; component++)
		if (has(layout.features, component) &&
		    __get_cpuid_count(0xd, component, &eax, &ebx, &ecx, &edx))
			layout.offsets[component] = ebx;
	return layout;
}

/* Each component after SSE has four words: its number, size, offset and flags, which are 0. */
void xsave_describe_area(struct buffer *note, const struct buffer *area)
{
	uint64_t features = 0;
	if (area->size >= HEADER_END)
		memcpy(&features, area->data + XCR0_OFFSET, sizeof(features));
	for (unsigned component = XSAVE_AVX; component < 64; component++) {
		unsigned size, offset, ecx, edx;
		if (features >> component & 1 &&
		    __get_cpuid_count(0xd, component, &size, &offset, &ecx, &edx))
			buffer_append(note, (uint32_t[4]){component, size, offset},
				      4 * sizeof(uint32_t));
	}
}

/* Intel keeps a place for each component, present or not. AMD has no place for MPX, and some of its
 * models keep one for AVX-512 without having it. */
struct xsave_layout xsave_layout_of_area(const uint8_t *area, size_t size)
{
	static const uint32_t vendors[][XSAVE_COMPONENTS] = {
		{0, 0, 576, 960, 1024, 1088, 1152, 1664, 0, 2688},
		{0, 0, 576, 0, 0, 832, 896, 1408, 0, 2432},
		{0, 0, 576, 0, 0, 0, 0, 0, 0, 832},
	};
	struct xsave_layout layout = {.features = LEGACY_FEATURES};
	if (size < HEADER_END)
		return layout;
	uint64_t features;
	memcpy(&features, area + XCR0_OFFSET, sizeof(features));
	for (size_t vendor = 0; vendor < ARRAY_SIZE(vendors); vendor++) {
		bool fits = true;
		for (int component = XSAVE_AVX; component < XSAVE_COMPONENTS; component++) {
			uint32_t offset = vendors[vendor][component];
			if (has(features, component) &&
			    (!offset || offset + sizes[component] > size))
				fits = false;
		}
		if (fits) {
			layout.features |= features;
			memcpy(layout.offsets, vendors[vendor], sizeof(layout.offsets));
			break;
		}
	}
	return layout;
}

uint8_t *xsave_component(const struct xsave_layout *layout, const struct buffer *area,
			 enum xsave_component component)
{
	size_t offset = layout->offsets[component];
	if (!has(layout->features, component) || offset + sizes[component] > area->size)
		return NULL;
	return area->data + offset;
}

void xsave_fill_unused(const struct xsave_layout *layout, struct buffer *area)
{
	if (area->size < HEADER_END)
		return;
	uint64_t used;
	memcpy(&used, area->data + XSAVE_LEGACY_SIZE, sizeof(used));
	for (int component = 0; component < XSAVE_COMPONENTS; component++) {
		uint8_t *bytes = xsave_component(layout, area, component);
		if (!bytes || has(used, component))
			continue;
		if (component == XSAVE_X87) { /* MXCSR, at offset 24, is always saved. */
			const uint16_t control = 0x37f;
			memset(bytes, 0, 24);
			memset(bytes + 32, 0, sizes[XSAVE_X87] - 32);
			memcpy(bytes, &control, sizeof(control));
		} else {
			size_t begin = component == XSAVE_SSE ? sizes[XSAVE_X87] : 0;
			memset(bytes + begin, 0, sizes[component] - begin);
		}
	}
}

void xsave_mark_used(struct buffer *area, enum xsave_component component)
{
	if (area->size >= HEADER_END)
		area->data[XSAVE_LEGACY_SIZE + component / 8] |= 1 << component % 8;
}
