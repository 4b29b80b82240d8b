#include "daemon/start/maker.h"

#include <stdatomic.h>
#include <sys/socket.h>

#include "common/cgroup.h"
#include "common/helper.h"
#include "common/loop.h"
#include "common/strv.h"
#include "daemon/daemon.h"
#include "daemon/ledger.h"
#include "daemon/node.h"
#include "daemon/start/template.h"
#include "daemon/worker.h"

#define MAX_ORDERS 8
/* A template that cannot be made would otherwise double the cost of every cold boot. */
#define RETRY_MS (10 * 60 * 1000)
#define END_PATIENCE_MS 5000
#define END_STEP_MS 5
#define LOAN "template"

static TAILQ_HEAD(, template_order) orders = TAILQ_HEAD_INITIALIZER(orders);

static struct {
	struct digest key;
	uint64_t until;
} failures[MAX_ORDERS];

static struct {
	struct work work;
	const struct template_order *order; /* the first; NULL to prune and no more */
	char **in_use;
	bool busy;
	atomic_bool working; /* until the worker is done, which the loop hears of later */
} job;

static json_object *copy_of(json_object *value)
{
	json_object *copy = NULL;

	if (json_object_deep_copy(value, &copy, NULL) < 0)
		abort();
	return copy;
}

struct template_order *maker_write_order(json_object *description, json_object *machine,
					 const struct ceilings *ceilings, int kernel, int init)
{
	struct template_order *order = xcalloc(1, sizeof *order);

	*order = (struct template_order){ copy_of(description), copy_of(machine),
					  fcntl(kernel, F_DUPFD_CLOEXEC, 0),
					  fcntl(init, F_DUPFD_CLOEXEC, 0),
					  template_key(description) };
	json_object_object_del(order->request, "disks");
	json_object_object_del(order->request, "uid");
	json_set_int(order->request, "memory", (int64_t)ceilings->memory);
	json_set_int(order->request, "millicpus", (int64_t)ceilings->millicpus);
	return order;
}

void maker_free_order(struct template_order **order)
{
	if (!*order)
		return;
	json_free(&(*order)->description);
	json_free(&(*order)->request);
	close_fd(&(*order)->kernel);
	close_fd(&(*order)->init);
	free(take(*order));
}

/* On the worker */

/* A home always has the same, so that one which a killed helper left can be found. */
static char *name_cgroup(void)
{
	const struct digest home = digest_of(sandboxd.home.state, strlen(sandboxd.home.state));

	return xasprintf("sandboxd-template-%.12s", digest_hex(&home));
}

static void remove_cgroup(void)
{
	CLEANUP(cgroup_free) struct cgroup cgroup = { 0 };
	autofree char *name = name_cgroup();
	struct error err;

	if (cgroup_locate(name, &cgroup, &err) == 0 && cgroup_remove(cgroup.folders, &err) < 0)
		error_print(&err);
}

/* The helper gives up when its lifeline closes: because we died, or the ledger wants the memory. */
static int boot_and_save(const struct template_order *order, int draft, struct error *err)
{
	autofree char *cgroup = name_cgroup();
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_sys(err, "cannot start sandbox-host");

	autoclose int ours = ends[0], theirs = ends[1];
	const int fds[] = { order->kernel, order->init, draft, theirs };
	if (!ledger_lend(LOAN, json_get_int(order->request, "memory", 0), ours))
		return error_set(err, ECANCELED, "the node has no room");
	json_set_string(order->request, "cgroup", cgroup);

	int result = helper_run(&(struct helper){ "sandbox-host", "template", order->request, fds,
						  ARRAY_LEN(fds), .client = -1 },
				NULL, err);
	remove_cgroup();
	ledger_end_loan(LOAN);
	return result;
}

static int make(const struct template_order *order, struct error *err)
{
	autoclose int draft = template_open_draft(err);

	if (draft < 0 || boot_and_save(order, draft, err) < 0)
		return -err->code;
	return template_commit(draft, order->description, err);
}

static bool exists(const struct digest *key)
{
	struct digest digest;
	struct error err;
	autoclose int fd = template_open(key, &digest, &err);

	return fd >= 0;
}

static int carry_out(struct error *err)
{
	struct node_start limits;

	if (node_load_start(&limits, err) < 0)
		return error_set(err, ECANCELED, "the node policy cannot be read");
	if (!job.order) {
		remove_cgroup();
		template_prune(&limits, 0, job.in_use);
		return 0;
	}
	if (exists(&job.order->key))
		return 0;
	if (!template_prune(&limits, 1, job.in_use))
		return error_set(err, ECANCELED, "running sandboxes use all that may be kept");

	int result = make(job.order, err);
	template_prune(&limits, 0, job.in_use);
	if (result == 0 && !exists(&job.order->key))
		return error_set(err, ENOSPC,
				 "it does not fit in the node policy's template_bytes");
	return result;
}

static int run_job(struct work *work UNUSED, struct error *err)
{
	int result = carry_out(err);

	job.working = false;
	return result;
}

/* On the loop */

static void begin(const struct template_order *order);

static void on_done(struct work *work UNUSED, const struct error *failure)
{
	static size_t next_failure;
	struct template_order *order = job.order ? TAILQ_FIRST(&orders) : NULL;

	if (order && failure && failure->code != ECANCELED) {
		struct error err = *failure;
		const size_t slot = next_failure++ % ARRAY_LEN(failures);

		error_wrap(&err, "cannot make a template, so such guests boot cold");
		error_print(&err);
		failures[slot].key = order->key;
		failures[slot].until = loop_now() + RETRY_MS;
	}
	if (order)
		TAILQ_REMOVE(&orders, order, entry);
	maker_free_order(&order);
	strv_free(&job.in_use);
	job.busy = false;
	if (!TAILQ_EMPTY(&orders))
		begin(TAILQ_FIRST(&orders));
}

static void begin(const struct template_order *order)
{
	for (const struct sandbox *sandbox = sandbox_first(); sandbox;
	     sandbox = sandbox_next(sandbox)) {
		const char *digest = json_get_string(sandbox->facts, "template", NULL);

		if (digest && sandbox->stage == STAGE_LIVE && !strv_contains(job.in_use, digest))
			strv_add(&job.in_use, digest);
	}
	job.order = order;
	job.working = job.busy = true;
	worker_start(&job.work, run_job, on_done);
}

static bool is_wanted(const struct digest *key)
{
	const struct template_order *order;
	size_t count = 0;

	for (size_t i = 0; i < ARRAY_LEN(failures); i++)
		if (digest_equal(&failures[i].key, key) && loop_now() < failures[i].until)
			return false;
	TAILQ_FOREACH(order, &orders, entry)
		if (digest_equal(&order->key, key) || ++count == MAX_ORDERS)
			return false;
	return true;
}

void maker_submit(struct template_order *order)
{
	if (!order || !is_wanted(&order->key)) {
		maker_free_order(&order);
		return;
	}
	TAILQ_INSERT_TAIL(&orders, order, entry);
	if (!job.busy)
		begin(order);
}

void maker_tidy(void)
{
	if (!job.busy)
		begin(NULL);
}

void maker_end(void)
{
	for (int waited = 0; job.working && waited < END_PATIENCE_MS; waited += END_STEP_MS) {
		ledger_recall(LOAN);
		usleep(END_STEP_MS * 1000);
	}
}
