/* Takes values that differ in every run, and passes each to seen(), which prints it.
 *
 *   inputs KIND [SEED] */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>
#include <x86intrin.h>

static volatile unsigned long counter, landed, signals;
static __thread unsigned long own;
static unsigned seed;

__attribute__((noinline)) static void seen(unsigned long value)
{
	dprintf(1, "seen %lu\n", value);
}

static unsigned long random_word(void)
{
	unsigned long word;
	return getrandom(&word, sizeof(word), 0) == sizeof(word) ? word : 0;
}

static void clocks(void)
{
	struct timespec now;
	struct timeval day;
	clock_gettime(CLOCK_MONOTONIC, &now);
	seen(now.tv_nsec);
	gettimeofday(&day, NULL);
	seen(day.tv_usec);
	seen(__rdtsc());
	seen(time(NULL));
	seen(sched_getcpu());
	seen(random_word());
}

static void sockets(void)
{
	int ends[2];
	unsigned long word = 0;
	socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
	if (!fork()) {
		word = random_word();
		_exit(write(ends[1], &word, sizeof(word)) < 0);
	}
	recvmsg(ends[0], &(struct msghdr){.msg_iov = &(struct iovec){&word, 8}, .msg_iovlen = 1},
		0);
	seen(word);
	seen(wait(NULL));
}

