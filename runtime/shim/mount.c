#include "runtime/shim/mount.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include "common/spawn.h"
#include "common/strv.h"
#include "runtime/broker/allowance.h"
#include "runtime/broker/protocol.h"
#include "runtime/jail/jail.h"
#include "runtime/shim/limits/allowance.h"
#include "runtime/shim/mount_private.h"
#include "runtime/shim/peer.h"
#include "runtime/shim/process.h"
#include "runtime/shim/programs.h"
#include "runtime/shim/sandbox.h"
#include "runtime/shim/vmm.h"

#define UNMOUNT_PATIENCE_MS 3000
#define FIRST_DENIAL_PAUSE_MS 1000
#define LONGEST_DENIAL_PAUSE_MS 3600000

struct mount_list mounts = { .last_stream = WIRE_FIRST_SHARE };

/* The mount that was stopped last, until the guest has taken it away or has had long enough. */
static struct {
	uint32_t stream;
	struct timer patience;
	uint64_t peer;
	json_object *reply;
} leaving;

static void note_left(struct timer *timer UNUSED)
{
	loop_cancel(&leaving.patience);
	leaving.stream = 0;
	if (leaving.reply)
		peer_send_to(leaving.peer, take(leaving.reply));
}

void mount_reply_once_unmounted(uint64_t peer, json_object *reply)
{
	if (!leaving.stream || leaving.reply) {
		peer_send_to(peer, reply);
		return;
	}
	leaving.peer = peer;
	leaving.reply = reply;
}

static struct mount *find(uint32_t stream)
{
	struct mount *mount;

	LIST_FOREACH(mount, &mounts.all, entry)
		if (mount->share.stream == stream)
			break;
	return mount;
}

const char *mount_target(uint32_t stream)
{
	return find(stream) ? find(stream)->grant.target : NULL;
}

static void describe(struct wire_share share, const char *target, struct buf *out)
{
	buf_add(out, &share, sizeof share);
	buf_add(out, target, strlen(target) + 1);
}

void mount_tell_guest(struct wire_share share, const char *target, enum wire_type type)
{
	autobuf struct buf body = { 0 };

	describe(share, target, &body);
	link_send(&sandbox.link, type, share.stream, body.data, body.length);
}

void mount_open_stream(struct mount *mount, enum mount_state state)
{
	mount->state = state;
	link_fd_open(&sandbox.link, &mount->stream, mount->share.stream, LINK_SEND | LINK_RECEIVE,
		     take_fd(&mount->guest_socket));
}

void mount_describe_all(void (*add)(struct buf *request, const void *field, size_t size),
			struct buf *request)
{
	const struct mount *mount;

	LIST_FOREACH(mount, &mounts.all, entry) {
		autobuf struct buf field = { 0 };

		describe(mount->share, mount->grant.target, &field);
		add(request, field.data, field.length);
	}
}

void mount_open_streams(void)
{
	struct mount *mount;

	LIST_FOREACH(mount, &mounts.all, entry)
		mount_open_stream(mount, MOUNT_ATTACHED);
}

static void fail_to_start(struct mount *mount, struct error *err)
{
	mount->state = MOUNT_FAILED;
	loop_close(&mount->control);
	error_wrap(err, "cannot mount %s at %s", mount->grant.source, mount->grant.target);
	grants_started(&mount->grant, err);
}

/* A late answer about a mount that has been revoked is no fault of the guest's. */
void mount_note_attached(uint32_t stream, uint32_t error)
{
	struct mount *mount = find(stream);
	struct error err;

	mount_note_resumed(stream, error);
	if (stream == leaving.stream)
		note_left(NULL);
	if (!mount || mount->state != MOUNT_ATTACHING)
		return;
	mount->state = MOUNT_ATTACHED;
	if (error == 0) {
		grants_started(&mount->grant, NULL);
		return;
	}
	errno = outcome_errno(error);
	error_sys(&err, "the guest refuses");
	err.code = EINVAL;
	fail_to_start(mount, &err);
}

/* What the broker says */

static void on_first_message(struct mount *mount, struct broker_message *message)
{
	char *hint = message->text;
	struct error err;

	if (message->type != BROKER_READY) {
		error_set(&err, EINVAL, "%s", strsep(&hint, "\n"));
		error_hint(&err, "%s", hint ?: "");
		fail_to_start(mount, &err);
		return;
	}
	mount->share.is_file = message->value == BROKER_FILE;
	if (!grants_ready()) {
		mount->state = MOUNT_READY;
		grants_started(&mount->grant, NULL);
		return;
	}
	mount_tell_guest(mount->share, mount->grant.target, WIRE_MOUNT);
	mount_open_stream(mount, MOUNT_ATTACHING);
}

