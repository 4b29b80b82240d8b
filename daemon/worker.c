#include "daemon/worker.h"

#include <malloc.h>
#include <pthread.h>
#include <uv.h>

static uv_async_t wakeup;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct work *finished;

static void on_finished(uv_async_t *handle UNUSED)
{
	pthread_mutex_lock(&lock);
	struct work *work = take(finished);
	pthread_mutex_unlock(&lock);

	for (struct work *next; work; work = next) {
		next = work->next;
		/* A copy, since `done` may free the work or start it again. */
		struct error err = work->err;
		work->done(work, work->result < 0 ? &err : NULL);
	}
	malloc_trim(0);
}

static void finish(struct work *work, int result)
{
	work->result = result;
	pthread_mutex_lock(&lock);
	work->next = finished;
	finished = work;
	pthread_mutex_unlock(&lock);
	uv_async_send(&wakeup);
}

static void *run_thread(void *argument)
{
	struct work *work = argument;

	finish(work, work->run(work, &work->err));
	return NULL;
}

void worker_start(struct work *work, int (*run)(struct work *work, struct error *err),
		  void (*done)(struct work *work, const struct error *err))
{
	pthread_t thread;

	if (!wakeup.loop && uv_async_init(uv_default_loop(), &wakeup, on_finished) < 0)
		abort();
	work->run = run;
	work->done = done;
	errno = pthread_create(&thread, NULL, run_thread, work);
	if (errno)
		finish(work, error_sys(&work->err, "cannot start a thread"));
	else
		pthread_detach(thread);
}
