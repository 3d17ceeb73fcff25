/* Which users of this machine a stub on loopback serves. The protocol has no authentication, but
 * the kernel knows who owns the socket at the other end of a local connection. */
#pragma once

#include <sys/types.h>

#include "base/options.h"

struct allowed_users {
	VECTOR(uid_t) ids;
	bool all;
};

/* Allows our own user, root, whoever ran us through sudo, and the users in `names`. Each of those
 * words is a list, with commas, of names, numbers or "all". Call allowed_users_deinit after a
 * failure too. */
struct error *allowed_users_init(struct allowed_users *users, const word_list *names) MUST_CHECK;
void allowed_users_deinit(struct allowed_users *users);

/* Whether the client of an accepted TCP socket may be served. If not, a notice says who it was. */
bool allowed_users_admit(const struct allowed_users *users, int connection);