static struct decision decide(const struct mount *mount, bool write)
{
	const struct access access = { .kind = GRANT_MOUNT,
				       .target = mount->grant.target,
				       .write = write };

	return policy_decide(grants_live(), &access, grants_now());
}

static json_object *observed(const struct mount *mount, const char *relative)
{
	json_object *object = json_object_new_object();
	autofree char *path = streq(relative, ".")
				      ? xstrdup(mount->grant.source)
				      : xasprintf("%s/%s", mount->grant.source, relative);

	json_set_string(object, "target", mount->grant.target);
	json_set_string(object, "path", path);
	return object;
}

static void answer(const struct mount *mount, enum broker_verdict verdict)
{
	send(mount->control.fd, &(struct broker_answer){ verdict }, sizeof(struct broker_answer),
	     MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void on_write_recorded(struct record *record, const struct error *err)
{
	struct mount *mount = container_of(record, struct mount, record);

	if (err)
		peer_notify(err->message, err->hint);
	mount->covered = !err && mount->share.is_root;
	answer(mount, err ? BROKER_NOT_NOW : decide(mount, true).allowed ? BROKER_YES : BROKER_NO);
}

/* A container's root is its own to change, so one record covers it from the start. */
static void record_write(struct mount *mount, const char *relative)
{
	json_object *object = observed(mount, mount->share.is_root ? "." : relative);

	if (mount->share.is_root)
		json_set_bool(object, "and_beneath", true);
	record_before(&mount->record, "mount.write", object, on_write_recorded);
}

static void record_denials(struct mount *mount, const char *relative)
{
	json_object *object = observed(mount, relative);

	json_set_string(object, "reason",
			decision_reason_name(mount->grant.writable ? DECISION_EXPIRED
								   : DECISION_READ_ONLY));
	json_set_int(object, "count", (int64_t)mount->denials);
	record_after("mount.denied", object);
	mount->denials = 0;
}

/* A flood is counted, and recorded ever more rarely. */
static void note_denial(struct mount *mount, const char *relative, uint32_t count)
{
	bool first = mount->denial_pause_ms == 0;

	mount->denials += count;
	if (loop_now() - mount->last_denial_record < mount->denial_pause_ms)
		return;
	record_denials(mount, relative);
	mount->last_denial_record = loop_now();
	mount->denial_pause_ms = first ? FIRST_DENIAL_PAUSE_MS
				       : MIN(2 * mount->denial_pause_ms, LONGEST_DENIAL_PAUSE_MS);
	if (!first)
		return;

	autofree char *text =
		xasprintf("a write to %s was refused: the mount is read-only", mount->grant.target);
	peer_notify(text, "to allow writes, end the --mount with :rw");
}

/* False if the broker has broken the protocol. */
static bool on_later_message(struct mount *mount, const struct broker_message *message)
{
	if (message->type == BROKER_FIRST_READ) {
		if (!mount->was_read)
			record_after("mount.read", observed(mount, "."));
		mount->was_read = true;
		return decide(mount, false).allowed;
	}
	if (message->type == BROKER_DENIED) {
		note_denial(mount, message->text, message->value);
		return true;
	}
	if (message->type != BROKER_MAY_WRITE || mount->record.message)
		return false;
	if (!decide(mount, true).allowed) {
		note_denial(mount, message->text, 1);
		answer(mount, BROKER_NO);
	} else if (mount->covered) {
		answer(mount, BROKER_YES);
	} else {
		record_write(mount, message->text);
	}
	return true;
}

static void on_control(struct watch *watch, uint32_t events UNUSED)
{
	struct mount *mount = container_of(watch, struct mount, control);
	struct broker_message message = { 0 };
	ssize_t size = recv(watch->fd, &message, sizeof message, MSG_DONTWAIT);

	if (size < 0 && errno == EAGAIN)
		return;
	if (size != sizeof message)
		message = (struct broker_message){ BROKER_FAILED, .text = "its broker died" };
	message.text[sizeof message.text - 1] = '\0';

	if (mount->state == MOUNT_STARTING) {
		on_first_message(mount, &message);
	} else if (mount->restarted && message.type == BROKER_READY) {
		mount->restarted = false;
	} else if (!on_later_message(mount, &message)) {
		autofree char *text =
			xasprintf("the mount at %s is gone: its broker ended", mount->grant.target);

		record_cancel(&mount->record);
		loop_close(watch);
		/* The guest closes the stream of a mount that it failed to attach, and will say
		 * why. */
		if (mount->state == MOUNT_ATTACHING)
			return;
		if (mount->share.is_root) {
			struct error err;

			error_set(&err, EIO, "the broker of the container's root died");
			sandbox_stop(outcome_failure(&err));
			return;
		}
		peer_notify(text, NULL);
		grants_lost(&mount->grant, "its broker ended");
	}
}

/* The driver */

_Noreturn static void become_broker(const struct mount *mount, int guest, int control)
{
	const struct grant *grant = &mount->grant;
	const char *style = mount->share.is_root ? "root" : mount->share.owners ? "owners" : NULL;
	const int fds[] = { -1,
			    -1,
			    -1,
			    [BROKER_GUEST_FD] = guest,
			    [BROKER_SHIM_FD] = control,
			    [BROKER_ALLOWANCE_FD] = allowance_fd() };
	char *program = programs_path(PROGRAM_BROKER);
	char *args[] = { program, xstrdup(grant->writable ? "rw" : "ro"), grant->source,
			 xstrdup(style), NULL };
	struct error err;

	if (cgroup_join(vmm_cgroup(), &err) == 0)
		programs_become(PROGRAM_BROKER, args, fds, ARRAY_LEN(fds));
	_exit(EXIT_FAILURE);
}

int mount_start_broker(struct mount *mount, struct error *err)
{
	int guest[2] = { -1, -1 }, control[2] = { -1, -1 };
	bool made = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, guest) == 0 &&
		    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, control) == 0;
	autoclose int their_guest = guest[1];
	autoclose int their_control = control[1];

	mount->guest_socket = guest[0];
	if (!made || loop_watch(&mount->control, control[0], EPOLLIN, on_control) < 0) {
		close_fd(&control[0]);
		return error_sys(err, "cannot start its broker");
	}
	mount->pid = jail_fork(&mount->pidfd, err);
	if (mount->pid == 0)
		become_broker(mount, their_guest, their_control);
	return MIN(mount->pid, 0);
}

