#include "images/guest/init/relay.h"

#include <sys/eventfd.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "common/file.h"
#include "images/guest/init/relay_cache.h"

#define WINDOW (4 * MIB)
/* After so many in a row, a request goes to the broker, so that the loop gets its turn. */
#define MAX_LOCAL_ANSWERS 32
#define NOTIFY_RESEND 7 /* FUSE_NOTIFY_RESEND, which is newer than the build's headers may be */

struct relay {
	struct link_stream stream;
	struct watch watch, caught_up;
	struct relay_options options;
	struct relay_cache cache;
	int device;
	unsigned minor; /* of the filesystem's device number, whose major is 0 */
	bool tuned;
	bool barrier; /* the next reply goes through the cache's queue */

	struct buf request; /* what the link has yet to take of one request */
	struct buf reply;   /* the start of a message that came in parts */
	struct relay_nodes locked;
	LIST_ENTRY(relay) entry;
};

static LIST_HEAD(, relay) relays;

/* Writes to a kernel filesystem's file, whether or not that filesystem is mounted anywhere. */
static void set_control(const char *filesystem, const char *path, unsigned value)
{
	autoclose int context = fsopen(filesystem, FSOPEN_CLOEXEC);

	if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return;

	autoclose int root = fsmount(context, FSMOUNT_CLOEXEC, 0);
	if (root >= 0)
		file_printf(root, path, "%u", value);
}

/* Requests */

/* Returns true if the answer is known without asking, and sets `error` to it. */
static bool knows_answer(const struct relay *relay, const struct fuse_in_header *header,
			 const char *body, int *error)
{
	switch (header->opcode) {
	case FUSE_GETXATTR: /* the kernel asks for security.capability before it writes */
		*error = -EOPNOTSUPP;
		body += sizeof(struct fuse_getxattr_in);
		return !after_prefix(body, "user.") &&
		       !(relay->options.is_root && streq(body, "security.capability"));
	case FUSE_IOCTL: /* isatty */
		*error = -ENOTTY;
		return true;
	case FUSE_FLUSH: /* the broker would only end locks */
		*error = 0;
		return !relay_nodes_has(&relay->locked, header->nodeid);
	default:
		return false;
	}
}

/* Returns true if the request needs the broker. */
static bool examine_request(struct relay *relay, char *message, bool may_answer)
{
	struct fuse_in_header header;
	struct fuse_out_header answer = { .len = sizeof answer };

	memcpy(&header, message, sizeof header);
	answer.unique = header.unique;
	if (may_answer && knows_answer(relay, &header, message + sizeof header, &answer.error)) {
		UNUSED ssize_t ignored = write(relay->device, &answer, sizeof answer);
		return false;
	}

	if (header.opcode == FUSE_INIT) {
		header.uid = relay->options.uid;
		header.gid = relay->options.gid;
		memcpy(message, &header, sizeof header);
	} else if (header.opcode == FUSE_SETLK || header.opcode == FUSE_SETLKW) {
		relay_nodes_add(&relay->locked, header.nodeid);
	}
	if (header.nodeid)
		relay_cache_note(&relay->cache, header.nodeid);
	return true;
}

static ssize_t read_requests(struct link_stream *stream, void *data, size_t size)
{
	struct relay *relay = container_of(stream, struct relay, stream);
	struct buf *request = &relay->request;

	for (int round = 0; request->length == 0; round++) {
		/* The kernel gives one whole request, and insists on room for the largest. */
		char *message = buf_reserve(request, RELAY_MAX_MESSAGE);
		ssize_t count = read(relay->device, message, RELAY_MAX_MESSAGE);

		if (count < 0)
			return -1;
		if (examine_request(relay, message, round < MAX_LOCAL_ANSWERS))
			buf_commit(request, count);
	}
	size = MIN(size, request->length);
	memcpy(data, request->data, size);
	buf_drop(request, size);
	return (ssize_t)size;
}

static void on_device(struct watch *watch, UNUSED uint32_t events)
{
	link_stream_wake(&container_of(watch, struct relay, watch)->stream, LINK_SEND);
}

/* Replies */

/* FUSE_INIT's reply can lower the readahead from its default, but not raise it. */
static void raise_readahead(const struct relay *relay)
{
	autofree char *path = xasprintf("class/bdi/0:%u/read_ahead_kb", relay->minor);

	set_control("sysfs", path, RELAY_MAX_DATA / KIB);
}

static void deliver(struct relay *relay, const char *message)
{
	struct fuse_out_header header;

	memcpy(&header, message, sizeof header);
	if (header.unique == 0) {
		if (header.error == RELAY_BARRIER)
			relay->barrier = true;
		else
			relay_cache_queue(&relay->cache, message, header.len);
		return;
	}
	if (relay->barrier) {
		relay->barrier = false;
		if (relay_cache_queue(&relay->cache, message, header.len))
			return;
	}

	/* This fails if the request was given up, which concerns nobody else. */
	if (write(relay->device, message, header.len) > 0 && !relay->tuned) {
		relay->tuned = true;
		raise_readahead(relay);
	}
}

/* The length of the message that starts here, or a header's if that cannot be told yet. */
static size_t length_at(const char *data, size_t size)
{
	uint32_t length = sizeof(struct fuse_out_header);

	if (size >= length)
		memcpy(&length, data, sizeof length);
	return length;
}

