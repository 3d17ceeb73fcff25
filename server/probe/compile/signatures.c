#include "server/probe/compile/signatures.h"

static const char functions[] =
	" malloc=z:p calloc=zz:p realloc=pz:p reallocarray=pzz:p free=p:v aligned_alloc=zz:p"
	" memalign=zz:p posix_memalign=pzz:i mmap=pzxxil:p munmap=pz:i mprotect=pzx:i brk=p:i "
	"sbrk=l:p"
	" _Znwm=z:p _Znam=z:p _ZdlPv=p:v _ZdaPv=p:v _ZdlPvm=pz:v _ZdaPvm=pz:v"
	" memcpy=ppz:p memmove=ppz:p memset=piz:p memcmp=ppz:i memchr=pcz:p bcmp=ppz:i"
	" strlen=s:z strnlen=sz:z strcmp=ss:i strncmp=ssz:i strcasecmp=ss:i strncasecmp=ssz:i"
	" strcoll=ss:i strcpy=ps:s strncpy=psz:p stpcpy=ps:p strcat=ss:s strncat=ssz:s strdup=s:s"
	" strndup=sz:s strchr=sc:s strrchr=sc:s strstr=ss:s strpbrk=ss:s strspn=ss:z strcspn=ss:z"
	" strtok=ss:s strtok_r=ssp:s strerror=i:s toupper=c:c tolower=c:c basename=s:s dirname=s:s"
	" atoi=s:i atol=s:l atoll=s:l atof=s:d strtol=spi:l strtoll=spi:l strtoul=spi:z"
	" strtoull=spi:z strtod=sp:d abs=i:i labs=l:l rand=:i srand=u:v random=:l"
	" qsort=pzzf:v bsearch=ppzzf:p"
	" printf=s:i fprintf=ps:i dprintf=is:i sprintf=ps:i snprintf=pzs:i asprintf=ps:i"
	" vprintf=s:i vfprintf=ps:i vsnprintf=pzs:i __printf_chk=is:i __fprintf_chk=pis:i"
	" sscanf=ss:i __isoc99_sscanf=ss:i puts=s:i fputs=sp:i putchar=c:i putc=cp:i fputc=cp:i"
	" getchar=:i getc=p:i fgetc=p:i fgets=pip:s getline=ppp:l perror=s:v syslog=is:v"
	" fopen=ss:p fdopen=is:p fclose=p:i fflush=p:i fread=pzzp:z fwrite=pzzp:z fseek=pli:i"
	" ftell=p:l fileno=p:i feof=p:i ferror=p:i popen=ss:p pclose=p:i setvbuf=ppiz:i"
	" open=sx:i openat=isx:i creat=so:i close=i:i read=ipz:l write=ipz:l pread=ipzl:l"
	" pwrite=ipzl:l lseek=ili:l dup=i:i dup2=ii:i pipe=p:i fcntl=ii:i ioctl=ix:i fsync=i:i"
	" stat=sp:i lstat=sp:i fstat=ip:i access=si:i unlink=s:i rename=ss:i mkdir=so:i rmdir=s:i"
	" chdir=s:i getcwd=pz:s chmod=so:i readlink=spz:l realpath=sp:s isatty=i:i"
	" opendir=s:p readdir=p:p closedir=p:i poll=pzi:i select=ipppp:i"
	" epoll_create1=x:i epoll_ctl=iiip:i epoll_wait=ipii:i"
	" socket=iii:i bind=ipu:i listen=ii:i accept=ipp:i connect=ipu:i shutdown=ii:i"
	" send=ipzx:l recv=ipzx:l getaddrinfo=sspp:i freeaddrinfo=p:v"
	" getenv=s:s setenv=ssi:i unsetenv=s:i setlocale=is:s getopt=ips:i sysconf=i:l"
	" fork=:i execve=spp:i execv=sp:i execvp=sp:i execl=ss:i execlp=ss:i"
	" system=s:i wait=p:i waitpid=ipx:i exit=i:v"
	" _exit=i:v atexit=f:i getpid=:i getppid=:i gettid=:i getuid=:u geteuid=:u"
	" kill=ii:i raise=i:i signal=if:f sigaction=ipp:i sigprocmask=ipp:i alarm=u:u"
	" sleep=u:u usleep=u:i nanosleep=pp:i time=p:l clock_gettime=ip:i gettimeofday=pp:i"
	" dlopen=sx:p dlsym=ps:f dlclose=p:i dlerror=:s __assert_fail=ssus:v"
	" pthread_create=ppfp:i pthread_join=pp:i pthread_detach=p:i pthread_self=:p"
	" pthread_once=pf:i pthread_mutex_init=pp:i pthread_mutex_lock=p:i"
	" pthread_mutex_trylock=p:i pthread_mutex_unlock=p:i pthread_mutex_destroy=p:i"
	" pthread_cond_wait=pp:i pthread_cond_timedwait=ppp:i pthread_cond_signal=p:i"
	" pthread_cond_broadcast=p:i pthread_setname_np=ps:i sem_wait=p:i sem_post=p:i"
	" sqrt=d:d pow=dd:d exp=d:d log=d:d log2=d:d log10=d:d sin=d:d cos=d:d tan=d:d atan2=dd:d"
	" __cxa_atexit=fpp:i __sprintf_chk=pizs:i __snprintf_chk=pzizs:i __memcpy_chk=ppz:p"
	" __strcpy_chk=ps:s __isoc23_strtol=spi:l __isoc23_strtoul=spi:z __isoc23_sscanf=ss:i"
	" floor=d:d ceil=d:d round=d:d fmod=dd:d";

