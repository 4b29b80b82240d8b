/* Live mounts across a checkpoint: the brokers' tables, and which mounts a restored guest keeps. */
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "runtime/broker/protocol.h"
#include "runtime/shim/mount_private.h"
#include "runtime/shim/sandbox.h"

#define BROKER_PATIENCE_MS 10000
#define READ_SIZE (64 * KIB)

/* The last unmount that a restored guest has yet to answer. It does them in order. */
static uint32_t unmounting;

static int order(const struct mount *mount, enum broker_verdict what, int fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = { 0 };
	struct broker_answer body = { what };
	const struct msghdr message = { .msg_iov = &(struct iovec){ &body, sizeof body },
					.msg_iovlen = 1,
					.msg_control = control,
					.msg_controllen = sizeof control };
	struct cmsghdr *rights = CMSG_FIRSTHDR(&message);

	rights->cmsg_len = CMSG_LEN(sizeof fd);
	rights->cmsg_level = SOL_SOCKET;
	rights->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(rights), &fd, sizeof fd);
	return sendmsg(mount->control.fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? -1 : 0;
}

/* Saving. These return -1 and set errno. */

static int receive_table(int fd, struct buf *table)
{
	const uint64_t deadline = loop_now() + BROKER_PATIENCE_MS;

	for (uint64_t now; (now = loop_now()) < deadline && table->length <= BROKER_MAX_TABLE;) {
		if (poll(&(struct pollfd){ fd, POLLIN }, 1, (int)(deadline - now)) <= 0)
			continue;

		ssize_t count = read(fd, buf_reserve(table, READ_SIZE), READ_SIZE);
		if (count <= 0)
			return (int)count;
		buf_commit(table, count);
	}
	errno = table->length > BROKER_MAX_TABLE ? EFBIG : ETIMEDOUT;
	return -1;
}

static int save_one(const struct mount *mount, struct saved_mount *saved)
{
	int ends[2], waiting = -1;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;

	autoclose int ours = ends[0];
	int result = order(mount, BROKER_SAVE, ends[1]);
	close_fd(&ends[1]);
	if (result < 0 || receive_table(ours, &saved->table) < 0)
		return -1;
	if (mount->stream.watch.active)
		ioctl(mount->stream.watch.fd, FIONREAD, &waiting);
	saved->heard_all = waiting == 0;
	errno = EPIPE;
	return saved->table.length > 0 ? 0 : -1;
}

int mount_save(struct saved_state *state, struct error *err)
{
	const struct mount *mount;

	state->last_stream = mounts.last_stream;
	LIST_FOREACH(mount, &mounts.all, entry) {
		if (mount->state != MOUNT_ATTACHING && mount->state != MOUNT_ATTACHED)
			continue;

		struct saved_mount *saved = state_add_mount(state);
		*saved = (struct saved_mount){ mount->share, xstrdup(mount->grant.source),
					       xstrdup(mount->grant.target) };
		if (!mount->control.active || save_one(mount, saved) < 0)
			return error_sys(err, "cannot save the mount at %s", mount->grant.target);
	}
	return 0;
}

/* Restoring */

void mount_restart_brokers(void)
{
	struct mount *mount;
	struct error err;

	LIST_FOREACH(mount, &mounts.all, entry) {
		mount_stop_broker(mount);
		mount->restarted = true;
		mount->state = mount_start_broker(mount, &err) < 0 ? MOUNT_FAILED : MOUNT_READY;
		if (mount->state == MOUNT_FAILED)
			grants_lost(&mount->grant, err.message);
	}
}

/* An engine puts a restored container's files in new places. */
static bool is_same(const struct mount *mount, const struct saved_mount *saved)
{
	return mount->state == MOUNT_READY && streq(mount->grant.target, saved->target) &&
	       (sandbox.plan.engine.id || streq(mount->grant.source, saved->source)) &&
	       mount->share.writable == saved->share.writable &&
	       mount->share.is_file == saved->share.is_file;
}

static struct mount *find_granted(const struct saved_mount *saved)
{
	struct mount *mount = LIST_FIRST(&mounts.all);

