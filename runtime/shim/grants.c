#include "runtime/shim/grants.h"

#include <time.h>

#include "common/handover.h"
#include "policy/secret_value.h"
#include "runtime/shim/mount.h"
#include "runtime/shim/net/engine.h"
#include "runtime/shim/net/flow.h"
#include "runtime/shim/net/http_broker.h"
#include "runtime/shim/net/http_secret.h"
#include "runtime/shim/net/listen.h"
#include "runtime/shim/net/net.h"
#include "runtime/shim/net/publish.h"
#include "runtime/shim/peer.h"
#include "runtime/shim/process.h"
#include "runtime/shim/sandbox.h"

#define START_PATIENCE_MS 30000
/* The host may sleep, and its clock may be set, so no wait for an expiry is longer than this. */
#define EXPIRY_CHECK_MS 1000

static const struct grant_driver *const drivers[GRANT_KINDS] = {
	[GRANT_MOUNT] = &mount_driver,
	[GRANT_ALLOW] = &net_allow_driver,
	[GRANT_SECRET] = &http_secret_driver,
	[GRANT_PUBLISH] = &publish_driver,
};

/* A grant that a client waits for. They are handled one at a time, in order. */
struct addition {
	struct grant grant;
	json_object *message;
	uint64_t peer;
	struct record record;
	bool begun, live;
	TAILQ_ENTRY(addition) entry;
};

/* Word from a driver, kept until the driver has returned. */
struct news {
	struct grant grant;
	enum {
		NEWS_STARTED,
		NEWS_FAILED,
		NEWS_LOST
	} what;
	struct error err;
	TAILQ_ENTRY(news) entry;
};

static struct grant_set live;
static TAILQ_HEAD(, addition) additions = TAILQ_HEAD_INITIALIZER(additions);
static TAILQ_HEAD(, news) inbox = TAILQ_HEAD_INITIALIZER(inbox);
static struct timer expiry_timer, addition_timer, news_timer;
static size_t launching; /* grants of the plan that have yet to start */
static bool ended;
static struct error unstored; /* why the stored grants are not the live ones, if `code` is set */

const struct grant_set *grants_live(void)
{
	return &live;
}

int64_t grants_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

json_object *grants_to_json(void)
{
	json_object *list = json_object_new_array();

	for (size_t i = 0; i < live.count; i++)
		json_object_array_add(list, grant_to_json(&live.grants[i]));
	return list;
}

static void on_expiry_check(struct timer *timer);

static void await_expiry(void)
{
	int64_t expiry = grant_set_next_expiry(&live), left = expiry - grants_now();

	if (expiry)
		loop_after(&expiry_timer, MIN(MAX(left, 1), EXPIRY_CHECK_MS), on_expiry_check);
}

static void note_change(void)
{
	await_expiry();
	sandbox_announce();
	if (!sandbox.plan.keep ||
	    handover_save_grants(sandbox.folder, grants_to_json(), &unstored) == 0)
		unstored.code = 0;
	else
		error_print(&unstored);
}

static json_object *describe(const struct grant *grant, json_object *message)
{
	json_object *observed = json_object_new_object();

	json_set(observed, "grant", grant_to_json(grant));
	json_copy(observed, message, "by");
	return observed;
}

static void answer(struct addition *addition, const struct error *err);
static void begin_next_addition(struct timer *timer);

/* Or else the log would end with the revocation of a grant that then takes effect. */
static void record_again(struct addition *addition)
{
	record_cancel(&addition->record);
	addition->begun = false;
	loop_after(&addition_timer, 0, begin_next_addition);
}

/* Takes over a grant that has just left the set. */
static void withdraw(struct grant *grant, const char *reason, json_object *message)
{
	struct addition *current = TAILQ_FIRST(&additions);
	json_object *observed = describe(grant, message);
	struct error err;

	drivers[grant->kind]->stop(grant);
	note_change();
	json_set_string(observed, "reason", reason);
	record_after("revoke", observed);

	error_set(&err, ECANCELED, "a grant ended before it had taken effect (%s)", reason);
	if (launching)
		sandbox_stop(outcome_failure(&err));
	else if (current && current->live && grant_matches(grant, &current->grant))
		answer(current, &err);
	else if (current && current->begun && grant_matches(grant, &current->grant))
		record_again(current);
	grant_free(grant);
}