static void *count(void *laps)
{
	own = random_word();
	for (long i = 0; i < (long)laps; i++)
		counter++;
	seen(counter);
	seen(own);
	return NULL;
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *count_then_tell(void *laps)
{
	for (long i = 0; i < (long)laps; i++)
		counter++;
	pthread_mutex_lock(&lock);
	count(0);
	pthread_mutex_unlock(&lock);
	return NULL;
}

static void in_threads(void *(*function)(void *), long argument)
{
	pthread_t threads[3];
	for (int i = 0; i < 3; i++)
		pthread_create(&threads[i], NULL, function, (void *)argument);
	for (int i = 0; i < 3; i++)
		pthread_join(threads[i], NULL);
	seen(counter);
}

static void race(void)
{
	in_threads(count_then_tell, 20000000);
}

static void note_pc(int signal, siginfo_t *info, void *context)
{
	const greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	landed = registers[REG_RIP] ^ registers[REG_RCX] << 16 ^ counter << 32;
	signals++;
}

static void set_timer(long microseconds)
{
	sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = note_pc, .sa_flags = SA_SIGINFO},
		  NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

/* The signal lands in a loop, in a rep instruction and in a sleep. */
static void timer(void)
{
	static char block[1 << 20];
	for (int round = 0; round < 6; round++) {
		set_timer(3000);
		for (unsigned long before = signals; signals == before; counter++) {
			void *to = block;
			size_t size = round % 3 == 1 ? sizeof(block) : 0;
			__asm__ volatile("rep stosb"
					 : "+D"(to), "+c"(size)
					 : "a"(counter)
					 : "memory");
			if (round % 3 == 2)
				usleep(100000);
		}
		set_timer(0);
		seen(landed ^ block[sizeof(block) / 2]);
	}
}

static void generated(void)
{
	unsigned char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
				   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (int round = 0; round < 3; round++) {
		unsigned long word = random_word();
		memcpy(code, "\x48\xb8........\xc3", 11); /* mov rax, WORD ; ret */
		memcpy(code + 2, &word, sizeof(word));
		seen(((unsigned long (*)(void))code)());
	}
}

static void mappings(void)
{
	unsigned long word = random_word();
	int fd = open("mapped", O_RDWR | O_CREAT, 0600);
	if (write(fd, &word, sizeof(word)) < 0)
		abort();
	unsigned long *file = mmap(NULL, 8, PROT_READ, MAP_PRIVATE, fd, 0);
	unlink("mapped");
	close(fd);
	seen(*file);
	munmap(file, 8);
	unsigned long *block = malloc(1 << 20);
	block[1000] = random_word();
	block = realloc(block, 64 << 20);
	seen(block[1000]);
	madvise((void *)((unsigned long)&block[1000] & -4096), 4096, MADV_FREE);
	seen(block[1000]);
}

static void *do_random_things(void *laps)
{
	static int pipe_ends[2];
	unsigned state = __atomic_add_fetch(&seed, 1, __ATOMIC_RELAXED);
	if (!laps)
		return (void *)(long)pipe2(pipe_ends, O_NONBLOCK);
	for (long lap = 0; lap < (long)laps; lap++) {
		unsigned long word = counter;
		switch (rand_r(&state) % 7) {
		case 0:
			counter += write(pipe_ends[1], &word, sizeof(word));
			break;
		case 1:
			counter += read(pipe_ends[0], &word, sizeof(word)) + word;
			break;
		case 2:
			usleep(rand_r(&state) % 300);
			break;
		case 3:
			free(memset(malloc(word % 300000 + 1), 1, word % 300000));
			break;
		case 4:
			raise(SIGALRM);
			break;
		default:
			for (int i = rand_r(&state) % 200000; i > 0; i--)
				counter = counter * 3 + landed;
		}
	}
	return NULL;
}

static void seeded(void)
{
	do_random_things(NULL);
	set_timer(5000);
	in_threads(do_random_things, 150);
	set_timer(0);
}

/* The words are loaded singly, by a vector instruction and by a rep instruction. */
static void read_what_a_child_writes(volatile unsigned long *words)
{
	unsigned long copy[1000];
	if (!fork()) {
		for (int i = 1000; i-- > 0;)
			words[i] = random_word() | 1;
		_exit(0);
	}
	while (!words[0])
		;
	seen(words[0]);
	seen((unsigned long)(*(__m128i *)&words[2])[1]);
	seen(__atomic_add_fetch(&words[5], 1, __ATOMIC_SEQ_CST));
	void *to = copy, *from = (void *)words;
	size_t size = sizeof(copy);
	__asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
	seen(copy[5] ^ copy[999]);
	wait(NULL);
}

static void shared(void)
{
	read_what_a_child_writes(
		mmap(NULL, 8000, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
	int id = shmget(IPC_PRIVATE, 8000, 0600);
	void *segment = shmat(id, NULL, 0);
	shmctl(id, IPC_RMID, NULL);
	read_what_a_child_writes(segment);
	shmdt(segment);
	int fd = memfd_create("shared", 0);
	if (ftruncate(fd, 8000) < 0)
		abort();
	void *file = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	read_what_a_child_writes(mremap(file, 4096, 8192, MREMAP_MAYMOVE));
	volatile unsigned long *read_only = mmap(NULL, 8, PROT_READ, MAP_SHARED, fd, 0);
	*(unsigned long *)mmap(NULL, 8, PROT_WRITE, MAP_SHARED, fd, 0) = random_word();
	seen(*read_only);
}

static void write_word(int fd)
{
	unsigned long word = random_word();
	if (pwrite(fd, &word, sizeof(word), 0) < 0)
		abort();
	close(fd);
}

/* The file has a writer when it is mapped, or gets one later, in this process or in another. */
static void changing_file(void)
{
	for (int way = 0; way < 3; way++) {
		unlink("mapped");
		int writer = open("mapped", O_RDWR | O_CREAT, 0600);
		write_word(way ? writer : dup(writer));
		volatile unsigned long *file =
			mmap(NULL, 8, PROT_READ, MAP_PRIVATE, open("mapped", O_RDONLY), 0);
		seen(*file);
		if (way == 2 && system("head -c 8 /dev/urandom 1<>mapped"))
			abort();
		if (way < 2)
			write_word(way ? open("mapped", O_WRONLY) : writer);
		seen(*file);
	}
}

/* A program's or a library's file is not expected to change, so the past begins afresh there. */
static void rewritten_elf(void)
{
	int fd = open("mapped", O_RDWR | O_CREAT, 0600);
	dprintf(fd, "\177ELF");
	volatile unsigned long *file = mmap(NULL, 8, PROT_READ, MAP_PRIVATE, fd, 0);
	for (int i = 0; i < 2; i++) {
		seen(*file);
		usleep(500000);
		if (pwrite(fd, &(int){(int)random_word()}, 4, 4) < 0)
			abort();
		for (int k = 0; k < 20; k++)
			usleep(*file % 2 + 10000);
	}
	seen(*file);
}

/* Each child writes to a page that the parent has filled, and to one that nobody has touched. */
static void vforks(void)
{
	enum {
		WORDS = 1 << 19
	};
	volatile unsigned long *words = calloc(2 * WORDS, sizeof(*words));
	for (int round = 0; round < 4; round++) {
		for (unsigned long i = 0; i < WORDS; i++)
			words[i] = (words[i] + i + 1) * 0x9e3779b97f4a7c15 ^ words[i / 2] >> 29;
		if (!vfork()) {
			words[round << 12] = random_word();
			words[WORDS + ((round + 1) << 12)] = random_word();
			_exit(0);
		}
		seen(words[round << 12] ^ words[WORDS + ((round + 1) << 12)]);
	}
}

static void *lock_and_exit(void *mutex)
{
	return (void *)(long)pthread_mutex_lock(mutex);
}

static void robust(void)
{
	pthread_mutexattr_t attributes;
	pthread_mutex_t mutex;
	pthread_t thread;
	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&mutex, &attributes);
	pthread_create(&thread, NULL, lock_and_exit, &mutex);
	pthread_join(thread, NULL);
	seen(*(unsigned *)&mutex);
	seen(pthread_mutex_lock(&mutex));
}

static void async_io(void)
{
	unsigned long context = 0;
	seen(syscall(SYS_io_setup, 1, &context));
}

#define KIND(name)                                                                                 \
	{                                                                                          \
#name, name                                                                        \
	}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} kinds[] = {KIND(clocks),        KIND(sockets),  KIND(race),   KIND(timer),
		     KIND(generated),     KIND(mappings), KIND(seeded), KIND(shared),
		     KIND(changing_file), KIND(async_io), KIND(robust), KIND(rewritten_elf),
		     KIND(vforks)};
	seed = argc > 2 ? atoi(argv[2]) * 10 : 0;
	for (size_t i = 0; i < sizeof(kinds) / sizeof(*kinds); i++)
		if (argc > 1 && !strcmp(argv[1], kinds[i].name))
			kinds[i].run();
	return 0;
}