static ssize_t write_replies(struct link_stream *stream, const void *data, size_t size)
{
	struct relay *relay = container_of(stream, struct relay, stream);
	struct buf *reply = &relay->reply;
	size_t length =
		reply->length ? length_at(reply->data, reply->length) : length_at(data, size);

	if (length < sizeof(struct fuse_out_header) || length > RELAY_MAX_MESSAGE) {
		link_stream_abort(stream);
		errno = EPROTO;
		return -1;
	}
	if (reply->length == 0 && length <= size) {
		deliver(relay, data);
		return (ssize_t)length;
	}

	size = MIN(size, length - reply->length);
	buf_add(reply, data, size);
	if (reply->length == length_at(reply->data, reply->length)) {
		deliver(relay, reply->data);
		buf_drop(reply, reply->length);
	}
	return (ssize_t)size;
}

static void on_caught_up(struct watch *watch, UNUSED uint32_t events)
{
	const struct relay *relay = container_of(watch, struct relay, caught_up);
	eventfd_t count;

	if (eventfd_read(watch->fd, &count) == 0)
		link_send(relay->stream.link, WIRE_MOUNTED, relay->stream.id, &(uint32_t){ 0 },
			  sizeof(uint32_t));
}

void relay_note_restored(void)
{
	const struct fuse_out_header resend = { sizeof resend, NOTIFY_RESEND };
	struct relay *relay;

	LIST_FOREACH(relay, &relays, entry) {
		buf_free(&relay->request);
		buf_free(&relay->reply);
		relay->barrier = false;
		if (write(relay->device, &resend, sizeof resend) < 0 ||
		    loop_watch(&relay->caught_up, relay->cache.caught_up, EPOLLIN, on_caught_up) <
			    0)
			link_stream_abort(&relay->stream);
		link_stream_wake(&relay->stream, LINK_SEND);
	}
}

/* Start and end */

static void free_relay(struct relay *relay)
{
	LIST_REMOVE(relay, entry);
	loop_unwatch(&relay->watch);
	loop_unwatch(&relay->caught_up);
	relay_cache_stop(&relay->cache);
	close_fd(&relay->device);
	buf_free(&relay->request);
	buf_free(&relay->reply);
	free(relay);
}

/* Closing the device is not enough: the cache's process holds it, and may wait for a request. */
static void on_done(struct link_stream *stream)
{
	struct relay *relay = container_of(stream, struct relay, stream);
	autofree char *path = xasprintf("%u/abort", relay->minor);

	set_control("fusectl", path, 1);
	free_relay(relay);
}

static const struct link_stream_ops stream_ops = {
	.read = read_requests,
	.write = write_replies,
	.ended = link_stream_abort,
	.done = on_done,
};

/* Without default_permissions, it is the host that decides what may be read and written. */
static int make_mount(const struct relay *relay, struct error *err)
{
	autofree char *device = xasprintf("%d", relay->device);
	const char *const settings[][2] = {
		{ "source", "sandboxd" },
		{ "fd", device },
		{ "rootmode", relay->options.is_file ? "100000" : "40000" },
		{ "user_id", "0" },
		{ "group_id", "0" },
		{ "allow_other" },
		{ relay->options.writable ? "rw" : "ro" },
		{ relay->options.owners ? "default_permissions" : NULL },
	};
	autoclose int context = fsopen("fuse", FSOPEN_CLOEXEC);

	if (context < 0)
		return error_sys(err, "cannot make a FUSE filesystem");
	for (size_t i = 0; i < ARRAY_LEN(settings) && settings[i][0]; i++)
		if (fsconfig(context, settings[i][1] ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG,
			     settings[i][0], settings[i][1], 0) < 0)
			return error_sys(err, "cannot set the FUSE option %s", settings[i][0]);
	if (fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return error_sys(err, "cannot make a FUSE filesystem");

	int mount = fsmount(context, FSMOUNT_CLOEXEC,
			    MOUNT_ATTR_NODEV | (relay->options.is_root ? 0 : MOUNT_ATTR_NOSUID) |
				    (relay->options.writable ? 0 : MOUNT_ATTR_RDONLY));
	return mount < 0 ? error_sys(err, "cannot mount a FUSE filesystem") : mount;
}

static int set_up(struct relay *relay, struct error *err)
{
	struct statx status;

	relay->device = open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	if (relay->device < 0)
		return error_sys(err, "cannot open /dev/fuse");

	autoclose int mount = make_mount(relay, err);
	if (mount < 0)
		return mount;
	/* Asking for nothing gives the device number without a request. */
	if (statx(mount, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) < 0)
		return error_sys(err, "cannot examine a FUSE filesystem");
	relay->minor = status.stx_dev_minor;
	if (relay_cache_start(&relay->cache, relay->device, mount, relay->options.is_file, err) < 0)
		return -err->code;

	errno = -loop_watch(&relay->watch, relay->device, EPOLLIN | EPOLLET, on_device);
	return errno ? error_sys(err, "cannot watch /dev/fuse") : take_fd(&mount);
}

int relay_start(struct link *link, const struct relay_options *options, struct error *err)
{
	struct relay *relay = xcalloc(1, sizeof *relay);

	relay->options = *options;
	LIST_INSERT_HEAD(&relays, relay, entry);

	int mount = set_up(relay, err);
	if (mount < 0)
		free_relay(relay);
	else
		link_stream_open(link, &relay->stream, options->stream, LINK_SEND | LINK_RECEIVE,
				 WINDOW, &stream_ops);
	return mount;
}
