/* Where each part of the CPU's extended state lies in an XSAVE area of the standard form, as ptrace
 * and core files give it. The offsets differ between AMD and Intel. */
#pragma once

#include "base/buffer.h"

/* The components are numbered as the bits of XCR0. */
enum xsave_component {
	XSAVE_X87,
	XSAVE_SSE,
	XSAVE_AVX,
	XSAVE_BOUNDS,
	XSAVE_BOUNDS_CONTROL,
	XSAVE_OPMASK,
	XSAVE_ZMM_UPPER, /* the upper halves of zmm0 to zmm15 */
	XSAVE_ZMM_HIGH,  /* all of zmm16 to zmm31 */
	XSAVE_PKRU = 9,
	XSAVE_COMPONENTS,
};

#define XSAVE_LEGACY_SIZE 512 /* all that FXSAVE writes */

struct xsave_layout {
	uint64_t features; /* XCR0 */
	uint32_t offsets[XSAVE_COMPONENTS];
};

struct xsave_layout xsave_layout_of_host(void);
/* Appends the contents of the note NT_X86_XSAVE_LAYOUT for an area that this machine saved. */
void xsave_describe_area(struct buffer *note, const struct buffer *area);
/* The layout of an area that may have been saved on another machine. Linux puts XCR0 in the area,
 * and its size tells the vendor. */
struct xsave_layout xsave_layout_of_area(const uint8_t *area, size_t size);

/* The component's bytes, or NULL if the area lacks it. Those of x87 and SSE both start at 0. */
uint8_t *xsave_component(const struct xsave_layout *layout, const struct buffer *area,
			 enum xsave_component component);
/* The CPU leaves stale bytes in a component that is in its initial state. This writes the initial
 * values there, so that every component can be read. */
void xsave_fill_unused(const struct xsave_layout *layout, struct buffer *area);
/* Marks a component as being in use. The kernel ignores a change to one that is marked as being in
 * its initial state. */
void xsave_mark_used(struct buffer *area, enum xsave_component component);
