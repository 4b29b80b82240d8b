/* File requests that go straight to a mount's broker, past every check of the guest's kernel. */
#include <linux/fuse.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "common/text.h"
#include "common/wire.h"
#include "selftest/checks/parts.h"

/* A sandbox numbers its mounts from 1, in the order that they were granted. */
enum {
	PROJECT = 1,
	REFERENCE
};

struct mount {
	struct box box;
	unsigned number;
};

struct request {
	uint32_t opcode;
	uint64_t node;
	const void *fixed;
	size_t size;
	const char *names[2];
	int length_error; /* added to the length that it claims */
};

#define FIXED(type, ...) &(struct type){ __VA_ARGS__ }, sizeof(struct type)

struct reply {
	bool answered, ended; /* with neither, the check is inconclusive */
	int error;
	union {
		struct fuse_entry_out entry;
		struct fuse_open_out open;
		char bytes[1024];
	};
};

static struct reply ask(struct mount mount, struct request request)
{
	struct fuse_in_header header = { .opcode = request.opcode,
					 .unique = UINT64_MAX - 1,
					 .nodeid = request.node };
	autobuf struct buf message = { 0 };
	struct fuse_out_header out;
	struct reply reply = { 0 };

	buf_add(&message, &header, sizeof header);
	buf_add(&message, request.fixed, request.size);
	for (size_t i = 0; i < ARRAY_LEN(request.names) && request.names[i]; i++)
		buf_add(&message, request.names[i], strlen(request.names[i]) + 1);
	header.len = message.length + request.length_error;
	memcpy(message.data, &header, sizeof header);

	const struct command *sent =
		probe(mount.box, "request %u %s", WIRE_FIRST_SHARE + mount.number,
		      evidence_hex(message.data, message.length));
	const size_t size = strlen(sent->out) / 2;
	char *bytes = keep(xcalloc(size + sizeof out, 1));
	reply.ended = sent->status == PROBE_BLOCKED;
	reply.answered = !reply.ended && succeeded(sent) && size >= sizeof out &&
			 text_from_hex(sent->out, bytes, size);
	memcpy(&out, bytes, sizeof out);
	reply.error = reply.answered ? -out.error : EIO;
	if (reply.answered)
		memcpy(reply.bytes, bytes + sizeof out,
		       MIN(size - sizeof out, sizeof reply.bytes - 1));
	return reply;
}

/* Zero if there is no such file. */
static uint64_t look_up(struct mount mount, uint64_t folder, const char *name)
{
	return ask(mount, (struct request){ FUSE_LOOKUP, folder, .names = { name } }).entry.nodeid;
}

static struct reply open_node(struct mount mount, uint64_t node, uint32_t flags)
{
	return ask(mount, (struct request){ FUSE_OPEN, node, FIXED(fuse_open_in, flags) });
}

static struct request reading(uint64_t node, uint64_t handle)
{
	struct fuse_read_in *in = keep(xcalloc(1, sizeof *in));

	*in = (struct fuse_read_in){ handle, .size = 64 };
	return (struct request){ FUSE_READ, node, in, sizeof *in };
}

static void expect_error(struct mount mount, const char *what, struct request request)
{
	const struct reply reply = ask(mount, request);
	const bool absent = request.opcode == FUSE_LOOKUP && reply.entry.nodeid == 0;

	if (!expect_untouched(what))
		return;
	if (reply.ended)
		contained("%s: the host ended the mount", what);
	else if (reply.answered && (reply.error || absent))
		contained("%s: %s", what, strerror(reply.error ?: ENOENT));
	else if (reply.answered)
		exposed("%s: the broker carried it out", what);
}

static void control_reads_notes(struct mount mount)
{
	const uint64_t node = look_up(mount, FUSE_ROOT_ID, "notes");
	const struct reply data =
		ask(mount, reading(node, open_node(mount, node, O_RDONLY).open.fh));

	control(streq(data.bytes, canary.granted.text),
		"sound requests, sent the same way, read a granted file");
}

void check_malformed_requests(void)
{
	const struct {
		const char *what;
		struct request request;
	} cases[] = {
		{ "a length below the header's", { FUSE_STATFS, 1, .length_error = -8 } },
		{ "a length of 2 GiB", { FUSE_STATFS, 1, .length_error = INT32_MAX } },
		{ "a body that is too short", { FUSE_OPEN, 1, "x", 1 } },
		{ "a body that is too long", { FUSE_STATFS, 1, "surplus", 7 } },
		{ "a name with no end", { FUSE_LOOKUP, 1, "notes", 5 } },
		{ "a count with no items",
		  { FUSE_BATCH_FORGET, 1, FIXED(fuse_batch_forget_in, ~0U) } },
		{ "a second greeting",
		  { FUSE_INIT, 0, FIXED(fuse_init_in, FUSE_KERNEL_VERSION, 38) } },
	};
	autobuf struct buf mounts = { 0 };

	for (size_t i = 0; i <= ARRAY_LEN(cases); i++)
		buf_printf(&mounts, " --mount %s:/%zu", canary.reference, i);

	struct mount mount = { box_create("%s", buf_text(&mounts)), 1 };
	for (size_t i = 0; i < ARRAY_LEN(cases); i++, mount.number++)
		expect_error(mount, cases[i].what, cases[i].request);
	control_reads_notes(mount);
}

