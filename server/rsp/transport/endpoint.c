#include "server/rsp/transport/endpoint.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <termios.h>

#include "base/alloc.h"
#include "base/printable.h"

#define SOCKET_TYPE (SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK)

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
	struct sockaddr_un local;
};

static bool is_number(const char *text)
{
	return *text && !text[strspn(text, "0123456789")];
}

static bool is_stdio(const char *name)
{
	return !strcmp(name, "-") || !strcmp(name, "stdio");
}

static bool is_device(const char *name)
{
	struct stat status;
	return stat(name, &status) == 0 && S_ISCHR(status.st_mode);
}

bool endpoint_is_named(const char *word)
{
	if (is_stdio(word) || !strncmp(word, "unix:", 5) || is_device(word))
		return true;
	if (access(word, F_OK) == 0)
		return false;
	return is_number(word) || (strchr(word, ':') && !strchr(word, '/'));
}

static bool is_loopback(const union socket_address *address)
{
	if (address->any.sa_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr) ||
		       (IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr) &&
			address->v6.sin6_addr.s6_addr[12] == IN_LOOPBACKNET);
	return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

/* Returns 0 or an errno value. The first address decides the port, if that was given as 0. */
static int listen_on(struct endpoint *endpoint, union socket_address address, socklen_t size)
{
	int fd = socket(address.any.sa_family, SOCKET_TYPE, 0);
	if (fd < 0)
		return errno;
	const int on = 1;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	address.v4.sin_port = htons(endpoint->port); /* IPv6 keeps the port in the same place. */
	if (bind(fd, &address.any, size) < 0 || listen(fd, 1) < 0 ||
	    getsockname(fd, &address.any, &size) < 0) {
		int number = errno;
		close(fd);
		return number;
	}
	endpoint->port = ntohs(address.v4.sin_port);
	endpoint->listeners[endpoint->listener_count++] = fd;
	return 0;
}

/* The message starts with gdbserver's words, because GDB's testsuite, like many scripts, tries
 * another port when it sees them. */
static struct error *cannot_bind(int number, const char *name)
{
	const char *advice = "Give an address of this machine, or none for loopback";
	if (number == EADDRINUSE)
		advice = "Stop what listens there ('ss -lp' names it), or choose another; port 0 "
			 "takes any that is free";
	else if (number == EACCES || number == ENOENT)
		advice = "Choose a port above 1023, or a path in a folder that you can write to";
	AUTO_FREE char *shown = printable(name);
	return error_new("Can't bind address: %s.\nCannot listen on %s. %s.", strerror(number),
			 shown, advice);
}

static struct error *listen_on_all(struct endpoint *endpoint, const struct addrinfo *list,
				   const char *name)
{
	int number = 0;
	bool exposed = false;
	for (const struct addrinfo *entry = list; entry; entry = entry->ai_next) {
		bool repeated = false;
		for (const struct addrinfo *old = list; old != entry; old = old->ai_next)
			repeated |= old->ai_addrlen == entry->ai_addrlen &&
				    !memcmp(old->ai_addr, entry->ai_addr, entry->ai_addrlen);
		if (repeated || endpoint->listener_count == ENDPOINT_MAX_LISTENERS)
			continue;
		union socket_address address = {0};
		memcpy(&address, entry->ai_addr, MIN(entry->ai_addrlen, sizeof(address)));
		number = listen_on(endpoint, address, entry->ai_addrlen);
		/* Every address must be free, or the client might reach the other program. */
		if (number == EADDRINUSE)
			return cannot_bind(number, name);
		exposed |= !number && !is_loopback(&address);
	}
	if (!endpoint->listener_count)
		return cannot_bind(number, name);
	if (exposed)
		notice("warning: the protocol has no authentication: whoever can reach %s can run "
		       "any command as you. An SSH tunnel to :%d is safer",
		       name, endpoint->port);
	return NULL;
}

/* Takes off the prefixes that GDB's `target remote` knows. gdbserver accepts the UDP ones, and
 * listens on TCP all the same. */
