#include "server/translate/store_folder.h"

#include <Zydis/Zydis.h>
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <link.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/sorted.h"
#include "base/staged_file.h"

#define DEFAULT_LIMIT (UINT64_C(512) << 20)
#define LARGEST_FILE (1 << 30)
#define NAME_DIGITS 32
#define STAT_BLOCK_BYTES 512

struct batch_header {
	uint64_t size; /* of what follows */
	uint64_t checksum;
};

struct store_file_name {
	char text[NAME_DIGITS + 1];
};

struct store_name store_name_of(struct bytes description)
{
	XXH128_hash_t hash = XXH3_128bits(description.data, description.size);
	return (struct store_name){{hash.low64, hash.high64}};
}

/* Appends the program's notes, among which is its build id. The program comes first in the list. */
static int append_own_notes(struct dl_phdr_info *program, size_t size, void *description)
{
	(void)size;
	for (const Elf64_Phdr *header = program->dlpi_phdr;
	     header < program->dlpi_phdr + program->dlpi_phnum; header++)
		if (header->p_type == PT_NOTE)
			buffer_append(description, (void *)(program->dlpi_addr + header->p_vaddr),
				      header->p_memsz);
	return 1;
}

void store_folder_init(struct store_folder *folder, uint64_t limit)
{
	CLEANUP(buffer_deinit) struct buffer build = {0};
	buffer_printf(&build, "%s %" PRIx64, PACKAGE_STRING, (uint64_t)ZydisGetVersion());
	dl_iterate_phdr(append_own_notes, &build);
	*folder = (struct store_folder){NULL, limit ? limit : DEFAULT_LIMIT,
					store_name_of(bytes_of(&build))};
	const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
	if (caches && *caches == '/')
		folder->path = xasprintf("%s/trstub", caches);
	else if (home && *home == '/')
		folder->path = xasprintf("%s/.cache/trstub", home);
}

void store_folder_deinit(struct store_folder *folder)
{
	free(folder->path);
}

/* The name that a file has for this build. */
static struct store_name own_name(const struct store_folder *folder, struct store_name name)
{
	struct store_name both[] = {folder->build, name};
	return store_name_of((struct bytes){(const uint8_t *)both, sizeof(both)});
}

static struct store_file_name file_name(struct store_name name)
{
	struct store_file_name result;
	snprintf(result.text, sizeof(result.text), "%016" PRIx64 "%016" PRIx64, name.words[0],
		 name.words[1]);
	return result;
}

static uint64_t checksum(struct store_name name, struct bytes batch)
{
	return XXH3_64bits_withSeed(batch.data, batch.size, name.words[0]);
}

