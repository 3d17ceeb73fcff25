/* Finds where a function leaves its result, by the x86-64 calling convention. */
#pragma once

#include "server/probe/compile/value.h"

/* Returns the value of `retval`. `function` is NULL if there is no debug information. */
struct value result_of(struct compiler *compiler, Dwarf_Die *function);
