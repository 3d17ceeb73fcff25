/* One thread makes trstub put the vDSO back, by installing a seccomp filter. Another calls a
 * function of the vDSO, for the first time, as soon as that function's first byte changes. */
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define JUMP 0xe9
#define SKIPPED 77

static time_t (*vdso_time)(time_t *);
static atomic_long looks;

static void *call_when_changed(void *unused)
{
	while (*(volatile uint8_t *)vdso_time == JUMP)
		looks++;
	time_t now = vdso_time(NULL);
	printf("the clocks %s\n", labs(syscall(SYS_time, NULL) - now) < 100 ? "agree" : "differ");
	return unused;
}

int main(void)
{
	vdso_time = dlsym(dlopen("linux-vdso.so.1", RTLD_NOW | RTLD_NOLOAD), "__vdso_time");
	if (!vdso_time || *(uint8_t *)vdso_time != JUMP)
		return SKIPPED;
	/* This ends the values, so that threads run side by side. The jumps stay. */
	syscall(SYS_futex, &(int){0}, FUTEX_LOCK_PI, 0, NULL);
	pthread_t thread;
	pthread_create(&thread, NULL, call_when_changed, NULL);
	while (looks < 1000)
		usleep(1000);
	struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow}) < 0)
		return SKIPPED;
	return pthread_join(thread, NULL);
}
