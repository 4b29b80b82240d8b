#include "daemon/ledger.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <time.h>

#include "common/channel.h"
#include "common/loop.h"
#include "daemon/node.h"

/* How soon a launch that waits notices that its client has gone. */
#define CLIENT_CHECK_MS 200
/* For a borrower to be gone. One that is slower has at least been told to go. */
#define RECALL_PATIENCE_MS 5000

struct entry {
	char id[PLAN_ID_LENGTH + 1];
	struct claim claim;
	LIST_ENTRY(entry) entry;
};

struct loan {
	char id[PLAN_ID_LENGTH + 1];
	uint64_t memory;
	int socket;
	LIST_ENTRY(loan) entry;
};

struct waiter {
	TAILQ_ENTRY(waiter) entry;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, entry) entries;
static LIST_HEAD(, loan) loans;
static TAILQ_HEAD(, waiter) queue = TAILQ_HEAD_INITIALIZER(queue);
static struct ledger_totals totals;

/* These need the lock. */

static struct entry *find(const char *id)
{
	struct entry *entry;

	LIST_FOREACH(entry, &entries, entry)
		if (streq(entry->id, id))
			break;
	return entry;
}

static struct entry *set(const char *id, const struct claim *claim)
{
	struct entry *entry = find(id);

	if (!entry) {
		entry = xcalloc(1, sizeof *entry);
		snprintf(entry->id, sizeof entry->id, "%s", id);
		LIST_INSERT_HEAD(&entries, entry, entry);
	}
	for (enum resource resource = 0; resource < RESOURCES; resource++)
		totals.reserved.of[resource] += claim->of[resource] - entry->claim.of[resource];
	entry->claim = *claim;
	pthread_cond_broadcast(&changed);
	return entry;
}

static struct claim held_by(const char *id)
{
	const struct entry *entry = find(id);

	return entry ? entry->claim : (struct claim){ 0 };
}

/* It keeps what it had too, until ledger_note hears that the change has been made. */
static void reserve(const char *id, const struct claim *wanted)
{
	struct claim claim = held_by(id);

	for (enum resource resource = 0; resource < RESOURCES; resource++)
		claim.of[resource] = MAX(claim.of[resource], wanted->of[resource]);
	set(id, &claim);
}

static int check(const struct capacity *capacity, const char *id, const struct claim *wanted,
		 struct error *err)
{
	const struct claim held = held_by(id);

	return capacity_check(capacity, &totals.reserved, &held, wanted, err);
}

/* In order of arrival, so that small launches cannot starve a large one. */
static int check_turn(const struct capacity *capacity, const struct ledger_request *request,
		      const struct waiter *self, struct error *err)
{
	int result = check(capacity, request->id, &request->claim, err);

	if (result == 0 && !TAILQ_EMPTY(&queue) && TAILQ_FIRST(&queue) != self)
		return error_set(err, EAGAIN, "earlier launches are waiting for room on the node");
	return result;
}

static void sleep_until_changed(uint64_t most_ms)
{
	struct timespec until;

	clock_gettime(CLOCK_MONOTONIC, &until);
	until.tv_nsec += (long)MIN(most_ms, CLIENT_CHECK_MS) * 1000000;
	until.tv_sec += until.tv_nsec / 1000000000;
	until.tv_nsec %= 1000000000;
	pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &until);
}

static struct loan *find_loan(const char *id)
{
	struct loan *loan;

	LIST_FOREACH(loan, &loans, entry)
		if (streq(loan->id, id))
			break;
	return loan;
}

static void end_loan(const char *id)
{
	struct loan *loan = find_loan(id);

	if (!loan)
		return;
	totals.lent -= loan->memory;
	LIST_REMOVE(loan, entry);
	close(loan->socket);
	free(loan);
	pthread_cond_broadcast(&changed);
}

static uint64_t unreserved_memory(const struct capacity *capacity)
{
	const uint64_t total = capacity->total.of[RESOURCE_MEMORY];

	return total - MIN(totals.reserved.of[RESOURCE_MEMORY], total);
}

/* The newest go first. */
static void recall_loans(const struct capacity *capacity)
{
	const uint64_t deadline = loop_now() + RECALL_PATIENCE_MS;
	uint64_t staying = totals.lent;

	for (const struct loan *loan = LIST_FIRST(&loans);
	     loan && staying > unreserved_memory(capacity); loan = LIST_NEXT(loan, entry)) {
		shutdown(loan->socket, SHUT_RDWR);
		staying -= loan->memory;
	}
	for (uint64_t now; totals.lent > MAX(staying, unreserved_memory(capacity)) &&
			   (now = loop_now()) < deadline;)
		sleep_until_changed(deadline - now);
}

static void tell_client(int fd, uint64_t wait_ms, const struct error *why)
{
	struct channel channel = { .fd = fd };
	json_object *message = message_new("notice");
	autofree char *text =
		xasprintf("waiting for up to %s: %s", units_duration(wait_ms).text, why->message);

	json_set_string(message, "text", text);
	channel_queue(&channel, message, NULL, 0);
	channel_flush(&channel);
	channel.fd = -1;
	channel_close(&channel);
}

