#include "runtime/shim/ops.h"

#include <signal.h>

#include "runtime/shim/attach.h"
#include "runtime/shim/background.h"
#include "runtime/shim/checkpoint/portable.h"
#include "runtime/shim/checkpoint/resume.h"
#include "runtime/shim/checkpoint/save.h"
#include "runtime/shim/grants.h"
#include "runtime/shim/limits/history.h"
#include "runtime/shim/limits/lease.h"
#include "runtime/shim/limits/limits.h"
#include "runtime/shim/mount.h"
#include "runtime/shim/net/http_secret.h"
#include "runtime/shim/process.h"
#include "runtime/shim/record.h"
#include "runtime/shim/sandbox.h"
#include "runtime/shim/vmm.h"

/* What an op returns if it will send its own reply. */
#define REPLY_LATER 1

/* The launch is a client's, whose connection the daemon has yet to hand over. */
static bool client_is_due;

void ops_note_daemon_lost(void)
{
	struct error err;

	if (!client_is_due)
		return;
	error_set(&err, EIO, "the daemon died while it was starting the sandbox");
	sandbox_stop(outcome_failure(&err));
}

static int op_launch(struct peer *peer UNUSED, struct message *message, struct error *err)
{
	if (sandbox.phase != PHASE_NEW)
		return error_set(err, EBUSY, "this shim has a sandbox already");
	client_is_due = json_get_bool(message->body, "await_client");
	sandbox_launch(message);
	return 0;
}

/* An earlier daemon gets only our state, by whose version it knows to leave us alone. */
static int op_supervise(struct peer *peer, struct message *message, struct error *err UNUSED)
{
	if (json_get_int(message->body, "version", CHANNEL_VERSION) >= CHANNEL_VERSION)
		peer_make_daemon(peer);
	peer_send(peer, sandbox_describe(), NULL, 0);
	return 0;
}

static int op_reply(struct peer *peer UNUSED, struct message *message, struct error *err UNUSED)
{
	record_note_reply(message->body);
	return 0;
}

static int op_state(struct peer *peer, struct message *message UNUSED, struct error *err UNUSED)
{
	peer_send(peer, sandbox_describe(), NULL, 0);
	return 0;
}

/* The daemon hands over a client's connection: for an exec if it has a "process", else for the main
 * one. */
static int op_session(struct peer *peer UNUSED, struct message *message, struct error *err)
{
	json_object *process = json_get(message->body, "process");
	struct peer *client = message->fd_count == 1 ? peer_add(take_fd(&message->fds[0])) : NULL;

	if (!client)
		return error_set(err, EPROTO, "a session needs a connection");
	client_is_due &= process != NULL;
	if ((process ? process_exec(client, message->body, err)
		     : process_attach_main(client, err)) < 0)
		peer_send(client, message_reply(0, err), NULL, 0);
	return 0;
}

/* From an engine's runtime, whose own connection becomes the client's. Only a refusal is answered.
 */
static int op_exec(struct peer *peer, struct message *message, struct error *err)
{
	if (!sandbox.plan.engine.id || peer->process)
		return error_set(err, EPROTO, "this exec must come through the daemon");
	return process_exec(peer, message->body, err) ?: REPLY_LATER;
}

static int op_execs(struct peer *peer, struct message *message, struct error *err)
{
	return background_answer(peer, message->body, err) ?: REPLY_LATER;
}

/* "pause" and "resume". */
static int op_freeze(struct peer *peer, struct message *message, struct error *err)
{
	if (vmm_set_paused(streq(message->op, "pause"), err) < 0)
		return -err->code;

	json_object *observed = json_object_new_object();
	json_set(observed, "by", channel_peer(peer->channel.fd));
	record_after(message->op, observed);
	sandbox_announce();
	return 0;
}

