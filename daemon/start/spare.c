#include "daemon/start/spare.h"

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <uv.h>

#include "common/channel.h"
#include "common/handover.h"
#include "common/home.h"
#include "common/loop.h"
#include "common/spawn.h"
#include "common/strv.h"
#include "daemon/ledger.h"
#include "daemon/worker.h"

/* The launch that asked for it has the CPUs first. */
#define DELAY_MS 100
#define RETRY_MS (10 * 60 * 1000)
#define END_PATIENCE_MS 2000

enum spare_stage {
	SPARE_DUE,
	SPARE_WARMING, /* a worker has it */
	SPARE_READY,
	SPARE_CLAIMED, /* a launch has it */
	SPARE_LEFT,    /* it is a sandbox's shim or on its way out, and we only reap it */
};

struct spare {
	char id[PLAN_ID_LENGTH + 1];
	struct spare_kind kind;
	struct spare_order *order;
	enum spare_stage stage;
	bool unwanted; /* while it warms */
	bool keep_cgroup;
	pid_t pid;
	int socket, pidfd;
	uv_timer_t timer; /* until it is due, and then until it has been idle for too long */
	uv_poll_t exit;
	struct work work;
	TAILQ_ENTRY(spare) entry;
};

/* Those of the kind that was wanted last are at the end. */
static TAILQ_HEAD(, spare) spares = TAILQ_HEAD_INITIALIZER(spares);
static atomic_uint ready;
static struct {
	struct digest template;
	uint64_t until;
} failure;

static void set_stage(struct spare *spare, enum spare_stage stage)
{
	ready += (stage == SPARE_READY) - (spare->stage == SPARE_READY);
	spare->stage = stage;
}

/* Ending */

static void on_timer_closed(uv_handle_t *handle)
{
	free(container_of(handle, struct spare, timer));
}

static void forget(struct spare *spare)
{
	TAILQ_REMOVE(&spares, spare, entry);
	spare_free_order(&spare->order);
	close_fd(&spare->socket);
	close_fd(&spare->pidfd);
	uv_close((uv_handle_t *)&spare->timer, on_timer_closed);
}

/* Outside an engine, a sandbox that took a spare's id has its cgroup too, and removes it. */
static bool cgroup_is_taken(const char *id)
{
	const struct sandbox *sandbox = sandbox_find(id);

	return sandbox && !sandbox->plan.engine.id;
}

static int clear_away(struct work *work, struct error *err UNUSED)
{
	const struct spare *spare = container_of(work, struct spare, work);

	spare_clear_away(spare->id, spare->keep_cgroup);
	ledger_end_loan(spare->id);
	return 0;
}

static void on_cleared(struct work *work, const struct error *err UNUSED)
{
	forget(container_of(work, struct spare, work));
}

static void on_exit_closed(uv_handle_t *handle)
{
	struct spare *spare = container_of(handle, struct spare, exit);

	spare->keep_cgroup = cgroup_is_taken(spare->id);
	worker_start(&spare->work, clear_away, on_cleared);
}

static void on_ended(uv_poll_t *watch, int status UNUSED, int events UNUSED)
{
	struct spare *spare = container_of(watch, struct spare, exit);

	uv_poll_stop(watch);
	/* Its launch will let go of it, and may be waiting for its memory. */
	if (spare->stage == SPARE_CLAIMED) {
		ledger_end_loan(spare->id);
		return;
	}
	set_stage(spare, SPARE_LEFT);
	uv_timer_stop(&spare->timer);
	spawn_wait(spare->pid);
	uv_close((uv_handle_t *)watch, on_exit_closed);
}

static void let_go(struct spare *spare)
{
	set_stage(spare, SPARE_LEFT);
	uv_timer_stop(&spare->timer);
	close_fd(&spare->socket);
	spare_free_order(&spare->order);
	uv_poll_start(&spare->exit, UV_READABLE, on_ended);
}

/* It ends by itself once its socket does. */
static void drop(struct spare *spare)
{
	if (spare->stage == SPARE_DUE) {
		forget(spare);
		return;
	}
	shutdown(spare->socket, SHUT_RDWR);
	spare->unwanted = true;
	if (spare->stage == SPARE_READY)
		let_go(spare);
}

