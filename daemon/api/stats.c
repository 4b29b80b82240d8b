/* Routes about what sandboxes use. Each shim measures its own, and only when it is asked. */
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>

#include "common/channel.h"
#include "common/home.h"
#include "common/loop.h"
#include "daemon/api/routes.h"
#include "daemon/daemon.h"
#include "daemon/ledger.h"
#include "daemon/metrics.h"
#include "daemon/node.h"
#include "daemon/start/spare.h"

/* A shim that is stuck is left out, and holds the others up for no longer than this. */
#define PATIENCE_MS 2000
/* So many are asked at once. */
#define BATCH 128

struct subject {
	char id[PLAN_ID_LENGTH + 1], name[PLAN_MAX_NAME + 1];
	bool with_history;
};

struct survey {
	struct metrics_counts counts;
	size_t count;
	struct subject subjects[];
};

/* Of one sandbox, or with NULL of all that have a shim. */
static struct survey *plan_survey(const struct sandbox *only)
{
	const struct sandbox *sandbox;
	size_t most = 0;

	for (sandbox = sandbox_first(); sandbox; sandbox = sandbox_next(sandbox))
		most++;

	struct survey *survey = xcalloc(1, sizeof *survey + most * sizeof(struct subject));
	survey->counts = metrics_count();
	for (sandbox = sandbox_first(); sandbox; sandbox = sandbox_next(sandbox)) {
		if (!sandbox->shim || (only && sandbox != only))
			continue;

		struct subject *subject = &survey->subjects[survey->count++];
		memcpy(subject->id, sandbox->id, sizeof subject->id);
		snprintf(subject->name, sizeof subject->name, "%s", sandbox->plan.name);
		subject->with_history = only != NULL;
	}
	return survey;
}

static struct channel ask(const struct subject *subject)
{
	autofree char *folder = xasprintf("%s/%s", sandboxd.sandboxes, subject->id);
	struct channel channel = { .fd = channel_connect(folder, HOME_SHIM_SOCKET) };
	json_object *message = message_new("stats");

	json_set_int(message, "id", 1);
	json_set_bool(message, "history", subject->with_history);
	channel_queue(&channel, message, NULL, 0);
	if (channel.fd < 0 || channel_flush(&channel) < 0)
		channel_close(&channel);
	return channel;
}

static json_object *await_answer(struct channel *channel, const struct subject *subject,
				 uint64_t deadline)
{
	automessage struct message reply = { 0 };

	while (channel->fd >= 0 && channel_next(channel, &reply) == 0) {
		uint64_t now = loop_now();

		if (poll(&(struct pollfd){ channel->fd, POLLIN }, 1,
			 (int)(deadline - MIN(deadline, now))) != 1 ||
		    channel_fill(channel) <= 0)
			break;
	}
	channel_close(channel);
	if (!json_get(reply.body, "stats"))
		return NULL;

	json_object *stats = json_object_new_object();
	json_set_string(stats, "id", subject->id);
	json_set_string(stats, "name", subject->name);

	json_object_iter figure;
	json_object_object_foreachC(json_get(reply.body, "stats"), figure) {
		json_set(stats, figure.key, json_object_get(figure.val));
	}
	return stats;
}

static json_object *run_survey(const struct survey *survey)
{
	json_object *list = json_object_new_array();

	for (size_t first = 0; first < survey->count; first += BATCH) {
		const size_t count = MIN(survey->count - first, BATCH);
		const uint64_t deadline = loop_now() + PATIENCE_MS;
		struct channel channels[BATCH];

		for (size_t i = 0; i < count; i++)
			channels[i] = ask(&survey->subjects[first + i]);
		for (size_t i = 0; i < count; i++) {
			json_object *stats =
				await_answer(&channels[i], &survey->subjects[first + i], deadline);

			if (stats)
				json_object_array_add(list, stats);
		}
	}
	return list;
}

static json_object *claim_to_json(const struct claim *claim)
{
	json_object *object = json_object_new_object();

	for (enum resource resource = 0; resource < RESOURCES; resource++)
		json_set(object, capacity_keys[resource].name,
			 resource == RESOURCE_CPUS && claim->of[resource]
				 ? quantity_to_json(&quantity_cpus, claim->of[resource])
				 : json_object_new_uint64(claim->of[resource]));
	return object;
}

/* A node policy that cannot be read has no capacity to show, and hides nothing else. */
static json_object *describe_all(const struct survey *survey)
{
	const struct ledger_totals totals = ledger_read();
	json_object *all = json_object_new_object(), *ledger = json_set_object(all, "ledger");
	autonode struct node_policy *node = NULL;
	struct error err;

	if (node_load(&node, &err) == 0)
		json_set(ledger, "capacity", claim_to_json(&node_policy_capacity(node)->total));
	json_set(ledger, "reserved", claim_to_json(&totals.reserved));
	json_set_int(ledger, "lent", (int64_t)totals.lent);
	json_set_int(ledger, "spares", spare_count());
	json_set_int(ledger, "waiting", (int64_t)totals.waiting);
	json_set_int(ledger, "admitted", (int64_t)totals.admitted);
	json_set_int(ledger, "queued", (int64_t)totals.queued);
	json_set_int(ledger, "refused", (int64_t)totals.refused);
	json_set(all, "sandboxes", run_survey(survey));
	return all;
}

static int produce_all(const struct request *request, struct answer *answer,
		       struct error *err UNUSED)
{
	answer->json = describe_all(request->context);
	return 0;
}

void api_read_stats(struct request *request)
{
	request_answer_later(request, plan_survey(NULL), produce_all);
}

static int produce_one(const struct request *request, struct answer *answer, struct error *err)
{
	const struct survey *survey = request->context;
	autojson json_object *list = run_survey(survey);

	if (json_length(list) == 0)
		return survey->count ? error_set(err, EAGAIN, "the shim of %s did not answer",
						 request->target)
				     : error_set(err, ESRCH, "%s is not running", request->target);
	answer->json = json_object_get(json_object_array_get_idx(list, 0));
	return 0;
}

void api_read_sandbox_stats(struct request *request)
{
	const struct sandbox *sandbox = sandbox_for_request(request);

	if (sandbox)
		request_answer_later(request, plan_survey(sandbox), produce_one);
}

static int produce_metrics(const struct request *request, struct answer *answer, struct error *err)
{
	const struct survey *survey = request->context;
	autojson json_object *all = describe_all(survey);
	autobuf struct buf text = { 0 };

	metrics_format(&survey->counts, all, &text);
	answer->file = (struct request_file){ .fd = memfd_create("metrics", MFD_CLOEXEC),
					      .size = text.length,
					      .type = METRICS_TYPE };
	if (answer->file.fd < 0 || file_write_all(answer->file.fd, text.data, text.length) < 0)
		return error_sys(err, "cannot gather the metrics");
	return 0;
}

void api_read_metrics(struct request *request)
{
	request_answer_later(request, plan_survey(NULL), produce_metrics);
}