static int op_pids(struct peer *peer UNUSED, struct message *message, struct error *err)
{
	const uint32_t most = json_get_int(message->body, "limit", 0);

	if (most && !sandbox.plan.guest.pids) {
		error_set(err, ENOTSUP,
			  "cannot limit the pids of a container that started with no limit");
		return error_hint(err, "create it with one");
	}
	if (sandbox.plan.guest.pids)
		link_send(&sandbox.link, WIRE_PIDS, 0, &most, sizeof most);
	return 0;
}

static int op_start(struct peer *peer UNUSED, struct message *message UNUSED, struct error *err)
{
	return process_start(process_main(), err);
}

static int read_signal(const struct message *message, struct error *err)
{
	int64_t number = json_get_int(message->body, "number", SIGTERM);

	if (number < 0 || number >= NSIG)
		return error_set(err, EINVAL, "there is no signal %lld", (long long)number);
	return (int)number;
}

static void record_signal(const struct peer *peer, int number)
{
	json_object *observed = json_object_new_object();

	json_set_int(observed, "signal", number);
	json_set(observed, "by", channel_peer(peer->channel.fd));
	record_after("signal", observed);
}

/* To the client's own process, or else to the main one. */
static int op_signal(struct peer *peer, struct message *message, struct error *err)
{
	struct process *process = peer->process ?: process_main();
	int number = read_signal(message, err);
	struct wire_signal signal = {
		.number = number,
		.as_if_not_init = json_get_bool(message->body, "as_if_not_init"),
		.to_all = json_get_bool(message->body, "all"),
	};

	if (number < 0)
		return number;
	/* The guest may say that the main process has gone, and yet keep its streams open. */
	if (number == SIGKILL && process == process_main() && process_main_outcome())
		sandbox_stop(*process_main_outcome());
	if (!process || process->state == PROCESS_ENDED)
		return error_set(err, ESRCH, "container not running");

	bool is_main = process->id == WIRE_MAIN_PROCESS;
	if (!is_main) {
		if (!process_signal(process, signal))
			process_abandon(process, number);
	} else if (number == SIGKILL) {
		sandbox_kill(outcome_imposed(CAUSE_KILLED));
	} else if (!process_signal(process, signal)) {
		sandbox_stop(outcome_interrupted(number));
	}
	/* An engine asks with signal 0 whether the container runs. */
	if (is_main && number != 0)
		record_signal(peer, number);
	return 0;
}

static int op_resize(struct peer *peer, struct message *message, struct error *err UNUSED)
{
	if (peer->process)
		process_resize(peer->process,
			       (struct wire_size){ json_get_int(message->body, "rows", 0),
						   json_get_int(message->body, "columns", 0) });
	return 0;
}

/* Signals the main process, and kills it after "patience_ms". */
static int op_stop(struct peer *peer UNUSED, struct message *message, struct error *err)
{
	int number = read_signal(message, err);

	if (number < 0)
		return number;
	sandbox_terminate(number, MAX(json_get_int(message->body, "patience_ms", 0), 0));
	return 0;
}

/*
 * For a sandbox that is being removed, or that makes way for a portable checkpoint. Only the disks
 * that may yet be used are worth waiting for.
 */
static int op_destroy(struct peer *peer UNUSED, struct message *message, struct error *err UNUSED)
{
	const bool makes_way = streq(message->op, "make_way");

	if (makes_way)
		process_end_execs(outcome_imposed(CAUSE_ROLLBACK));
	if (makes_way || sandbox.plan.policy.volume_count > 0)
		sandbox_kill(outcome_imposed(makes_way ? CAUSE_ROLLBACK : CAUSE_KILLED));
	else
		sandbox_stop(outcome_imposed(CAUSE_KILLED));
	return 0;
}

/* The daemon has admitted it. */
static int op_grant(struct peer *peer, struct message *message, struct error *err)
{
	return grants_add(peer->serial, message->body, err) ?: REPLY_LATER;
}

static int op_revoke(struct peer *peer, struct message *message, struct error *err)
{
	if (grants_revoke(message->body, err) < 0)
		return -err->code;
	mount_reply_once_unmounted(peer->serial,
				   message_reply(json_get_int(message->body, "id", 0), NULL));
	return REPLY_LATER;
}