static void on_idle(uv_timer_t *timer)
{
	drop(container_of(timer, struct spare, timer));
}

/* Making one */

static int warm(struct work *work, struct error *err)
{
	const struct spare *spare = container_of(work, struct spare, work);

	return spare_place_order(spare->order, spare->id, spare->socket, err);
}

static void note_failure(const struct spare *spare, struct error err)
{
	if (err.code == ECANCELED)
		return;
	error_wrap(&err, "cannot keep a spare");
	error_print(&err);
	failure.template = spare->order->digest;
	failure.until = loop_now() + RETRY_MS;
}

static void on_warm(struct work *work, const struct error *err)
{
	struct spare *spare = container_of(work, struct spare, work);

	if (err)
		note_failure(spare, *err);
	if (err || spare->unwanted) {
		shutdown(spare->socket, SHUT_RDWR);
		let_go(spare);
		return;
	}
	set_stage(spare, SPARE_READY);
	uv_poll_start(&spare->exit, UV_READABLE, on_ended);
	uv_timer_start(&spare->timer, on_idle, spare->order->limits.spare_idle_ms, 0);
}

static int spawn(struct spare *spare, struct error *err)
{
	autofree char *program = home_installed("lib/sandboxd/sandbox-shim");
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start a shim");

	autoclose int theirs = ends[1];
	const int fds[] = { -1, -1, STDERR_FILENO, -1, -1, [HANDOVER_SPARE_FD] = theirs };
	spare->socket = ends[0];
	spare->pid =
		spawn_program((char *[]){ program, spare->id, NULL }, fds, ARRAY_LEN(fds), err);
	if (spare->pid < 0)
		return spare->pid;
	spare->pidfd = pidfd_open(spare->pid, 0);
	if (spare->pidfd >= 0 && uv_poll_init(uv_default_loop(), &spare->exit, spare->pidfd) == 0)
		return 0;
	error_sys(err, "cannot watch a shim");
	kill(spare->pid, SIGKILL);
	spawn_wait(spare->pid);
	return -err->code;
}

static void on_due(uv_timer_t *timer)
{
	struct spare *spare = container_of(timer, struct spare, timer);
	struct error err;

	if (spawn(spare, &err) < 0) {
		note_failure(spare, err);
		forget(spare);
		return;
	}
	set_stage(spare, SPARE_WARMING);
	worker_start(&spare->work, warm, on_warm);
}

static bool is_kept(const struct spare *spare)
{
	return spare->stage <= SPARE_READY && !spare->unwanted;
}

static bool is_of_kind(const struct spare *spare, struct spare_kind kind)
{
	return spare->kind.memory == kind.memory && spare->kind.millicpus == kind.millicpus &&
	       spare->kind.engine == kind.engine && spare->kind.live_root == kind.live_root;
}

/* Those of this kind wait afresh, unless their template is no longer the kind's. */
static void refresh(struct spare_kind kind, const struct spare_order *order)
{
	TAILQ_HEAD(, spare) wanted = TAILQ_HEAD_INITIALIZER(wanted);

	for (struct spare *spare = TAILQ_FIRST(&spares), *next; spare; spare = next) {
		next = TAILQ_NEXT(spare, entry);
		if (!is_kept(spare) || !is_of_kind(spare, kind))
			continue;
		if (!digest_equal(&spare->order->digest, &order->digest)) {
			drop(spare);
			continue;
		}
		if (spare->stage == SPARE_READY)
			uv_timer_start(&spare->timer, on_idle, order->limits.spare_idle_ms, 0);
		TAILQ_REMOVE(&spares, spare, entry);
		TAILQ_INSERT_TAIL(&wanted, spare, entry);
	}
	TAILQ_CONCAT(&spares, &wanted, entry);
}

/* Drops those beyond the limit, and one of another kind to make room. Says whether there is room.
 */