	while (mount && !is_same(mount, saved))
		mount = LIST_NEXT(mount, entry);
	return mount;
}

static bool was_saved(const struct mount *mount, const struct saved_state *state)
{
	for (size_t i = 0; i < state->mount_count; i++)
		if (is_same(mount, &state->mounts[i]))
			return true;
	return false;
}

/* A mount goes with the one above it, and is hidden by a new one there. */
static bool is_undisturbed(const char *target, const struct saved_state *state)
{
	const struct mount *mount;

	for (size_t i = 0; i < state->mount_count; i++)
		if (mount_is_beneath(target, state->mounts[i].target) &&
		    !find_granted(&state->mounts[i]))
			return false;
	LIST_FOREACH(mount, &mounts.all, entry)
		if (mount_is_beneath(target, mount->grant.target) && !was_saved(mount, state))
			return false;
	return true;
}

static bool load_table(const struct mount *mount, const struct saved_mount *saved)
{
	autoclose int fd = memfd_create("table", MFD_CLOEXEC);

	return fd >= 0 && file_write_all(fd, saved->table.data, saved->table.length) == 0 &&
	       lseek(fd, 0, SEEK_SET) == 0 &&
	       order(mount, saved->heard_all ? BROKER_LOAD : BROKER_LOAD_AND_INVALIDATE, fd) == 0;
}

static void take_away(const struct saved_mount *saved)
{
	link_send(&sandbox.link, WIRE_END, saved->share.stream, NULL, 0);
	link_send(&sandbox.link, WIRE_STOP, saved->share.stream, NULL, 0);
	mount_tell_guest(saved->share, saved->target, WIRE_UNMOUNT);
	unmounting = saved->share.stream;
}

static struct mount *outermost_unattached(void)
{
	struct mount *mount, *found = NULL;

	LIST_FOREACH(mount, &mounts.all, entry)
		if (mount->state == MOUNT_READY &&
		    (!found || strlen(mount->grant.target) < strlen(found->grant.target)))
			found = mount;
	return found;
}

static int innermost_first(const void *a, const void *b)
{
	return strcmp(((const struct saved_mount *)b)->target,
		      ((const struct saved_mount *)a)->target);
}

void mount_resume(struct saved_state *state)
{
	autofree struct mount **kept = xcalloc(state->mount_count, sizeof(struct mount *));

	unmounting = 0;
	mounts.last_stream = MAX(mounts.last_stream, state->last_stream);
	if (state->mount_count > 0)
		qsort(state->mounts, state->mount_count, sizeof *state->mounts, innermost_first);
	for (size_t i = 0; i < state->mount_count; i++)
		if (is_undisturbed(state->mounts[i].target, state))
			kept[i] = find_granted(&state->mounts[i]);

	for (size_t i = 0; i < state->mount_count; i++) {
		if (!kept[i] || kept[i]->state != MOUNT_READY ||
		    !load_table(kept[i], &state->mounts[i])) {
			take_away(&state->mounts[i]);
			continue;
		}
		kept[i]->share.stream = state->mounts[i].share.stream;
		kept[i]->reattaching = true;
		mount_open_stream(kept[i], MOUNT_ATTACHED);
	}
	for (struct mount *mount; (mount = outermost_unattached());) {
		mounts.last_stream += mounts.last_stream < WIRE_LAST_SHARE;
		mount->share.stream = mounts.last_stream;
		mount->reattaching = true;
		mount_tell_guest(mount->share, mount->grant.target, WIRE_MOUNT);
		mount_open_stream(mount, MOUNT_ATTACHED);
	}
}

void mount_note_resumed(uint32_t stream, uint32_t error)
{
	struct mount *mount;

	unmounting = stream == unmounting ? 0 : unmounting;
	LIST_FOREACH(mount, &mounts.all, entry) {
		if (!mount->reattaching || mount->share.stream != stream)
			continue;
		mount->reattaching = false;
		if (error)
			grants_lost(&mount->grant, "the restored guest refuses it");
	}
}

bool mount_are_settled(void)
{
	const struct mount *mount;

	LIST_FOREACH(mount, &mounts.all, entry)
		if (mount->reattaching)
			return false;
	return !unmounting;
}
