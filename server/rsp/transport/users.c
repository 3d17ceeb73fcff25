#include "server/rsp/transport/users.h"

#include <arpa/inet.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/printable.h"

#define NO_USER ((uid_t)-1)
/* The kernel's table can skip a line if other sockets close while it is read. */
#define TABLE_READS 3

static uid_t parse_id(const char *text)
{
	if (!text || !*text || text[strspn(text, "0123456789")])
		return NO_USER;
	return (uid_t)MIN(strtoull(text, NULL, 10), NO_USER);
}

static struct error *allow(struct allowed_users *users, const char *name)
{
	if (!strcmp(name, "all")) {
		users->all = true;
		return NULL;
	}
	const struct passwd *user = getpwnam(name);
	uid_t id = user ? user->pw_uid : parse_id(name);
	if (id == NO_USER)
		return error_new(
			"--allow-user: there is no user '%s'; give a name, a number or all", name);
	vector_push(&users->ids, id);
	return NULL;
}

struct error *allowed_users_init(struct allowed_users *users, const word_list *names)
{
	*users = (struct allowed_users){0};
	const uid_t always[] = {0, getuid(), geteuid(), parse_id(getenv("SUDO_UID"))};
	for (size_t i = 0; i < ARRAY_SIZE(always); i++)
		if (always[i] != NO_USER)
			vector_push(&users->ids, always[i]);
	vector_each(word, names) {
		AUTO_FREE char *list = xstrdup(*word);
		for (char *rest = list; rest;)
			TRY(allow(users, strsep(&rest, ",")));
	}
	return NULL;
}

void allowed_users_deinit(struct allowed_users *users)
{
	vector_deinit(&users->ids);
}

/* Appends one end of a connection as /proc/net/tcp writes it, or with `wide` as tcp6 does. The
 * address is in words of the machine's byte order. */
static void append_end(struct buffer *text, const struct sockaddr_in6 *end, bool wide)
{
	for (size_t i = wide ? 0 : 3; i < 4; i++)
		buffer_printf(text, "%08X", end->sin6_addr.s6_addr32[i]);
	buffer_printf(text, ":%04X ", ntohs(end->sin6_port));
}

static struct sockaddr_in6 as_ipv6(const struct sockaddr_storage *end)
{
	if (end->ss_family == AF_INET6)
		return *(const struct sockaddr_in6 *)end;
	const struct sockaddr_in *v4 = (const struct sockaddr_in *)end;
	return (struct sockaddr_in6){
		.sin6_port = v4->sin_port,
		.sin6_addr.s6_addr32 = {0, 0, htonl(0xffff), v4->sin_addr.s_addr},
	};
}

/* A line goes on after the two ends with: STATE QUEUES TIMER RETRANSMITS UID TIMEOUT INODE. A
 * socket that has been closed has inode 0 and may show as root's, whoever made it. */
static uid_t owner_in_table(const struct sockaddr_in6 *client, const struct sockaddr_in6 *server,
			    bool wide)
{
	CLEANUP(buffer_deinit) struct buffer ends = {0};
	CLEANUP(buffer_deinit) struct buffer table = {0};
	buffer_append_text(&ends, ": ");
	append_end(&ends, client, wide);
	append_end(&ends, server, wide);
	error_free(buffer_read_file(&table, wide ? "/proc/self/net/tcp6" : "/proc/self/net/tcp"));
	const char *line = strstr(buffer_text(&table), buffer_text(&ends));
	char owner[16], inode[24];
	if (!line || sscanf(line + ends.size, "%*s %*s %*s %*s %15s %*s %23s", owner, inode) != 2 ||
	    !strcmp(inode, "0"))
		return NO_USER;
	return parse_id(owner);
}

/* A client may reach an IPv4 address through a socket of either family. */
static uid_t owner_of_client(int connection)
{
	struct sockaddr_storage far = {0}, near = {0};
	if (getpeername(connection, (struct sockaddr *)&far, &(socklen_t){sizeof(far)}) < 0 ||
	    getsockname(connection, (struct sockaddr *)&near, &(socklen_t){sizeof(near)}) < 0)
		return NO_USER;
	struct sockaddr_in6 client = as_ipv6(&far), server = as_ipv6(&near);
	uid_t owner = NO_USER;
	for (int i = 0; i < TABLE_READS && owner == NO_USER; i++) {
		if (IN6_IS_ADDR_V4MAPPED(&client.sin6_addr))
			owner = owner_in_table(&client, &server, false);
		if (owner == NO_USER)
			owner = owner_in_table(&client, &server, true);
	}
	return owner;
}

bool allowed_users_admit(const struct allowed_users *users, int connection)
{
	if (users->all)
		return true;
	uid_t owner = owner_of_client(connection);
	vector_each(id, &users->ids)
		if (*id == owner)
			return true;
	if (owner == NO_USER) {
		notice("refused a connection whose user is unknown: the client has closed it, or "
		       "is "
		       "not on this machine. '--allow-user all' serves anyone");
		return false;
	}
	const struct passwd *user = getpwuid(owner);
	AUTO_FREE char *name = user ? printable(user->pw_name) : xasprintf("%u", owner);
	notice("refused a connection from user %s (uid %u); '--allow-user %s' would serve it", name,
	       owner, name);
	return false;
}