static void on_expiry_check(struct timer *timer UNUSED)
{
	struct grant expired;

	while (!ended && grant_set_take_expired(&live, grants_now(), &expired))
		withdraw(&expired, "expired", NULL);
	await_expiry();
}

static int revoke_match(const struct grant *match, const char *reason, json_object *message,
			struct error *err)
{
	struct grant removed;

	if (grant_set_revoke(&live, match, &removed, err) < 0)
		return -err->code;
	withdraw(&removed, reason, message);
	return 0;
}

int grants_revoke(json_object *message, struct error *err)
{
	autogrant struct grant match = { 0 };

	if (ended)
		return error_set(err, ESRCH, "the sandbox is not running");
	if (grant_from_json(json_get(message, "grant"), &(struct path_context){ 0 }, &match, err) <
		    0 ||
	    revoke_match(&match, "revoked", message, err) < 0)
		return -err->code;
	if (!unstored.code)
		return 0;
	error_set(err, EIO, "it is revoked, but a start or a fork would have it again: %s",
		  unstored.message);
	return error_hint(err,
			  "once the disk can be written, stop the sandbox and revoke it again");
}

/* Adding */

static void answer(struct addition *addition, const struct error *err)
{
	json_object *reply = message_reply(json_get_int(addition->message, "id", 0), err);
	const struct grant *granted = err ? NULL : grant_set_match(&live, &addition->grant);

	json_set(reply, "grant", granted ? grant_to_json(granted) : NULL);
	peer_send_to(addition->peer, reply);

	TAILQ_REMOVE(&additions, addition, entry);
	record_cancel(&addition->record);
	grant_free(&addition->grant);
	json_object_put(addition->message);
	free(addition);
	loop_after(&addition_timer, 0, begin_next_addition);
}

static void fail_addition(const struct error *failure)
{
	autogrant struct grant match = grant_copy(&TAILQ_FIRST(&additions)->grant);
	struct error err;

	answer(TAILQ_FIRST(&additions), failure);
	revoke_match(&match, "failed", NULL, &err);
}

static void on_start_overdue(struct timer *timer UNUSED)
{
	struct error err;

	error_set(&err, ETIMEDOUT, "the guest did not take the grant within %d s",
		  START_PATIENCE_MS / 1000);
	fail_addition(&err);
}

static void on_addition_recorded(struct record *record, const struct error *failure)
{
	struct addition *addition = container_of(record, struct addition, record);
	struct error err;

	if (failure || grant_set_add(&live, &addition->grant, grants_now(), &err) < 0) {
		answer(addition, failure ?: &err);
		return;
	}
	struct grant *grant = grant_set_match(&live, &addition->grant);
	addition->live = true;
	loop_after(&addition_timer, START_PATIENCE_MS, on_start_overdue);
	drivers[grant->kind]->start(grant, json_get_string(addition->message, "secret", NULL));
	note_change();
}

static void begin_next_addition(struct timer *timer UNUSED)
{
	struct addition *addition = TAILQ_FIRST(&additions);
	struct error err;

	if (!addition || addition->begun)
		return;
	addition->begun = true;
	if (grant_set_check(&live, &addition->grant, &err) < 0)
		answer(addition, &err);
	else
		record_before(&addition->record, "grant",
			      describe(&addition->grant, addition->message), on_addition_recorded);
}

int grants_add(uint64_t peer, json_object *message, struct error *err)
{
	struct grant grant;

	if (ended || !streq(process_main_status(), "running"))
		return error_set(err, ESRCH, "the sandbox is not running");
	if (grant_from_json(json_get(message, "grant"), &(struct path_context){ 0 }, &grant, err) <
	    0)
		return -err->code;

	if (live.engine_network && grant.kind != GRANT_MOUNT) {
		grant_free(&grant);
		error_set(err, ENOTSUP, "the container's network is its engine's");
		return error_hint(err, "for one that has only what is granted, create it with the "
				       "annotation dev.sandboxd.network=none");
	}

	struct addition *addition = xcalloc(1, sizeof *addition);
	*addition = (struct addition){ grant, json_object_get(message), peer };
	if (TAILQ_EMPTY(&additions))
		loop_after(&addition_timer, 0, begin_next_addition);
	TAILQ_INSERT_TAIL(&additions, addition, entry);
	return 0;
}

