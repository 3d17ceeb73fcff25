#include "base/auxv.h"

#include "base/reader.h"

uint64_t auxv_get(struct bytes auxv, uint64_t type)
{
	struct reader reader = reader_over(auxv.data, auxv.size);
	while (reader_left(&reader)) {
		uint64_t key = reader_number(&reader, 8);
		uint64_t value = reader_number(&reader, 8);
		if (key == type)
			return value;
	}
	return 0;
}
