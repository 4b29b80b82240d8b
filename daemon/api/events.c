/* The route for events: one reply that follows the audit log, a page at a time. */
#include "common/audit_page.h"
#include "daemon/api/routes.h"

#define STEP (64 * KIB)

struct follower {
	struct work work;
	struct request *request; /* until the first page */
	json_object *query;
	int reply;
	int page;
};

static void destroy(struct follower *follower)
{
	json_object_put(follower->query);
	close_fd(&follower->reply);
	close_fd(&follower->page);
	free(follower);
}

static int send_page(struct work *work, struct error *err)
{
	struct follower *follower = container_of(work, struct follower, work);
	autoclose int page = take_fd(&follower->page);
	autofree char *data = xcalloc(STEP, 1);

	for (off_t at = 0, count; (count = pread(page, data, STEP, at)) != 0; at += count)
		if (count < 0 || file_write_all(follower->reply, data, count) < 0)
			return error_sys(err, "cannot send the events");
	return 0;
}

static void ask(struct follower *follower, int client);

static void on_sent(struct work *work, const struct error *err)
{
	struct follower *follower = container_of(work, struct follower, work);

	if (err)
		destroy(follower);
	else
		ask(follower, follower->reply);
}

static void on_page(void *context, struct answer *answer, const struct error *err)
{
	struct follower *follower = context;

	if (follower->request && err)
		request_fail(take(follower->request), err);
	else if (follower->request)
		follower->reply = request_reply_stream(take(follower->request), REQUEST_JSON_LINES);
	/* There is no page for a client that has gone. */
	if (err || follower->reply < 0 || answer->file.fd < 0) {
		destroy(follower);
		return;
	}
	follower->page = take_fd(&answer->file.fd);
	json_set_string(follower->query, "cursor", answer->file.value);
	json_set_string(follower->query, "follow", "1");
	worker_start(&follower->work, send_page, on_sent);
}

static void ask(struct follower *follower, int client)
{
	struct request *inner = request_inner(client, on_page, follower);

	json_object_iter member;
	json_object_object_foreachC(follower->query, member) {
		json_set_string(inner->query, member.key, json_object_get_string(member.val));
	}
	request_handle(inner, api_read_audit);
}

void api_follow_events(struct request *request)
{
	struct follower *follower = xcalloc(1, sizeof *follower);
	json_object *query = take(request->query);

	*follower =
		(struct follower){ .request = request, .query = query, .reply = -1, .page = -1 };
	if (!json_get(query, "kind"))
		json_set_string(query, "kind", AUDIT_EVENT_KINDS);
	else if (streq(json_get_string(query, "kind", ""), "all"))
		json_object_object_del(query, "kind");
	if (!json_get(query, "after") && !json_get(query, "since"))
		json_set_string(query, "cursor", "end");
	ask(follower, request->fd);
}