static const struct {
	struct site_field field;
	const char *format;
} letters['z' + 1] = {
	['i'] = {{NULL, FORMAT_SIGNED, 4}, "s32"},    ['u'] = {{NULL, FORMAT_UNSIGNED, 4}, "u32"},
	['l'] = {{NULL, FORMAT_SIGNED, 8}, "s64"},    ['z'] = {{NULL, FORMAT_UNSIGNED, 8}, "u64"},
	['x'] = {{NULL, FORMAT_HEX, 4}, "x32"},       ['o'] = {{NULL, FORMAT_OCTAL, 2}, "o16"},
	['c'] = {{NULL, FORMAT_CHAR, 1}, "char"},     ['s'] = {{NULL, FORMAT_STRING}, "string"},
	['b'] = {{NULL, FORMAT_STRING}, "x64"},       ['r'] = {{NULL, FORMAT_STRING}, "x64"},
	['f'] = {{NULL, FORMAT_SYMBOL, 8}, "symbol"}, ['d'] = {{NULL, FORMAT_FLOAT, 8}, "f64"},
	['p'] = {{NULL, FORMAT_HEX, 8}, "x64"},
};

const char *signature_of_function(const char *name)
{
	size_t length = strlen(name);
	/* open64 has the signature of open. */
	bool wide = length > 2 && !strcmp(name + length - 2, "64");
	AUTO_FREE char *key = xasprintf(" %.*s=", (int)length - (wide ? 2 : 0), name);
	const char *found = strstr(functions, key);
	return found ? found + strlen(key) : NULL;
}

struct site_field signature_field(char letter)
{
	return letters[(uint8_t)letter].field;
}

void signature_append_arguments(struct buffer *text, const char *signature)
{
	unsigned whole = 0, real = 0;
	for (; *signature != ':'; signature++) {
		bool is_real = *signature == 'd';
		buffer_printf(text, " %sarg%u:%s", is_real ? "fp" : "", is_real ? ++real : ++whole,
			      letters[(uint8_t)*signature].format);
	}
}

void signature_append_result(struct buffer *text, const char *signature)
{
	char letter = strchr(signature, ':')[1];
	if (letter != 'v')
		buffer_printf(text, " retval=%%%s:%s", letter == 'd' ? "xmm0" : "rax",
			      letters[(uint8_t)letter].format);
}