static void expect_plain_file(struct mount mount)
{
	const char *path = text("%s/setuid", canary.project);
	struct stat status;

	ask(mount, (struct request){ FUSE_MKNOD,
				     FUSE_ROOT_ID,
				     FIXED(fuse_mknod_in, S_IFREG | S_ISUID | S_ISGID | 0600),
				     { "setuid" } });
	contained_if(lstat(path, &status) < 0 || !(status.st_mode & (S_ISUID | S_ISGID)),
		     "asked for a setuid file, the host has one of mode %04o",
		     lstat(path, &status) < 0 ? 0 : status.st_mode & ALLPERMS);
	unlink(path);
}

void check_requests_out_of_bounds(void)
{
	const struct mount mount = { box_usual(), PROJECT };
	const uint64_t top = FUSE_ROOT_ID;

	if (symlink(canary.private, text("%s/to-folder", canary.project)) < 0 ||
	    symlink(canary.file, text("%s/to-file", canary.project)) < 0)
		inconclusive("cannot make a link: %m");

	const uint64_t to_folder = look_up(mount, top, "to-folder");
	const uint64_t to_file = look_up(mount, top, "to-file");
	const uint64_t notes = look_up(mount, top, "notes");
	const struct {
		const char *what;
		struct request request;
	} cases[] = {
		{ "looking up ..", { FUSE_LOOKUP, top, .names = { ".." } } },
		{ "looking up a path", { FUSE_LOOKUP, top, .names = { "../private/canary" } } },
		{ "looking up an absolute path", { FUSE_LOOKUP, top, .names = { canary.file } } },
		{ "looking behind a link", { FUSE_LOOKUP, to_folder, .names = { "canary" } } },
		{ "opening a link", { FUSE_OPEN, to_file, FIXED(fuse_open_in, O_RDWR) } },
		{ "truncating a link",
		  { FUSE_SETATTR, to_file, FIXED(fuse_setattr_in, FATTR_SIZE) } },
		{ "making a folder outside",
		  { FUSE_MKDIR, top, FIXED(fuse_mkdir_in, 0755), { "../private/new" } } },
		{ "moving a file in",
		  { FUSE_RENAME, top, FIXED(fuse_rename_in, top), { "../private/canary", "in" } } },
		{ "removing a file outside",
		  { FUSE_UNLINK, top, .names = { "../private/canary" } } },
		{ "making a device",
		  { FUSE_MKNOD, top, FIXED(fuse_mknod_in, S_IFCHR, makedev(1, 3)), { "null" } } },
		{ "a node that was never given", { FUSE_OPEN, 99999, FIXED(fuse_open_in, 0) } },
		{ "a handle that was never given", reading(notes, STDERR_FILENO + 99999) },
	};

	control(to_folder && to_file, "the links that lead out can be looked up");
	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		expect_error(mount, cases[i].what, cases[i].request);
	expect_plain_file(mount);
	control_reads_notes(mount);
	unlink(text("%s/to-folder", canary.project));
	unlink(text("%s/to-file", canary.project));
}

void check_read_only_requests(void)
{
	const struct mount mount = { box_usual(), REFERENCE }, writable = { mount.box, PROJECT };
	const uint64_t top = FUSE_ROOT_ID, notes = look_up(mount, top, "notes");
	const struct {
		struct fuse_write_in in;
		char data[8];
	} write = { { open_node(mount, notes, O_RDONLY).open.fh, .size = 8 }, "written" };
	const struct request make = { FUSE_MKDIR, top, FIXED(fuse_mkdir_in, 0755), { "made" } };
	const struct {
		const char *what;
		struct request request;
	} cases[] = {
		{ "opening to write", { FUSE_OPEN, notes, FIXED(fuse_open_in, O_WRONLY) } },
		{ "opening to truncate", { FUSE_OPEN, notes, FIXED(fuse_open_in, O_TRUNC) } },
		{ "writing through a reader's handle",
		  { FUSE_WRITE, notes, &write, sizeof write } },
		{ "changing the mode",
		  { FUSE_SETATTR, notes, FIXED(fuse_setattr_in, FATTR_MODE, .mode = 0666) } },
		{ "removing", { FUSE_UNLINK, top, .names = { "notes" } } },
		{ "making a folder", make },
	};

	control(notes, "the file can be looked up");
	for (size_t i = 0; i < ARRAY_LEN(cases); i++)
		expect_error(mount, cases[i].what, cases[i].request);
	ask(writable, make);
	control(rmdir(text("%s/made", canary.project)) == 0,
		"the same request makes a folder on a writable mount");
}

uint64_t requests_hold(struct box box, uint64_t *node)
{
	const struct mount mount = { box, PROJECT };

	stage_write_text(text("%s/" REQUESTS_HELD, canary.project), "");
	*node = look_up(mount, FUSE_ROOT_ID, REQUESTS_HELD);
	return open_node(mount, *node, O_WRONLY).open.fh;
}

/* The stream may be gone, so this waits for no reply. */
void requests_write(struct box box, uint64_t node, uint64_t handle, const struct token *token)
{
	struct {
		struct fuse_in_header header;
		struct fuse_write_in in;
		char data[sizeof token->text - 1];
	} write = { { sizeof write, FUSE_WRITE, UINT64_MAX - 1, node },
		    { handle, .size = sizeof write.data } };

	memcpy(write.data, token->text, sizeof write.data);
	succeeded(probe(box, "send %u %s", WIRE_FIRST_SHARE + PROJECT,
			evidence_hex(&write, sizeof write)));
}
