#include "images/guest/init/attach.h"

#include <libgen.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/file.h"
#include "images/guest/init/disk.h"
#include "images/guest/init/relay.h"
#include "images/guest/init/user.h"

struct attachment {
	int fd; /* a detached mount; -1 to take away what is at the target */
	bool is_file;
	char *target;
	struct wire_created blame; /* at launch: what to report if it fails */
	uint32_t stream;           /* later: whom to report to */
	TAILQ_ENTRY(attachment) entry;
};

static TAILQ_HEAD(, attachment) queue = TAILQ_HEAD_INITIALIZER(queue);
static struct user owner;
static int workload = -1;
/* Looking a target up may need init's relay, so a child does it, one change at a time. */
static pid_t changer;
static struct link *host;

static void drop(struct attachment *attachment)
{
	TAILQ_REMOVE(&queue, attachment, entry);
	close_fd(&attachment->fd);
	free(attachment->target);
	free(attachment);
}

static struct attachment *make(int fd, const char *target, bool is_file)
{
	struct attachment *attachment = xcalloc(1, sizeof *attachment);

	*attachment = (struct attachment){ fd, is_file, xstrdup(target) };
	return attachment;
}

static int carry_out(const struct attachment *attachment)
{
	autofree char *copy = xstrdup(attachment->target);
	struct error err;

	if (attachment->fd < 0)
		return umount2(attachment->target, MNT_DETACH);

	autoclose int folder =
		file_make_folder(AT_FDCWD, attachment->is_file ? dirname(copy) : copy, 0755, &err);
	if (folder < 0) {
		errno = -folder;
		return -1;
	}
	if (attachment->is_file && access(attachment->target, F_OK) < 0 &&
	    mknod(attachment->target, S_IFREG | 0644, 0) < 0)
		return -1;
	return move_mount(attachment->fd, "", AT_FDCWD, attachment->target,
			  MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS);
}

static int start_relay(struct link *link, struct wire_share share)
{
	const struct relay_options options = { share.stream, share.is_file, share.writable,
					       owner.uid,    owner.gid,     share.owners,
					       share.is_root };
	struct error err;
	int fd = relay_start(link, &options, &err);

	errno = fd < 0 ? -fd : 0;
	return MAX(fd, -1);
}

/* At launch */

static int add_in_order(int fd, const char *target, bool is_file, struct wire_created blame)
{
	struct attachment *later;

	if (fd < 0)
		return -1;
	TAILQ_FOREACH(later, &queue, entry)
		if (strlen(later->target) > strlen(target))
			break;

	struct attachment *attachment = make(fd, target, is_file);
	attachment->blame = blame;
	if (later)
		TAILQ_INSERT_BEFORE(later, attachment, entry);
	else
		TAILQ_INSERT_TAIL(&queue, attachment, entry);
	return 0;
}

int attach_prepare(struct link *link, const struct request *request, struct wire_created *failure)
{
	struct request_cursor volume = { 0 }, field = { 0 };
	struct wire_share share;

	host = link;
	/* With a live root there is nothing here yet, but an engine gives its users as numbers. */
	if (user_look_up(DISK_ROOT, request, &owner, failure) < 0)
		return -1;

	*failure = (struct wire_created){ WIRE_STEP_WORKSPACE };
	if (request->settings.flags & WIRE_WORKSPACE &&
	    add_in_order(disk_open_workspace(owner.uid, owner.gid), WIRE_WORKSPACE_PATH, false,
			 *failure) < 0)
		return -1;

	while (request_next(request, WIRE_TAG_VOLUME, &volume)) {
		*failure = (struct wire_created){ WIRE_STEP_VOLUME, volume.index - 1 };
		if (add_in_order(disk_open_volume(failure->item, owner.uid, owner.gid),
				 volume.value, false, *failure) < 0)
			return -1;
	}
	while (request_next(request, WIRE_TAG_SHARE, &field)) {
		memcpy(&share, field.value, sizeof share);
		*failure = (struct wire_created){ WIRE_STEP_SHARE, share.stream };
		if (add_in_order(start_relay(link, share), field.value + sizeof share,
				 share.is_file, *failure) < 0)
			return -1;
	}
	return 0;
}

static int attach_root(const struct attachment *attachment)
{
	mkdir(DISK_ROOT, 0755);
	return move_mount(attachment->fd, "", AT_FDCWD, DISK_ROOT, MOVE_MOUNT_F_EMPTY_PATH);
}

int attach_one(const char *target, unsigned long flags)
{
	struct mount_attr attributes = { (flags & MS_NOEXEC ? MOUNT_ATTR_NOEXEC : 0) |
					 (flags & MS_NOSYMFOLLOW ? MOUNT_ATTR_NOSYMFOLLOW : 0) };
	struct attachment *attachment = TAILQ_FIRST(&queue);

	while (attachment && !streq(attachment->target, target))
		attachment = TAILQ_NEXT(attachment, entry);
	errno = ENOENT;
	if (!attachment ||
	    mount_setattr(attachment->fd, "", AT_EMPTY_PATH, &attributes, sizeof attributes) < 0 ||
	    (streq(target, "/") ? attach_root(attachment) : carry_out(attachment)) < 0)
		return -1;
	drop(attachment);
	return 0;
}

int attach_all(struct wire_created *failure)
{
	const struct attachment *attachment;

	TAILQ_FOREACH(attachment, &queue, entry) {
		*failure = attachment->blame;
		if (carry_out(attachment) < 0)
			return -1;
	}
	return 0;
}

void attach_note_forked(int main)
{
	workload = main;
	for (struct attachment *attachment = TAILQ_FIRST(&queue), *next; attachment;
	     attachment = next) {
		next = TAILQ_NEXT(attachment, entry);
		drop(attachment);
	}
}

/* While running */

static void report(uint32_t stream, uint32_t error)
{
	link_send(host, WIRE_MOUNTED, stream, &error, sizeof error);
}

static void start_next_change(void)
{
	for (struct attachment *next; changer <= 0 && (next = TAILQ_FIRST(&queue));) {
		changer = fork();
		if (changer == 0) {
			int failed = setns(workload, CLONE_NEWNS) < 0 ||
				     dup2(next->fd < 0 ? 0 : next->fd, 0) < 0;

			/* Holding init's end of a relay would keep a revoked mount from failing. */
			close_range(3, ~0U, 0);
			next->fd = MIN(next->fd, 0);
			_exit(failed || carry_out(next) < 0 ? errno : 0);
		}
		if (changer < 0) {
			report(next->stream, errno);
			drop(next);
		}
	}
}

void attach_handle(struct link *link, struct wire_header header, const void *body)
{
	struct wire_share share;

	memcpy(&share, body, sizeof share);
	int fd = header.type == WIRE_MOUNT ? start_relay(link, share) : -1;
	if (header.type == WIRE_MOUNT && fd < 0) {
		report(share.stream, errno);
		return;
	}

	struct attachment *attachment = make(fd, (const char *)body + sizeof share, share.is_file);
	attachment->stream = share.stream;
	TAILQ_INSERT_TAIL(&queue, attachment, entry);
	start_next_change();
}

void attach_note_reaped(pid_t pid, int status)
{
	if (pid != changer)
		return;
	changer = 0;
	report(TAILQ_FIRST(&queue)->stream, WIFEXITED(status) ? WEXITSTATUS(status) : EINTR);
	drop(TAILQ_FIRST(&queue));
	start_next_change();
}
