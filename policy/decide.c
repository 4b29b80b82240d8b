/* Searches the grants for one that covers an access, and leaves the last word to cover.c. */
#include "policy/decide.h"

#include "policy/cover.h"
#include "policy/grant_index.h"

/* One access, on its way past the grants of one shelf after another. */
struct trial {
	const struct grant_set *live;
	struct question question;
	char host[HOSTNAME_SIZE];
	struct finding finding;
	enum grant_shelf shelf;
	struct dialling dialling;
	size_t voucher;
};

static bool consider(void *context, size_t index)
{
	struct trial *trial = context;
	const struct grant *grant = &trial->live->grants[index];
	bool by_rule = trial->shelf == SHELF_RULE;
	enum decision_reason reason = cover_weigh(grant, &trial->question, by_rule);

	if (reason > trial->finding.reason)
		trial->finding = (struct finding){ reason, index };
	return by_rule ? cover_touches(grant, &trial->question, GRANT_ALLOW, true)
		       : reason == DECISION_GRANTED;
}

static bool has_secret(void *context, size_t index)
{
	const struct trial *trial = context;

	return cover_touches(&trial->live->grants[index], &trial->question, GRANT_SECRET, false);
}

static bool try_voucher(void *context, size_t index)
{
	struct trial *trial = context;

	trial->voucher = index;
	return cover_vouches(&trial->live->grants[index], &trial->question, &trial->dialling);
}

/* Says whether the visitor found what it was looking for on this shelf. */
static bool consult(struct trial *trial, enum grant_shelf shelf, grant_visitor *visit)
{
	const struct access *access = trial->question.access;
	const struct host_pattern *host =
		visit == try_voucher ? &trial->dialling.to : &trial->question.host;
	const struct grant_query query = {
		.shelf = shelf,
		.host = host->text ? host : NULL,
		.port = shelf == SHELF_MOUNT ? 0 : access->port,
		.text = shelf == SHELF_PATH ? access->path : NULL,
	};

	trial->shelf = shelf;
	return grant_index_search(trial->live, &query, visit, trial);
}

static void search_remote(struct trial *trial)
{
	const struct access *access = trial->question.access;

	if (!access->host || !hostname_normalise(access->host, trial->host)) {
		trial->finding.reason = DECISION_BAD_HOST;
		return;
	}
	trial->question.host = host_pattern_of(trial->host);
	if (access->engine)
		return;
	if (access->kind == GRANT_SECRET) {
		if (access->secret)
			consult(trial, SHELF_SECRET, consider);
		return;
	}

	bool plain = consult(trial, SHELF_PLAIN, consider);
	if (access->method) {
		if (!plain && access->path)
			consult(trial, SHELF_PATH, consider);
		return;
	}
	bool brokered = consult(trial, SHELF_RULE, consider) ||
			(plain && consult(trial, SHELF_SECRET, has_secret));
	trial->finding.brokered = brokered;
}

static void search(struct trial *trial)
{
	const struct access *access = trial->question.access;

	trial->finding = (struct finding){ DECISION_NO_GRANT, trial->live->count };
	if (access->kind == GRANT_ALLOW || access->kind == GRANT_SECRET)
		search_remote(trial);
	else if (access->kind == GRANT_PUBLISH)
		consult(trial, SHELF_PUBLISH, consider);
	else if (access->kind == GRANT_MOUNT && access->target)
		consult(trial, SHELF_MOUNT, consider);
}

struct decision policy_decide(const struct grant_set *live, const struct access *access,
			      int64_t now_ms)
{
	struct trial trial = { live, { access, now_ms } };

	search(&trial);
	return cover_decide(live, &trial.question, trial.finding);
}

struct decision policy_decide_address(const struct grant_set *live, const struct access *flow,
				      const struct address *address,
				      const struct host_network *host, int64_t now_ms)
{
	if (flow->kind != GRANT_ALLOW)
		return (struct decision){ false, DECISION_NO_GRANT, live->count };

	struct address_text text = address_format(address);
	struct trial trial = {
		live,
		{ flow, now_ms },
		.dialling = { host,
			      { text.text, true, { *address, ADDRESS_BITS } },
			      address_unwrap(address),
			      address_classify(address),
			      address_is_loopback(address),
			      address_is_multicast(address) },
	};

	search(&trial);
	if (trial.dialling.block.class != ADDRESS_PUBLIC &&
	    !consult(&trial, SHELF_PLAIN, try_voucher))
		consult(&trial, SHELF_RULE, try_voucher);
	return cover_decide_address(live, &trial.question, trial.finding, &trial.dialling,
				    trial.voucher);
}
