#include "server/process/program.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "server/process/proc.h"

#define DEFAULT_PATH "/bin:/usr/bin"

static const char *machine_name(unsigned machine)
{
	static const char *const names[] = {
		[EM_AARCH64] = "AArch64", [EM_ARM] = "Arm",       [EM_RISCV] = "RISC-V",
		[EM_PPC] = "PowerPC",     [EM_PPC64] = "PowerPC", [EM_S390] = "s390",
		[EM_MIPS] = "MIPS",
	};
	return machine < ARRAY_SIZE(names) && names[machine] ? names[machine]
							     : "another architecture";
}

/* Checks that the file is a program for x86-64. A script, and a file that we may run but not read,
 * are left for the kernel to judge. */
static struct error *check_contents(int directory, const char *path)
{
	AUTO_CLOSE int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
	Elf64_Ehdr header = {0};
	ssize_t size = fd < 0 ? 0 : read(fd, &header, sizeof(header));
	if (size < SELFMAG || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
		if (size > 0 && memchr(&header, '\0', size) && memcmp(&header, "#!", 2) != 0)
			return error_new(
				"it is neither an x86-64 Linux (ELF) program nor a script");
		return NULL;
	}
	unsigned machine = header.e_ident[EI_DATA] == ELFDATA2MSB
				   ? __builtin_bswap16(header.e_machine)
				   : header.e_machine;
	if (machine != EM_X86_64 && machine != EM_386)
		return error_new("it is built for %s, and trstub handles x86-64 only; rebuild it, "
				 "or use gdbserver on such a machine",
				 machine_name(machine));
	if (header.e_ident[EI_CLASS] != ELFCLASS64)
		return error_new("it is a 32-bit program, and trstub handles x86-64 only; rebuild "
				 "it with -m64, or use gdbserver");
	if (header.e_type != ET_EXEC && header.e_type != ET_DYN)
		return error_new("it is %s, not a program",
				 header.e_type == ET_CORE ? "a core file" : "an object file");
	return NULL;
}

static struct error *check_file(int directory, const char *path)
{
	struct stat status;
	if (fstatat(directory, path, &status, 0) < 0)
		return error_errno(errno, "check the path");
	if (!S_ISREG(status.st_mode))
		return error_new("it is %s, not a program",
				 S_ISDIR(status.st_mode) ? "a directory" : "a special file");
	if (faccessat(directory, path, X_OK, AT_EACCESS) < 0)
		return error_errno(errno, "it is not executable (try chmod +x)");
	return NULL;
}

static char *search_path(int directory, const char *name)
{
	const char *list = getenv("PATH");
	AUTO_FREE char *copy = xstrdup(list ? list : DEFAULT_PATH);
	for (char *rest = copy, *entry; (entry = strsep(&rest, ":"));) {
		char *path = xasprintf("%s/%s", *entry ? entry : ".", name);
		struct error *error = check_file(directory, path);
		if (!error)
			return path;
		error_free(error);
		free(path);
	}
	return NULL;
}

struct error *program_find(const char *name, const char *directory, char **path)
{
	AUTO_CLOSE int base =
		directory ? open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC) : AT_FDCWD;
	if (base == -1)
		return error_errno(errno, "cannot change to the directory %s", directory);
	*path = strchr(name, '/') ? xstrdup(name) : search_path(base, name);
	if (!*path && faccessat(base, name, F_OK, 0) == 0)
		return error_errno(ENOENT, "it is not in PATH (for the file here, give ./%s)",
				   name);
	if (!*path)
		return error_errno(ENOENT, "it is not in PATH (check the name, or give its path)");
	struct error *error = check_file(base, *path);
	if (!error)
		error = check_contents(base, *path);
	if (error) {
		free(*path);
		*path = NULL;
	}
	return error;
}

bool program_changes_privileges(const char *path, pid_t pid)
{
	struct stat file;
	if (stat(path, &file) < 0 || !S_ISREG(file.st_mode))
		return false;
	bool capable = geteuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0;
	bool set_gid = (file.st_mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP);
	if (!capable &&
	    !(file.st_mode & S_ISUID && file.st_uid != proc_status_number(pid, "Uid", 10)) &&
	    !(set_gid && file.st_gid != proc_status_number(pid, "Gid", 10)))
		return false;
	struct statvfs mount;
	return proc_status_number(pid, "NoNewPrivs", 10) != 1 &&
	       (statvfs(path, &mount) < 0 || !(mount.f_flag & ST_NOSUID));
}
