/* Shorthand for writing a struct syscall_output in a table. `pointer`, `count` and `length` are
 * positions of arguments. enum output_rule explains the rules. */
#pragma once

#include "server/process/syscall_table.h"

/* clang-format off */
#define BYTES_ON(when, pointer, size) {RULE_FIXED, when, pointer, 0, size}
#define BYTES(pointer, size) BYTES_ON(ON_SUCCESS, pointer, size)
#define OBJECT_ON(when, pointer, type) BYTES_ON(when, pointer, sizeof(type))
#define OBJECT(pointer, type) BYTES(pointer, sizeof(type))
#define ARRAY_ON(when, pointer, count, unit) {RULE_ARRAY, when, pointer, count, unit}
#define FILLED(pointer, count, unit) {RULE_FILLED, ON_SUCCESS, pointer, count, unit}
#define IOVECS(pointer, count) {RULE_IOVECS, ON_SUCCESS, pointer, count}
#define FD_BITS(pointer) {RULE_BITS, ON_SUCCESS | ON_INTERRUPTION, pointer, 1}
#define MEASURED_ON(when, pointer, length, most) {RULE_MEASURED, when, pointer, length, most}
#define SOCKET_ADDRESS(pointer, length) MEASURED_ON(ON_SUCCESS, pointer, length, SOCKET_ADDRESS_MAX)
#define IRREGULAR {RULE_IRREGULAR, ON_ANY_RESULT}
#define UNNAMED {RULE_UNNAMED, ON_ANY_RESULT}
#define LATER {RULE_LATER, ON_SUCCESS}
/* clang-format on */

/* The size of struct sockaddr_storage. */
#define SOCKET_ADDRESS_MAX 128