void mount_stop_broker(struct mount *mount)
{
	if (mount->pid > 0) {
		pidfd_send_signal(mount->pidfd, SIGKILL, NULL, 0);
		spawn_wait(mount->pid);
	}
	mount->pid = 0;
	mount->reattaching = false;
	link_fd_close(&mount->stream);
	record_cancel(&mount->record);
	loop_close(&mount->control);
	close_fd(&mount->guest_socket);
	close_fd(&mount->pidfd);
}

static void start(struct grant *grant, const char *secret UNUSED)
{
	struct mount *mount = xcalloc(1, sizeof *mount);
	struct error err;

	*mount = (struct mount){ grant_copy(grant), .pidfd = -1, .guest_socket = -1 };
	LIST_INSERT_HEAD(&mounts.all, mount, entry);
	if (mounts.last_stream >= WIRE_LAST_SHARE) {
		error_set(&err, ENOSPC, "the sandbox has had too many mounts");
		fail_to_start(mount, &err);
		return;
	}
	mount->share = (struct wire_share){ ++mounts.last_stream, .writable = grant->writable,
					    .owners = sandbox.plan.engine.id && !grants_ready(),
					    .is_root = streq(grant->target, "/") };
	if (mount_start_broker(mount, &err) < 0)
		fail_to_start(mount, &err);
}

/* In the guest they go with it. */
static void lose_those_beneath(const struct mount *outer)
{
	const struct mount *mount;

	LIST_FOREACH(mount, &mounts.all, entry)
		if (outer->state == MOUNT_ATTACHED &&
		    mount_is_beneath(mount->grant.target, outer->grant.target))
			grants_lost(&mount->grant, "the mount above it ended");
}

static void stop(const struct grant *grant)
{
	struct mount *mount;

	LIST_FOREACH(mount, &mounts.all, entry)
		if (grant_matches(&mount->grant, grant))
			break;
	if (!mount)
		return;
	lose_those_beneath(mount);
	mount_stop_broker(mount);
	if (mount->state == MOUNT_ATTACHING || mount->state == MOUNT_ATTACHED) {
		mount_tell_guest(mount->share, mount->grant.target, WIRE_UNMOUNT);
		leaving.stream = mount->share.stream;
		loop_after(&leaving.patience, UNMOUNT_PATIENCE_MS, note_left);
	}

	if (mount->denials > 0)
		record_denials(mount, ".");
	LIST_REMOVE(mount, entry);
	grant_free(&mount->grant);
	free(mount);
}

const struct grant_driver mount_driver = { start, stop };
