/* Reads the entries of DWARF (DIEs). The functions that take an attribute look through abstract
 * origins and specifications too. */
#pragma once

#include <dwarf.h>
#include <elfutils/libdw.h>

#include "base/address.h"

/* Returns NULL if the DIE has no such attribute. */
static inline const char *die_text(Dwarf_Die *die, unsigned name)
{
	return dwarf_formstring(dwarf_attr_integrate(die, name, &(Dwarf_Attribute){0}));
}

static inline const char *die_name(Dwarf_Die *die)
{
	return die_text(die, DW_AT_name);
}

static inline uint64_t die_number(Dwarf_Die *die, unsigned name, uint64_t otherwise)
{
	Dwarf_Attribute *attribute = dwarf_attr_integrate(die, name, &(Dwarf_Attribute){0});
	Dwarf_Word number;
	return dwarf_formudata(attribute, &number) ? otherwise : number;
}

static inline bool die_follow(Dwarf_Die *die, unsigned name, Dwarf_Die *result)
{
	return dwarf_formref_die(dwarf_attr_integrate(die, name, &(Dwarf_Attribute){0}), result);
}

struct die_range {
	struct range range;
	Dwarf_Addr base;
	ptrdiff_t next;
};

/* Loops over the ranges of a DIE's code, in a struct die_range `each` that the macro declares. */
#define die_each_range(each, die)                                                                  \
	for (struct die_range each = {0};                                                          \
	     ((each).next = dwarf_ranges(die, (each).next, &(each).base, &(each).range.begin,      \
					 &(each).range.end)) > 0;)

/* Loops over the children of a DIE, in a variable `child` that the macro declares. */
#define die_each(child, parent)                                                                    \
	for (Dwarf_Die child, *more_##child = dwarf_child(parent, &(child)) ? NULL : &(child);     \
	     more_##child; more_##child = dwarf_siblingof(&(child), &(child)) ? NULL : &(child))