/* Word from drivers */

static void handle_news(const struct news *news)
{
	struct addition *current = TAILQ_FIRST(&additions);
	bool awaited = current && current->live && grant_matches(&news->grant, &current->grant);
	struct error err;

	if (news->what == NEWS_LOST) {
		revoke_match(&news->grant, news->err.message, NULL, &err);
	} else if (launching && news->what == NEWS_FAILED) {
		sandbox_stop(outcome_failure(&news->err));
	} else if (launching && --launching == 0) {
		process_create_main();
	} else if (awaited && news->what == NEWS_FAILED) {
		fail_addition(&news->err);
	} else if (awaited) {
		answer(current, NULL);
	}
}

static void on_news(struct timer *timer UNUSED)
{
	for (struct news *news; (news = TAILQ_FIRST(&inbox));) {
		TAILQ_REMOVE(&inbox, news, entry);
		if (!ended)
			handle_news(news);
		grant_free(&news->grant);
		free(news);
	}
}

static struct news *post(const struct grant *grant)
{
	struct news *news = xcalloc(1, sizeof *news);

	news->grant = grant_copy(grant);
	TAILQ_INSERT_TAIL(&inbox, news, entry);
	loop_after(&news_timer, 0, on_news);
	return news;
}

void grants_started(const struct grant *grant, const struct error *err)
{
	/* A launch may have thousands, and only the last changes anything. */
	if (!err && launching > 1) {
		launching--;
		return;
	}

	struct news *news = post(grant);
	news->what = err ? NEWS_FAILED : NEWS_STARTED;
	if (err)
		news->err = *err;
}

void grants_lost(const struct grant *grant, const char *reason)
{
	struct news *news = post(grant);

	news->what = NEWS_LOST;
	error_set(&news->err, EIO, "%s", reason);
}

/* The launch and the end */

int grants_launch(json_object *secrets, struct error *err)
{
	const struct launch_policy *policy = &sandbox.plan.policy;
	autolaunch struct launch_policy supplied = plan_engine_mounts(&sandbox.plan);

	if (sandbox.plan.engine.id) {
		policy = &supplied;
		live.engine_network = !sandbox.plan.engine.terms.no_network;
	}
	if (live.engine_network && engine_open(HANDOVER_NETWORK_FD, err) < 0)
		return -err->code;
	for (size_t i = 0; i < policy->grant_count; i++)
		if (grant_set_add(&live, &policy->grants[i], grants_now(), err) < 0)
			return -err->code;
	launching = live.count;
	for (size_t i = 0; i < live.count; i++)
		drivers[live.grants[i].kind]->start(
			&live.grants[i],
			json_object_get_string(secret_value_get(secrets, &live.grants[i])));
	note_change();
	return 0;
}

bool grants_ready(void)
{
	return launching == 0;
}

bool grants_are_settled(void)
{
	return grants_ready() && TAILQ_EMPTY(&inbox) &&
	       (TAILQ_EMPTY(&additions) || !TAILQ_FIRST(&additions)->live);
}

void grants_end(void)
{
	struct grant_set last = live;
	struct error err;

	ended = true;
	live = (struct grant_set){ 0 };
	for (size_t i = 0; i < last.count; i++)
		drivers[last.grants[i].kind]->stop(&last.grants[i]);
	grant_set_free(&last);
	http_broker_stop();
	listen_stop();
	flow_review("sandbox_ended");

	error_set(&err, ESRCH, "the sandbox has ended");
	for (struct addition *addition = TAILQ_FIRST(&additions), *next; addition;
	     addition = next) {
		next = TAILQ_NEXT(addition, entry);
		answer(addition, &err);
	}
}
