/* The API's routes, and the handler of each. */
#pragma once

#include "daemon/api/request.h"

enum route_session {
	SESSION_NEVER,
	SESSION_OPTIONAL,
	SESSION_REQUIRED
};

enum route_body {
	BODY_NONE,
	BODY_JSON,
	BODY_BYTES
};

struct route {
	const char *method;
	const char *path; /* "*" is one segment, of which there may be two; "**" is all the rest */
	void (*handle)(struct request *request);
	enum route_session session;
	const char *query; /* the parameters that it takes: see query.h */
	enum route_body body;
};

/* Gives the route, and sets the request's `target` and `item`. */
int routes_find(const char *method, const char *path, bool session, const struct route **route,
		struct request *request, struct error *err);
/* Those that a path takes, between commas. */
char *routes_list_methods(const char *path);

void api_list_routes(struct request *request);
void api_describe_node(struct request *request);
void api_shut_down(struct request *request);
void api_read_audit(struct request *request);
void api_follow_events(struct request *request);
void api_sign_audit(struct request *request);
void api_read_audit_key(struct request *request);
void api_describe_forwarding(struct request *request);
void api_verify_audit(struct request *request);

/* For handlers: request_answer_later, whose context is the log's extent with all that is under way.
 */
void api_answer_from_log(struct request *request,
			 int (*produce)(const struct request *request, struct answer *answer,
					struct error *err));

void api_check_policy(struct request *request);
void api_explain_policy(struct request *request);
void api_suggest_policy(struct request *request);

void api_list_volumes(struct request *request);
void api_remove_volume(struct request *request);

void api_list_images(struct request *request);
void api_import_image(struct request *request);
void api_pull_image(struct request *request);
void api_build_image(struct request *request);
void api_export_image(struct request *request);
void api_verify_images(struct request *request);
void api_prune_images(struct request *request);
void api_inspect_image(struct request *request);
void api_remove_image(struct request *request);

/* If the query says to pull, keeps the request, and handles it afresh once the image is here. */
bool api_pull_first(struct request *request, void (*retry)(struct request *request));

void api_run(struct request *request);
void api_create_sandbox(struct request *request);
void api_ensure_sandbox(struct request *request);
void api_list_sandboxes(struct request *request);
void api_remove_sandboxes(struct request *request);
void api_inspect_sandbox(struct request *request);
void api_remove_sandbox(struct request *request);
void api_exec(struct request *request);
void api_read_logs(struct request *request);
void api_attach(struct request *request);
void api_stop_sandbox(struct request *request);
void api_start_sandbox(struct request *request);

void api_start_exec(struct request *request);
void api_inspect_execs(struct request *request);
void api_read_exec_logs(struct request *request);
void api_kill_exec(struct request *request);
void api_read_file(struct request *request);
void api_write_file(struct request *request);

void api_update_sandbox(struct request *request);
void api_renew_lease(struct request *request);
void api_read_sandbox_stats(struct request *request);
void api_read_stats(struct request *request);
void api_read_metrics(struct request *request);

void api_list_grants(struct request *request);
void api_grant(struct request *request);
void api_revoke(struct request *request);

void api_count_changes(struct request *request);
void api_diff(struct request *request);
void api_apply(struct request *request);
void api_undo(struct request *request);
/* For api_remove_sandbox. */
void api_remove_if_unchanged(struct request *request);

void api_list_checkpoints(struct request *request);
void api_checkpoint(struct request *request);
void api_remove_checkpoint(struct request *request);
void api_roll_back(struct request *request);
void api_fork(struct request *request);
void api_export_checkpoint(struct request *request);
void api_save_container(struct request *request);
void api_import_checkpoint(struct request *request);
