/* The vFile packets, which give the client access to the stub's files. Flags, error numbers and
 * struct stat have the protocol's own values and layout. A client can reach only the descriptors
 * that it opened. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "server/rsp/packets/dispatch.h"

#define MAX_DATA (PACKET_MAX_SIZE - 32)

/* The protocol shares the listed error numbers with Linux. It has its own for ENAMETOOLONG, and
 * 9999 for an unknown error. */
static int protocol_errno(int number)
{
	static const int shared[] = {EPERM,  ENOENT, EINTR,  EBADF,   EACCES, EFAULT,
				     EBUSY,  EEXIST, ENODEV, ENOTDIR, EISDIR, EINVAL,
				     ENFILE, EMFILE, EFBIG,  ENOSPC,  ESPIPE, EROFS};
	for (size_t i = 0; i < ARRAY_SIZE(shared); i++)
		if (shared[i] == number)
			return number;
	return number == ENAMETOOLONG ? 91 : 9999;
}

/* Replies with a call's result. A negative result is a failure, with its cause in errno. */
static struct error *answer(struct request *request, ssize_t result)
{
	if (result < 0)
		buffer_printf(request->reply, "F-1,%x", protocol_errno(errno));
	else
		buffer_printf(request->reply, "F%zx", result);
	return NULL;
}

static struct error *answer_data(struct request *request, const void *bytes, ssize_t size)
{
	if (size < 0)
		return answer(request, size);
	CLEANUP(buffer_deinit) struct buffer escaped = {0};
	buffer_printf(request->reply, "F%zx;", reply_binary(&escaped, bytes, size, MAX_DATA));
	buffer_append(request->reply, escaped.data, escaped.size);
	return NULL;
}

/* Returns -1, on which every call fails with EBADF, for a descriptor that is not the client's. */
static int read_descriptor(struct request *request)
{
	uint64_t number = field_hex_after(request->fields, ':');
	vector_each(fd, &request->session->client.files)
		if ((uint64_t)*fd == number)
			return *fd;
	return -1;
}

static int open_path(const struct request *request, const char *path, int flags, mode_t mode)
{
	struct session *session = request->session;
	return session->ops->open_file(session->target, session->client.files_pid, path,
				       flags | O_CLOEXEC, mode);
}

static struct error *choose_file_system(struct request *request)
{
	field_expect(request->fields, ':');
	pid_t pid = field_thread_id(request->fields).tid;
	TRY(field_end(request->fields));
	request->session->client.files_pid = MAX(pid, 0);
	return answer(request, 0);
}

static struct error *open_file(struct request *request)
{
	AUTO_FREE char *path = field_hex_text_after(request->fields, ':');
	uint64_t wanted = field_hex_after(request->fields, ',');
	mode_t mode = field_hex_after(request->fields, ',') & 0777;
	TRY(field_end(request->fields));
	/* Without O_NONBLOCK, opening a FIFO would hang the stub. */
	int flags = (int)(wanted & O_ACCMODE) | O_NOCTTY | O_NONBLOCK |
		    (wanted & 0x8 ? O_APPEND : 0) | (wanted & 0x200 ? O_CREAT : 0) |
		    (wanted & 0x400 ? O_TRUNC : 0) | (wanted & 0x800 ? O_EXCL : 0);
	int fd = open_path(request, path, flags, flags & O_CREAT ? mode : 0);
	if (fd >= 0)
		vector_push(&request->session->client.files, fd);
	return answer(request, fd);
}

static struct error *close_file(struct request *request)
{
	struct client *client = &request->session->client;
	int fd = read_descriptor(request);
	TRY(field_end(request->fields));
	for (size_t i = client->files.count; i--;)
		if (client->files.items[i] == fd)
			vector_remove(&client->files, i);
	return answer(request, close(fd));
}

static struct error *read_file(struct request *request)
{
	int fd = read_descriptor(request);
	uint64_t size = field_hex_after(request->fields, ',');
	off_t offset = (off_t)field_hex_after(request->fields, ',');
	TRY(field_end(request->fields));
	AUTO_FREE void *bytes = xmalloc(MAX_DATA);
	return answer_data(request, bytes, pread(fd, bytes, MIN(size, MAX_DATA), offset));
}

static struct error *write_file(struct request *request)
{
	int fd = read_descriptor(request);
	off_t offset = (off_t)field_hex_after(request->fields, ',');
	field_expect(request->fields, ',');
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	field_binary(request->fields, &bytes);
	TRY(field_end(request->fields));
	return answer(request, pwrite(fd, bytes.data, bytes.size, offset));
}

static struct error *answer_status(struct request *request, int fd)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		return answer(request, -1);
	const struct {
		uint64_t value;
		int size;
	} fields[] = {
		{status.st_dev, 4},    {status.st_ino, 4},   {status.st_mode, 4},
		{status.st_nlink, 4},  {status.st_uid, 4},   {status.st_gid, 4},
		{status.st_rdev, 4},   {status.st_size, 8},  {status.st_blksize, 8},
		{status.st_blocks, 8}, {status.st_atime, 4}, {status.st_mtime, 4},
		{status.st_ctime, 4},
	};
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		for (int byte = fields[i].size; byte--;) /* big-endian */
			buffer_append_byte(&bytes, fields[i].value >> 8 * byte);
	return answer_data(request, bytes.data, (ssize_t)bytes.size);
}

static struct error *status_of_descriptor(struct request *request)
{
	int fd = read_descriptor(request);
	TRY(field_end(request->fields));
	return answer_status(request, fd);
}

static struct error *status_of_path(struct request *request)
{
	AUTO_FREE char *path = field_hex_text_after(request->fields, ':');
	TRY(field_end(request->fields));
	AUTO_CLOSE int fd = open_path(request, path, O_PATH | request->variant, 0);
	return fd < 0 ? answer(request, -1) : answer_status(request, fd);
}

static struct error *read_link(struct request *request)
{
	AUTO_FREE char *path = field_hex_text_after(request->fields, ':');
	TRY(field_end(request->fields));
	AUTO_CLOSE int fd = open_path(request, path, O_PATH | O_NOFOLLOW, 0);
	if (fd < 0)
		return answer(request, -1);
	char target[PATH_MAX];
	ssize_t size = readlinkat(fd, "", target, sizeof(target));
	struct stat status;
	if (size < 0 && fstat(fd, &status) == 0 && !S_ISLNK(status.st_mode))
		errno = EINVAL; /* This is what readlink itself would say. */
	return answer_data(request, target, size);
}

static struct error *remove_file(struct request *request)
{
	AUTO_FREE char *path = field_hex_text_after(request->fields, ':');
	TRY(field_end(request->fields));
	const char *name = basename(path);
	AUTO_FREE char *folder = xasprintf("%.*s.", (int)(name - path), path);
	AUTO_CLOSE int fd = open_path(request, folder, O_PATH | O_DIRECTORY, 0);
	return answer(request, fd < 0 ? -1 : unlinkat(fd, name, 0));
}

const struct packet file_packets[] = {
	{"vFile:setfs", choose_file_system},
	{"vFile:open", open_file},
	{"vFile:close", close_file},
	{"vFile:pread", read_file},
	{"vFile:pwrite", write_file},
	{"vFile:fstat", status_of_descriptor},
	{"vFile:stat", status_of_path},
	{"vFile:lstat", status_of_path, .variant = O_NOFOLLOW},
	{"vFile:readlink", read_link},
	{"vFile:unlink", remove_file},
	{0},
};
