/* The daemon's table of sandboxes. Only the loop's thread touches it. */
#pragma once

#include "daemon/api/request.h"
#include "policy/plan.h"

/* What the daemon is doing with a sandbox. At most one thing goes on at a time. */
enum stage {
	STAGE_LAUNCHING,
	STAGE_LIVE,
	STAGE_ENDING,
	STAGE_STOPPED
};

struct sandbox {
	char id[PLAN_ID_LENGTH + 1];
	char *folder;
	struct plan plan;
	json_object *facts; /* what the launch found; NULL, and unlisted, until it is recorded */
	enum stage stage;

	struct shim *shim;    /* while live */
	json_object *state;   /* the shim's last "state" message */
	json_object *exit;    /* once it has ended */
	bool exit_on_record;  /* or its launch never was: a daemon died in between */
	bool has_run;         /* so there is something to keep */
	bool doomed;          /* it goes as soon as it has ended */
	json_object *remover; /* who doomed it, if anyone did */

	struct request *starter;       /* answered when it runs, or fails to */
	LIST_HEAD(, request) enders;   /* answered when it has ended */
	bool busy;                     /* a request is working on its files */
	LIST_HEAD(, request) deferred; /* newest first */
	TAILQ_ENTRY(sandbox) entry;
};

/* One whose uid no sandbox and no spare has. */
void sandbox_choose_id(char *id);
/* With a new id if `id` is NULL. */
struct sandbox *sandbox_add(const char *id);
void sandbox_free(struct sandbox *sandbox);

struct sandbox *sandbox_first(void);
struct sandbox *sandbox_next(const struct sandbox *sandbox);
/* By name or id, unlisted ones included. */
struct sandbox *sandbox_find(const char *reference);
/* The sandbox that the request's path names. If there is none, it answers the request and gives
 * NULL. */
struct sandbox *sandbox_for_request(struct request *request);
int sandbox_check_running(const struct sandbox *sandbox, struct error *err);

/* If it is busy, or on its way to stopped or gone, keeps the request and handles it afresh later.
 */
bool sandbox_defer(struct sandbox *sandbox, struct request *request,
		   void (*retry)(struct request *request));
/* The same for one whose shim is ending. */
void sandbox_defer_until_stopped(struct sandbox *sandbox, struct request *request,
				 void (*retry)(struct request *request));
/* It is no longer busy. */
void sandbox_resume(struct sandbox *sandbox);

/* The uid of its jails, which no other sandbox of this daemon has. */
uid_t sandbox_uid(const char *id);

/* "creating", "created", "running" or "stopped". */
const char *sandbox_status(const struct sandbox *sandbox);
json_object *sandbox_summarise(const struct sandbox *sandbox);
json_object *sandbox_describe(const struct sandbox *sandbox);
json_object *sandbox_audit_entry(const struct sandbox *sandbox, const char *kind);

/* These block, and touch nothing but their arguments. */
int sandbox_save(const char *folder, const struct plan *plan, json_object *facts,
		 struct error *err);
int sandbox_load(const char *folder, struct plan *plan, json_object **facts, struct error *err);
/* Removes its folder, and lets go of its image. */
int sandbox_remove_files(const char *id, struct error *err);