static bool make_room(struct spare_kind kind, uint64_t most)
{
	uint64_t count = 0;

	for (const struct spare *spare = TAILQ_FIRST(&spares); spare;
	     spare = TAILQ_NEXT(spare, entry))
		count += is_kept(spare);
	for (struct spare *spare = TAILQ_FIRST(&spares), *next; spare; spare = next) {
		next = TAILQ_NEXT(spare, entry);
		if (is_kept(spare) && count + !is_of_kind(spare, kind) > most) {
			drop(spare);
			count--;
		}
	}
	return count < most;
}

void spare_replenish(struct spare_kind kind, struct spare_order *order)
{
	if (!order)
		return;
	refresh(kind, order);
	if (!make_room(kind, order->limits.spares) ||
	    (digest_equal(&failure.template, &order->digest) && loop_now() < failure.until)) {
		spare_free_order(&order);
		return;
	}

	struct spare *spare = xcalloc(1, sizeof *spare);
	*spare = (struct spare){ .kind = kind, .order = order, .socket = -1, .pidfd = -1 };
	sandbox_choose_id(spare->id);
	TAILQ_INSERT_TAIL(&spares, spare, entry);
	uv_timer_init(uv_default_loop(), &spare->timer);
	uv_timer_start(&spare->timer, on_due, DELAY_MS, 0);
}

/* Using one */

static bool has_hung_up(const struct spare *spare)
{
	return poll(&(struct pollfd){ spare->socket, POLLIN }, 1, 0) != 0;
}

struct spare *spare_claim(struct spare_kind kind)
{
	struct spare *spare;

	TAILQ_FOREACH(spare, &spares, entry)
		if (spare->stage == SPARE_READY && is_of_kind(spare, kind) && !has_hung_up(spare))
			break;
	if (spare) {
		set_stage(spare, SPARE_CLAIMED);
		uv_timer_stop(&spare->timer);
	}
	return spare;
}

const char *spare_id(const struct spare *spare)
{
	return spare ? spare->id : NULL;
}

static void await_end(const struct spare *spare)
{
	poll(&(struct pollfd){ spare->pidfd, POLLIN }, 1, END_PATIENCE_MS);
}

int spare_release(struct spare **claimed)
{
	struct spare *spare = take(*claimed);

	if (!spare)
		return -1;

	/* One that is ending removes its cgroup, whose name a new shim is about to use. */
	const int socket = has_hung_up(spare) ? -1 : take_fd(&spare->socket);
	if (socket < 0)
		await_end(spare);
	let_go(spare);
	return socket;
}

void spare_abandon(struct spare **claimed)
{
	if (!*claimed)
		return;
	/* Closing would not do, since the ledger may still have a copy. */
	shutdown((*claimed)->socket, SHUT_RDWR);
	let_go(take(*claimed));
}

bool spare_adopt(struct spare **spare, int handover)
{
	CLEANUP(channel_close) struct channel channel = { .fd = spare_release(spare) };

	if (channel.fd < 0)
		return false;
	channel_queue(&channel, message_new("adopt"), &(int){ fcntl(handover, F_DUPFD_CLOEXEC, 0) },
		      1);
	return channel_flush(&channel) == 0;
}

bool spare_has_uid(uid_t uid)
{
	const struct spare *spare;

	TAILQ_FOREACH(spare, &spares, entry)
		if (sandbox_uid(spare->id) == uid)
			return true;
	return false;
}

unsigned spare_count(void)
{
	return ready;
}

void spare_recover(void)
{
	autostrv char **ids = spare_list_notes();

	STRV_FOREACH(id, ids)
		spare_clear_away(*id, cgroup_is_taken(*id));
}

void spare_end_all(void)
{
	const struct spare *spare;

	TAILQ_FOREACH(spare, &spares, entry)
		if (spare->socket >= 0)
			shutdown(spare->socket, SHUT_RDWR);
	TAILQ_FOREACH(spare, &spares, entry) {
		if (spare->stage == SPARE_DUE || (spare->socket < 0 && sandbox_find(spare->id)))
			continue;
		await_end(spare);
		spare_clear_away(spare->id, false);
	}
}
