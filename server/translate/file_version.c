#include "server/translate/file_version.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "server/process/pagemap.h"

static char *path_of(const struct program_code *program, const struct mapping *mapping)
{
	return xasprintf("/proc/%d/root%s", program->tid, mapping->name);
}

static const struct mapping *mapping_of(const struct program_code *program,
					const struct code_area *area)
{
	vector_each(mapping, &program->maps.all)
		if (range_contains(mapping->range, area->range.begin))
			return area->inode && mapping->inode == area->inode ? mapping : NULL;
	return NULL;
}

static bool has_own_pages(const struct program_code *program, struct range range)
{
	AUTO_VECTOR range_set copied = {0};
	AUTO_FREE char *path = xasprintf("/proc/%d/pagemap", program->tid);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	return !pagemap_find_copied(fd, range, &copied) || copied.count;
}

/* On overlayfs, a write gives a file new pages under the same inode number, and older mappings keep
 * the old ones. That is why the change must be older than the mapping. */
bool file_version_of(const struct program_code *program, const struct code_area *area,
		     struct mapped_version *version)
{
	const unsigned wanted = STATX_INO | STATX_SIZE | STATX_CTIME;
	const struct mapping *mapping = mapping_of(program, area);
	if (!mapping || !program->mapped_after)
		return false;
	AUTO_FREE char *path = path_of(program, mapping);
	struct statx file;
	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, wanted, &file) < 0 ||
	    (file.stx_mask & wanted) != wanted || file.stx_ino != mapping->inode ||
	    makedev(file.stx_dev_major, file.stx_dev_minor) != mapping->device ||
	    file.stx_ctime.tv_sec > program->mapped_after - FILE_SETTLES)
		return false;
	*version = (struct mapped_version){
		.device = mapping->device,
		.inode = mapping->inode,
		.size = file.stx_size,
		.changed_seconds = file.stx_ctime.tv_sec,
		.changed_nanoseconds = file.stx_ctime.tv_nsec,
		.offset = mapping->offset + (area->range.begin - mapping->range.begin),
		.length = area->range.end - area->range.begin,
	};
	return !has_own_pages(program, area->range);
}

/* An overlay may keep a file on any file system, and passes this request on to that. Only those on
 * a disk know of extents. */
static bool has_extents(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	return ioctl(fd, FS_IOC_FIEMAP, &(struct fiemap){.fm_length = 1}) == 0;
}

bool file_version_is_reliable(const struct program_code *program, const struct code_area *area)
{
	static const unsigned long kinds[] = {EXT4_SUPER_MAGIC,  XFS_SUPER_MAGIC,
					      BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,
					      SQUASHFS_MAGIC,    EROFS_SUPER_MAGIC_V1};
	const struct mapping *mapping = mapping_of(program, area);
	if (!mapping)
		return false;
	AUTO_FREE char *path = path_of(program, mapping);
	struct statfs system;
	if (statfs(path, &system) < 0)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if ((unsigned long)system.f_type == kinds[i])
			return true;
	return system.f_type == OVERLAYFS_SUPER_MAGIC && has_extents(path);
}