static int await_turn(const struct capacity *capacity, const struct ledger_request *request,
		      uint64_t wait_ms, struct error *err)
{
	const uint64_t deadline = loop_now() + wait_ms;
	struct waiter self;
	int result = -EAGAIN;

	if (request->session)
		tell_client(request->client, wait_ms, err);
	TAILQ_INSERT_TAIL(&queue, &self, entry);
	totals.waiting++;
	totals.queued++;
	for (uint64_t now; result == -EAGAIN && (now = loop_now()) < deadline;) {
		sleep_until_changed(deadline - now);
		result = poll(&(struct pollfd){ .fd = request->client }, 1, 0) == 1
				 ? error_set(err, ECANCELED, "the client has gone")
				 : check_turn(capacity, request, &self, err);
	}
	totals.waiting--;
	TAILQ_REMOVE(&queue, &self, entry);
	pthread_cond_broadcast(&changed);
	return result ?: 1;
}

static int load_capacity(struct capacity *capacity, struct error *err)
{
	autonode struct node_policy *node = NULL;

	if (node_load(&node, err) < 0)
		return -err->code;
	*capacity = *node_policy_capacity(node);
	return 0;
}

int ledger_admit(const struct ledger_request *request, struct error *err)
{
	struct capacity capacity = { 0 };

	if (load_capacity(&capacity, err) < 0)
		return -err->code;

	uint64_t wait_ms = request->wait_ms < 0 ? capacity.wait_ms : (uint64_t)request->wait_ms;
	pthread_mutex_lock(&lock);
	int result = check_turn(&capacity, request, NULL, err);
	if (result == -EAGAIN && wait_ms > 0 && totals.waiting < LEDGER_MAX_QUEUE)
		result = await_turn(&capacity, request, wait_ms, err);
	if (result >= 0) {
		reserve(request->id, &request->claim);
		end_loan(request->id);
		recall_loans(&capacity);
	}
	totals.admitted += result >= 0;
	totals.refused += result == -EAGAIN || result == -EPERM;
	pthread_mutex_unlock(&lock);

	if (result == -EAGAIN)
		error_hint(err, "try again, queue for longer with --wait, or see what holds it: "
				"sandboxctl stats");
	return result;
}

int ledger_raise(const char *id, const struct claim *claim, struct error *err)
{
	struct capacity capacity = { 0 };

	if (load_capacity(&capacity, err) < 0)
		return -err->code;
	pthread_mutex_lock(&lock);
	/* With no entry it has been removed meanwhile, and nobody would give the claim back. */
	int result = find(id) ? check(&capacity, id, claim, err)
			      : error_set(err, ESRCH, "the sandbox is not running");
	if (result == 0) {
		reserve(id, claim);
		recall_loans(&capacity);
	}
	pthread_mutex_unlock(&lock);
	return result;
}

bool ledger_lend(const char *id, uint64_t memory, int socket)
{
	struct capacity capacity = { 0 };
	autofree struct loan *loan = xcalloc(1, sizeof *loan);
	autoclose int copy = fcntl(socket, F_DUPFD_CLOEXEC, 0);
	struct error err;

	if (copy < 0 || load_capacity(&capacity, &err) < 0)
		return false;
	pthread_mutex_lock(&lock);
	bool fits = TAILQ_EMPTY(&queue) && totals.lent + memory <= unreserved_memory(&capacity);
	if (fits) {
		*loan = (struct loan){ .memory = memory, .socket = take_fd(&copy) };
		snprintf(loan->id, sizeof loan->id, "%s", id);
		LIST_INSERT_HEAD(&loans, loan, entry);
		loan = NULL;
		totals.lent += memory;
	}
	pthread_mutex_unlock(&lock);
	return fits;
}

void ledger_recall(const char *id)
{
	pthread_mutex_lock(&lock);
	if (find_loan(id))
		shutdown(find_loan(id)->socket, SHUT_RDWR);
	pthread_mutex_unlock(&lock);
}

void ledger_end_loan(const char *id)
{
	pthread_mutex_lock(&lock);
	end_loan(id);
	pthread_mutex_unlock(&lock);
}

void ledger_note(const struct sandbox *sandbox)
{
	struct claim claim = { 0 };

	/* A stopped sandbox's disk can grow no further. */
	if (sandbox->stage == STAGE_STOPPED)
		claim.of[RESOURCE_DISK] = json_get_int(sandbox->exit, "disk_used", 0);
	else
		claim = ledger_claim(&sandbox->plan);
	pthread_mutex_lock(&lock);
	set(sandbox->id, &claim);
	pthread_mutex_unlock(&lock);
}

void ledger_forget(const char *id)
{
	pthread_mutex_lock(&lock);
	struct entry *entry = set(id, &(struct claim){ 0 });
	LIST_REMOVE(entry, entry);
	pthread_mutex_unlock(&lock);
	free(entry);
}

void ledger_rebuild(void)
{
	struct error err;

	for (struct sandbox *sandbox = sandbox_first(); sandbox; sandbox = sandbox_next(sandbox)) {
		/* The last daemon may have died between changing a ceiling and storing it. */
		if (sandbox->shim && ceilings_from_json(json_get(sandbox->state, "ceilings"),
							&sandbox->plan.policy.ceilings, &err) < 0)
			error_print(&err);
		ledger_note(sandbox);
	}
}

struct claim ledger_claim(const struct plan *plan)
{
	struct claim claim = capacity_claim(&plan->policy);

	/* Neither has a scratch disk of its own. */
	if (plan->reads || plan_has_live_root(plan))
		claim.of[RESOURCE_DISK] = 0;
	return claim;
}

struct ledger_totals ledger_read(void)
{
	pthread_mutex_lock(&lock);
	struct ledger_totals copy = totals;
	pthread_mutex_unlock(&lock);
	return copy;
}
