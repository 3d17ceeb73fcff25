/* Waits on a futex that a stop has interrupted.
 *
 * The kernel restarts such a wait on the futex that the call names. If the waiter had been moved to
 * another futex, or was woken while it was stopped, no wake-up would ever reach it. A futex may
 * wake its waiter for no reason, and every user checks its condition again, so we end the wait
 * instead.
 */
#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "server/process/internal.h"

/* Whether the call waits on a futex from which it can be moved, and if so, its timeout. */
static bool waits_on_futex(const struct syscall *call, address_t *timeout)
{
	int operation = (int)call->arguments[1] & FUTEX_CMD_MASK;
	*timeout = call->arguments[call->number == NUMBER_futex_wait ? 4 : 3];
	return call->number == NUMBER_futex_wait || call->number == NUMBER_futex_waitv ||
	       (call->number == SYS_futex &&
		(operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET));
}

void futex_wait_end(struct thread *thread)
{
	if (thread->signal.si_signo || !restart_is_pending(thread))
		return;
	struct syscall call = syscall_entered(thread_registers(thread));
	address_t timeout;
	/* A wait with a timeout ends in any case, so an ignored signal does not cut it short. A
	 * signal that is pending may have a handler, and the call must then end as it would alone.
	 */
	if (!waits_on_futex(&call, &timeout) || (timeout && !thread->paused_by_us) ||
	    !thread_is_64_bit(thread) || thread_has_signal_pending(thread))
		return;
	/* futex_waitv has no way to say that nothing woke it, except that a value has changed. */
	thread_edit_registers(thread)->rax = call.number == NUMBER_futex_waitv ? -EAGAIN : 0;
	thread->timed_call = (struct timed_call){0};
}