static char *strip_protocol(char *host, int *family)
{
	if (strncmp(host, "tcp", 3) != 0 && strncmp(host, "udp", 3) != 0)
		return host;
	char *rest = host + 3 + (host[3] == '4' || host[3] == '6');
	if (*rest && *rest != ':')
		return host;
	*family = host[3] == '4' ? AF_INET : host[3] == '6' ? AF_INET6 : AF_UNSPEC;
	return rest + (*rest == ':');
}

static struct error *open_tcp(struct endpoint *endpoint, const char *name)
{
	AUTO_FREE char *copy = xasprintf("%s%s", is_number(name) ? ":" : "", name);
	char *port = strrchr(copy, ':');
	*port++ = '\0';
	if (!is_number(port) || strtoul(port, NULL, 10) > UINT16_MAX)
		return error_new("%s: '%s' is not a port; give a number up to 65535", name, port);
	endpoint->port = (int)strtoul(port, NULL, 10);

	struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
	char *host = strip_protocol(copy, &hints.ai_family);
	if (host[0] == '[' && host[strlen(host) - 1] == ']') {
		host[strlen(host) - 1] = '\0';
		host++;
	}
	struct addrinfo *list = NULL;
	int code = getaddrinfo(*host ? host : NULL, port, &hints, &list); /* NULL is loopback */
	if (code)
		return error_new("%s: cannot resolve name: %s. Leave the host out for loopback",
				 name, gai_strerror(code));
	struct error *error = listen_on_all(endpoint, list, name);
	freeaddrinfo(list);
	return error;
}

/* Says whether the path is a socket that a dead stub left behind. The test connects a datagram
 * socket, which a live stub does not take for a client. */
static bool is_stale(const union socket_address *address)
{
	struct stat status;
	AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	return lstat(address->local.sun_path, &status) == 0 && S_ISSOCK(status.st_mode) &&
	       connect(probe, &address->any, sizeof(address->local)) < 0 && errno == ECONNREFUSED;
}

static struct error *open_unix(struct endpoint *endpoint, const char *path)
{
	union socket_address address = {.local.sun_family = AF_UNIX};
	if (!*path || strlen(path) >= sizeof(address.local.sun_path))
		return error_new("unix:%s: a socket's path takes 1 to %zu bytes", path,
				 sizeof(address.local.sun_path) - 1);
	memcpy(address.local.sun_path, path, strlen(path) + 1);
	if (is_stale(&address))
		unlink(path);
	int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
	if (fd < 0)
		return error_errno(errno, "cannot create a socket");
	endpoint->listeners[endpoint->listener_count++] = fd;
	fchmod(fd, 0600); /* bind gives the socket's file this mode. */
	if (bind(fd, &address.any, sizeof(address.local)) < 0)
		return cannot_bind(errno, path);
	endpoint->path = xstrdup(path);
	return listen(fd, 1) < 0 ? error_errno(errno, "cannot listen on %s", path) : NULL;
}

static struct error *open_kind(struct endpoint *endpoint, const char *name)
{
	if (is_stdio(name))
		return NULL;
	if (is_device(name)) {
		endpoint->kind = ENDPOINT_DEVICE;
		endpoint->path = xstrdup(name);
		return NULL;
	}
	if (!strncmp(name, "unix:", 5)) {
		endpoint->kind = ENDPOINT_UNIX;
		return open_unix(endpoint, name + 5);
	}
	endpoint->kind = ENDPOINT_TCP;
	if (strchr(name, ':') || is_number(name))
		return open_tcp(endpoint, name);
	return error_new("cannot serve on '%s'; give -, [HOST]:PORT, unix:PATH or a serial device",
			 name);
}

/* Only on loopback can the user of a client be told. */
static bool checks_users(const struct endpoint *endpoint, size_t listener)
{
	union socket_address own = {0};
	return endpoint->kind == ENDPOINT_TCP &&
	       (getsockname(endpoint->listeners[listener], &own.any, &(socklen_t){sizeof(own)}) <
			0 ||
		is_loopback(&own));
}