/* The daemon has admitted it. */
static int op_update(struct peer *peer, struct message *message, struct error *err)
{
	autojson json_object *reply = message_reply(json_get_int(message->body, "id", 0), NULL);

	if (limits_update(message->body, reply, err) < 0)
		return -err->code;
	peer_send(peer, take(reply), NULL, 0);
	return REPLY_LATER;
}

static int op_stats(struct peer *peer, struct message *message, struct error *err UNUSED)
{
	json_object *reply = message_reply(json_get_int(message->body, "id", 0), NULL);

	json_set(reply, "stats", limits_stats());
	if (json_get_bool(message->body, "history"))
		json_set(json_get(reply, "stats"), "history", history_describe());
	peer_send(peer, reply, NULL, 0);
	return REPLY_LATER;
}

static int op_renew(struct peer *peer UNUSED, struct message *message UNUSED,
		    struct error *err UNUSED)
{
	lease_renew();
	return 0;
}

static int op_checkpoint(struct peer *peer UNUSED, struct message *message, struct error *err)
{
	return save_checkpoint(message, err);
}

static int op_checkpoint_base(struct peer *peer, struct message *message, struct error *err UNUSED)
{
	json_object *reply = message_reply(json_get_int(message->body, "id", 0), NULL);

	json_set_string(reply, "base", save_settle_base(message->body).text);
	peer_send(peer, reply, NULL, 0);
	return REPLY_LATER;
}

static int op_rollback(struct peer *peer, struct message *message, struct error *err)
{
	return resume_rollback(peer->serial, message->body, err) ?: REPLY_LATER;
}

/* For a fork, which has the same grants. */
static int op_secrets(struct peer *peer, struct message *message, struct error *err)
{
	if (!peer_is_from_daemon(peer))
		return error_set(err, EPERM, "only the daemon may ask for the secrets");

	json_object *reply = message_reply(json_get_int(message->body, "id", 0), NULL);
	json_set(reply, "secrets", http_secret_values());
	peer_send(peer, reply, NULL, 0);
	return REPLY_LATER;
}

static int op_dump(struct peer *peer, struct message *message, struct error *err)
{
	return portable_dump(peer->serial, message, err) ?: REPLY_LATER;
}

static const struct {
	const char *name;
	int (*run)(struct peer *peer, struct message *message, struct error *err);
} ops[] = {
	{ "launch", op_launch },
	{ "exec", op_exec },
	{ "pause", op_freeze },
	{ "resume", op_freeze },
	{ "pids", op_pids },
	{ "supervise", op_supervise },
	{ "reply", op_reply },
	{ "state", op_state },
	{ "session", op_session },
	{ "start", op_start },
	{ "signal", op_signal },
	{ "resize", op_resize },
	{ "stop", op_stop },
	{ "destroy", op_destroy },
	{ "grant", op_grant },
	{ "revoke", op_revoke },
	{ "update", op_update },
	{ "stats", op_stats },
	{ "checkpoint", op_checkpoint },
	{ "checkpoint_base", op_checkpoint_base },
	{ "rollback", op_rollback },
	{ "dump", op_dump },
	{ "make_way", op_destroy },
	{ "secrets", op_secrets },
	{ "renew", op_renew },
	{ "execs", op_execs },
	{ "detach", attach_op_detach },
	{ "end_input", attach_op_end_input },
};

void ops_handle(struct peer *peer, struct message *message)
{
	int64_t id = streq(message->op, "reply") ? 0 : json_get_int(message->body, "id", 0);
	struct error err;
	size_t i = 0;

	while (i < ARRAY_LEN(ops) && !streq(ops[i].name, message->op))
		i++;
	int result = i < ARRAY_LEN(ops) ? ops[i].run(peer, message, &err)
					: error_set(&err, ENOTSUP,
						    "this sandbox's shim is too old to know \"%s\"",
						    message->op);
	if (id && result != REPLY_LATER)
		peer_send(peer, message_reply(id, result < 0 ? &err : NULL), NULL, 0);
}
