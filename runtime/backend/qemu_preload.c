/*
 * qemu-preload.so, which the loader runs in QEMU before QEMU's own code. It does the two things for
 * a snapshot that only a process itself can do to its memory, and replaces no function of QEMU's.
 */
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>

#include "runtime/backend/qemu.h"
#include "runtime/vmm/mapper.h"

/* The shim follows the guest's writes with this. The jail lets QEMU do nothing with it. */
static void make_watch(void)
{
	int fd = (int)syscall(SYS_userfaultfd, PAGES_WATCH_FLAGS);

	if (fd < 0)
		return;
	dup2(fd, QEMU_WATCH_FD);
	close(fd);
}

static void *serve_mapper(void *context UNUSED)
{
	while (mapper_serve(QEMU_MAPPER_FD))
		;
	close(QEMU_MAPPER_FD);
	return NULL;
}

/* QEMU expects its signals to reach its own threads. */
static void start_mapper(void)
{
	sigset_t all, before;
	pthread_t thread;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (pthread_create(&thread, NULL, serve_mapper, NULL) == 0)
		pthread_detach(thread);
	else
		close(QEMU_MAPPER_FD);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

__attribute__((constructor)) static void prepare(void)
{
	make_watch();
	if (getenv(QEMU_MAPPER_VARIABLE))
		start_mapper();
}
