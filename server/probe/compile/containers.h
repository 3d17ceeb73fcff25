/* Recognizes the strings, sequences and smart pointers of C++ and Rust, so that probes can show
 * their contents and not their private members. */
#pragma once

#include "server/probe/compile/value.h"

enum container_kind {
	CONTAINER_NONE,
	CONTAINER_TEXT,
	CONTAINER_SEQUENCE,
	CONTAINER_OWNER, /* a smart pointer */
};

struct container {
	enum container_kind kind;
	struct member start;  /* the pointer to the contents */
	struct member extent; /* how many elements there are, or a pointer past the last */
	struct type element;
	const char *count_name; /* what the language calls the number of elements */
};

struct container container_of_type(const struct type *type);

/* Turns a smart pointer into the pointer inside it, and leaves any other value as it is. */
void container_unwrap(struct compiler *compiler, struct value *value);
/* Leaves the address of the first element on the stack, and above it the number of elements. */
void container_load(struct compiler *compiler, const struct container *container,
		    struct value value);
/* Leaves only the number of elements on the stack. */
struct value container_count(struct compiler *compiler, const struct container *container,
			     struct value value);