struct error *endpoint_open(struct endpoint *endpoint, const char *name,
			    const word_list *more_users)
{
	*endpoint = (struct endpoint){.kind = ENDPOINT_STDIO};
	struct error *error = allowed_users_init(&endpoint->users, more_users);
	if (!error)
		error = open_kind(endpoint, name);
	if (!error && more_users->count && !checks_users(endpoint, 0))
		error = error_new("--allow-user needs a port on loopback, such as :1234; nowhere "
				  "else can trstub tell who a client is");
	if (error)
		endpoint_close(endpoint);
	return error;
}

void endpoint_close(struct endpoint *endpoint)
{
	while (endpoint->listener_count)
		close(endpoint->listeners[--endpoint->listener_count]);
	if (endpoint->kind == ENDPOINT_UNIX && endpoint->path)
		unlink(endpoint->path);
	free(endpoint->path);
	endpoint->path = NULL;
	allowed_users_deinit(&endpoint->users);
}

static void say_path(const char *words, const char *path)
{
	AUTO_FREE char *shown = printable(path);
	fprintf(stderr, "%s %s\n", words, shown);
}

void endpoint_announce(const struct endpoint *endpoint)
{
	if (endpoint->kind == ENDPOINT_TCP)
		fprintf(stderr, "Listening on port %d\n", endpoint->port);
	else if (endpoint->kind == ENDPOINT_UNIX)
		say_path("Listening on", endpoint->path);
}

/* Moves the protocol off descriptors 0 and 1, where a stray write would corrupt it. */
static struct error *connect_stdio(struct connection *connection)
{
	connection->in = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
	connection->out = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
	if (connection->in < 0 || connection->out < 0)
		return error_errno(errno, "cannot serve on standard input and output");
	AUTO_CLOSE int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
	if (null >= 0)
		dup2(null, STDIN_FILENO);
	dup2(STDERR_FILENO, STDOUT_FILENO);
	return NULL;
}

static struct error *connect_device(const char *path, struct connection *connection)
{
	connection->in = open(path, O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (connection->in < 0)
		return error_errno(errno, "cannot open %s", path);
	struct termios mode;
	if (tcgetattr(connection->in, &mode) < 0)
		return error_new("%s is not a serial line or a pty", path);
	cfmakeraw(&mode); /* The speed stays as stty set it. */
	mode.c_cflag |= CLOCAL | CREAD;
	tcsetattr(connection->in, TCSANOW, &mode);
	connection->out = fcntl(connection->in, F_DUPFD_CLOEXEC, 3);
	return NULL;
}

static struct error *connect_socket(const struct endpoint *endpoint, size_t listener, bool quiet,
				    struct connection *connection)
{
	union socket_address peer = {0};
	socklen_t size = sizeof(peer);
	int fd = accept4(endpoint->listeners[listener], &peer.any, &size, SOCK_CLOEXEC);
	if (fd < 0)
		return errno == EAGAIN || errno == ECONNABORTED || errno == EINTR
			       ? NULL
			       : error_errno(errno, "cannot accept a connection");
	if (checks_users(endpoint, listener) && !allowed_users_admit(&endpoint->users, fd)) {
		close(fd);
		return NULL;
	}
	*connection = (struct connection){fd, fcntl(fd, F_DUPFD_CLOEXEC, 3)};
	if (endpoint->kind != ENDPOINT_TCP)
		return NULL;
	const int on = 1;
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
	char host[NI_MAXHOST];
	if (!quiet && !getnameinfo(&peer.any, size, host, sizeof(host), NULL, 0, NI_NUMERICHOST))
		fprintf(stderr, "Remote debugging from host %s, port %d\n", host,
			ntohs(peer.v4.sin_port));
	return NULL;
}

struct error *endpoint_connect(struct endpoint *endpoint, size_t listener, bool quiet,
			       struct connection *connection)
{
	*connection = (struct connection){-1, -1};
	if (endpoint->kind == ENDPOINT_STDIO)
		TRY(connect_stdio(connection));
	else if (endpoint->kind == ENDPOINT_DEVICE)
		TRY(connect_device(endpoint->path, connection));
	else
		TRY(connect_socket(endpoint, listener, quiet, connection));
	if (!quiet && endpoint->kind != ENDPOINT_TCP && connection->in >= 0)
		say_path("Remote debugging using", endpoint->path ? endpoint->path : "stdio");
	return NULL;
}