/* Returns -1 unless the file is of this type, and no other user can write to it. */
static int open_private(int folder_fd, const char *path, int flags, mode_t type,
			struct stat *status)
{
	int fd = openat(folder_fd, path, flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	if (fd >= 0 && fstat(fd, status) == 0 && (status->st_mode & S_IFMT) == type &&
	    status->st_uid == geteuid() && !(status->st_mode & (S_IWGRP | S_IWOTH)))
		return fd;
	cleanup_close(&fd);
	return -1;
}

static int open_folder(const struct store_folder *folder)
{
	struct stat status;
	return folder->path ? open_private(AT_FDCWD, folder->path, O_DIRECTORY, S_IFDIR, &status)
			    : -1;
}

/* Makes a folder, and up to `above` missing folders above it. Under sudo the home may be another
 * user's, so nothing is made in a folder that only its owner was meant to write to. */
static void make_folder(const char *path, int above)
{
	AUTO_FREE char *copy = xstrdup(path);
	const char *parent = dirname(copy);
	struct stat status;
	if (above && access(parent, F_OK) < 0)
		make_folder(parent, above - 1);
	if (stat(parent, &status) == 0 &&
	    (status.st_uid == geteuid() || status.st_mode & (S_IWGRP | S_IWOTH)) &&
	    mkdir(path, S_IRWXU) == 0)
		chmod(path, S_IRWXU); /* the umask may have cleared bits */
}

static void find_batches(struct store_file *file, struct store_name name, struct bytes left)
{
	while (left.size >= sizeof(struct batch_header)) {
		const struct batch_header *header = (const void *)left.data;
		struct bytes batch = {left.data + sizeof(*header), header->size};
		if (batch.size > left.size - sizeof(*header) || batch.size % 8 ||
		    header->checksum != checksum(name, batch))
			return;
		vector_push(&file->batches, batch);
		left = (struct bytes){batch.data + batch.size,
				      left.size - sizeof(*header) - batch.size};
	}
	file->whole = !left.size;
}

/* The file is copied and not mapped, so that nothing can change or cut it once it is checked. */
struct store_file store_folder_read(const struct store_folder *folder, struct store_name name)
{
	struct store_file file = {0};
	struct stat status;
	name = own_name(folder, name);
	AUTO_CLOSE int folder_fd = open_folder(folder);
	AUTO_CLOSE int fd = open_private(folder_fd, file_name(name).text, O_RDONLY | O_NOFOLLOW,
					 S_IFREG, &status);
	if (fd < 0 || status.st_size > LARGEST_FILE)
		return file;
	void *memory = file.memory = malloc_populated(status.st_size);
	if (!memory)
		return file;
	ssize_t got = read(fd, memory, status.st_size);
	if (got > 0)
		find_batches(&file, name, (struct bytes){memory, got});
	futimens(fd, NULL);
	return file;
}

void store_file_deinit(struct store_file *file)
{
	vector_deinit(&file->batches);
	free(file->memory);
}

/* Going over a limit on file size would kill us. The limit must leave room for all that other
 * trstubs may append meanwhile. */
static bool may_write(const struct store_folder *folder, uint64_t size)
{
	struct rlimit limit;
	return size <= MIN(folder->limit, LARGEST_FILE) && getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
	       limit.rlim_cur >= 2 * (rlim_t)LARGEST_FILE;
}

static bool write_batch(int fd, struct store_name name, struct bytes batch)
{
	struct batch_header header = {batch.size, checksum(name, batch)};
	const struct iovec parts[] = {{&header, sizeof(header)}, {(void *)batch.data, batch.size}};
	return writev(fd, parts, ARRAY_SIZE(parts)) == (ssize_t)(sizeof(header) + batch.size);
}

static void replace_file(const struct store_folder *folder, struct store_name name,
			 struct bytes batch)
{
	AUTO_FREE char *prefix = xasprintf("%s/", folder->path);
	AUTO_FREE char *path = xasprintf("%s%s", prefix, file_name(name).text);
	CLEANUP(staged_file_close) struct staged_file staged;
	if (staged_file_begin(&staged, prefix) && write_batch(staged.fd, name, batch) &&
	    !staged_file_replace(&staged, path))
		return; /* The code will be translated again. */
}

void store_folder_write(const struct store_folder *folder, struct store_name name,
			struct bytes batch, bool append)
{
	if (!folder->path || !may_write(folder, batch.size))
		return;
	if (access(folder->path, F_OK) < 0)
		make_folder(folder->path, 1);
	AUTO_CLOSE int folder_fd = open_folder(folder);
	if (folder_fd < 0)
		return;
	name = own_name(folder, name);
	if (!append) {
		replace_file(folder, name, batch);
		return;
	}
	struct stat status;
	AUTO_CLOSE int fd = open_private(folder_fd, file_name(name).text,
					 O_WRONLY | O_APPEND | O_NOFOLLOW, S_IFREG, &status);
	if (fd >= 0 && may_write(folder, status.st_size + batch.size))
		write_batch(fd, name, batch);
}

struct aged_file {
	uint64_t used; /* in nanoseconds; first, for SORT_BY_ADDRESS */
	uint64_t bytes;
	struct store_file_name name;
};

static bool is_file_name(const char *name)
{
	return strspn(name, "0123456789abcdef") == NAME_DIGITS && !name[NAME_DIGITS];
}

void store_folder_trim(const struct store_folder *folder)
{
	int fd = open_folder(folder);
	DIR *listing = fdopendir(fd);
	if (!listing) {
		cleanup_close(&fd);
		return;
	}
	AUTO_VECTOR VECTOR(struct aged_file) files = {0};
	uint64_t total = 0;
	for (const struct dirent *entry; (entry = readdir(listing));) {
		struct stat status;
		if (!is_file_name(entry->d_name) ||
		    fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		struct aged_file file = {(uint64_t)status.st_mtim.tv_sec * NANOSECONDS_PER_SECOND +
						 status.st_mtim.tv_nsec,
					 MAX(status.st_size, status.st_blocks * STAT_BLOCK_BYTES)};
		memcpy(file.name.text, entry->d_name, sizeof(file.name.text));
		vector_push(&files, file);
		total += file.bytes;
	}
	SORT_BY_ADDRESS(&files);
	for (size_t i = 0; i < files.count && total > folder->limit; i++) {
		unlinkat(fd, files.items[i].name.text, 0);
		total -= files.items[i].bytes;
	}
	closedir(listing);
}
