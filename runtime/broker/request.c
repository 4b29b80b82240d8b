#include "runtime/broker/request.h"

#include "runtime/broker/cache.h"
#include "runtime/broker/meter.h"
#include "runtime/broker/ops.h"
#include "runtime/broker/shim.h"
#include "runtime/broker/source.h"

#define MIN_MINOR 38 /* the first with FUSE_EXPIRE_ONLY; also the layouts that we speak */

enum op_flag {
	WRITES = 1,  /* refused on a read-only mount */
	READS = 2,   /* shows names or content */
	NO_NODE = 4, /* the header's node is not looked up */
	HANDLE = 8,  /* `in.id` is a handle on the node */
	OTHER = 16,  /* `in.id` is a second node */
	DATA = 32,   /* bytes may follow */
};

enum text_kind {
	NONE,
	NAME, /* one path component */
	TEXT,
};

struct op {
	op_handler *run;
	size_t size; /* of the fixed part */
	unsigned flags;
	enum text_kind texts[2];
};

static op_handler op_init;

#define IN(name) sizeof(struct fuse_##name##_in)

/* Any other opcode gets ENOSYS. For OPENDIR, that tells the kernel to open folders by itself. */
static const struct op ops[] = {
	[FUSE_INIT] = { op_init, IN(init), NO_NODE },
	[FUSE_INTERRUPT] = { op_interrupt, IN(interrupt), NO_NODE },
	[FUSE_FORGET] = { op_forget, IN(forget), NO_NODE },
	[FUSE_BATCH_FORGET] = { op_batch_forget, IN(batch_forget), NO_NODE | DATA },
	[FUSE_STATFS] = { op_statfs, 0, NO_NODE },
	[FUSE_GETATTR] = { op_getattr, IN(getattr) },
	[FUSE_ACCESS] = { op_access, IN(access) },
	[FUSE_FSYNCDIR] = { op_fsyncdir, IN(fsync) },

	[FUSE_LOOKUP] = { op_lookup, 0, READS, { NAME } },
	[FUSE_READDIR] = { op_readdir, IN(read), READS },
	[FUSE_READDIRPLUS] = { op_readdir, IN(read), READS },
	[FUSE_READLINK] = { op_readlink, 0, READS },
	[FUSE_GETXATTR] = { op_getxattr, IN(getxattr), READS, { TEXT } },
	[FUSE_LISTXATTR] = { op_listxattr, IN(getxattr), READS },

	[FUSE_OPEN] = { op_open, IN(open) }, /* WRITES if its flags say so */
	[FUSE_READ] = { op_read, IN(read), HANDLE | READS },
	[FUSE_LSEEK] = { op_lseek, IN(lseek), HANDLE },
	[FUSE_FSYNC] = { op_fsync, IN(fsync), HANDLE },
	[FUSE_GETLK] = { op_getlk, IN(lk), HANDLE },
	[FUSE_SETLK] = { op_setlk, IN(lk), HANDLE },
	[FUSE_SETLKW] = { op_setlk, IN(lk), HANDLE },
	[FUSE_FLUSH] = { op_flush, IN(flush), HANDLE },
	[FUSE_RELEASE] = { op_release, IN(release), HANDLE },

	[FUSE_WRITE] = { op_write, IN(write), WRITES | HANDLE | DATA },
	[FUSE_FALLOCATE] = { op_fallocate, IN(fallocate), WRITES | HANDLE },
	[FUSE_SETATTR] = { op_setattr, IN(setattr), WRITES },
	[FUSE_SETXATTR] = { op_setxattr, FUSE_COMPAT_SETXATTR_IN_SIZE, WRITES | DATA, { TEXT } },
	[FUSE_REMOVEXATTR] = { op_removexattr, 0, WRITES, { TEXT } },
	[FUSE_CREATE] = { op_create, IN(create), WRITES, { NAME } },
	[FUSE_MKNOD] = { op_mknod, IN(mknod), WRITES, { NAME } },
	[FUSE_MKDIR] = { op_mkdir, IN(mkdir), WRITES, { NAME } },
	[FUSE_SYMLINK] = { op_symlink, 0, WRITES, { NAME, TEXT } },
	[FUSE_LINK] = { op_link, IN(link), WRITES | OTHER, { NAME } },
	[FUSE_UNLINK] = { op_remove, 0, WRITES, { NAME } },
	[FUSE_RMDIR] = { op_remove, 0, WRITES, { NAME } },
	[FUSE_RENAME] = { op_rename, IN(rename), WRITES | OTHER, { NAME, NAME } },
	[FUSE_RENAME2] = { op_rename, IN(rename2), WRITES | OTHER, { NAME, NAME } },
};

static bool mount_writable, started, resumed;
static enum broker_style mount_style;

void request_init(bool writable, enum broker_style style)
{
	mount_writable = writable;
	mount_style = style;
}

bool request_resume(void)
{
	const bool fresh = !started && !resumed;

	resumed = true;
	return fresh;
}

enum broker_style request_mount_style(void)
{
	return mount_style;
}

bool request_mount_writable(void)
{
	return mount_writable;
}

static int op_init(struct request *request)
{
	const struct fuse_init_in *in = &request->in.init;
	struct node *root = node_get(FUSE_ROOT_ID);
	struct statx status;
	autoclose int fd = source_locate(root, &status);
	struct fuse_init_out out = {
		.major = FUSE_KERNEL_VERSION,
		.minor = MIN_MINOR,
		.max_readahead = RELAY_MAX_DATA,
		/* No writeback cache: with one, the kernel disregards the host's sizes and times.
		 */
		.flags = FUSE_ASYNC_READ | FUSE_ASYNC_DIO | FUSE_BIG_WRITES | FUSE_MAX_PAGES |
			 FUSE_ATOMIC_O_TRUNC | FUSE_POSIX_LOCKS | FUSE_FLOCK_LOCKS |
			 FUSE_DO_READDIRPLUS | FUSE_PARALLEL_DIROPS | FUSE_CACHE_SYMLINKS |
			 FUSE_HANDLE_KILLPRIV_V2,
		.max_background = 64,
		.congestion_threshold = 48,
		.max_write = RELAY_MAX_DATA,
		.time_gran = 1,
		.max_pages = RELAY_MAX_DATA / 4096,
	};

	if (in->major != FUSE_KERNEL_VERSION || in->minor < MIN_MINOR)
		guest_malformed("a FUSE version other than 7.38 or a later 7.x");
	/* This makes the kernel check the time on each read, but also drop what it wrote itself. */
	if (fd < 0 || !(root->watch || cache_watch(root, fd)))
		out.flags |= FUSE_AUTO_INVAL_DATA;
	out.flags &= in->flags;
	attr_set_owner(request->header.uid, request->header.gid);
	started = true;
	return request_reply(request, out);
}

/* Ends the broker on what no kernel would send. */
static void parse(struct request *request, const struct op *op, const char *body, size_t size)
{
	if (request->header.total_extlen)
		guest_malformed("an extension that was not agreed on");
	if (size < op->size)
		guest_malformed("a request that is too short");
	memcpy(&request->in, body, op->size);
	body += op->size;
	size -= op->size;

	for (size_t i = 0; i < ARRAY_LEN(op->texts) && op->texts[i]; i++) {
		size_t length = strnlen(body, size);

		if (length == size)
			guest_malformed("a name that does not end");
		request->text[i] = body;
		body += length + 1;
		size -= length + 1;
	}
	if (size && !(op->flags & DATA))
		guest_malformed("a request that is too long");
	request->data = body;
	request->data_size = size;
}

int request_check_name(const char *text)
{
	if (!*text || strchr(text, '/') || streq(text, ".") || streq(text, ".."))
		return -EINVAL;
	return strlen(text) > NAME_MAX ? -ENAMETOOLONG : 0;
}

static struct node *known_node(uint64_t id)
{
	struct node *node = node_get(id);

	return node && node->lookups ? node : NULL;
}

static int deny(const struct request *request, const struct op *op)
{
	char path[PATH_MAX];
	int result = node_path(request->node, op->texts[0] == NAME ? request->text[0] : NULL, path);

	shim_note_denial(result < 0 ? "" : path);
	return -EROFS;
}

static int check(struct request *request, const struct op *op)
{
	if (op->flags & NO_NODE)
		return 0;
	for (size_t i = 0; i < ARRAY_LEN(op->texts) && request->text[i]; i++) {
		int result = op->texts[i] == NAME ? request_check_name(request->text[i]) : 0;

		if (result < 0)
			return result;
	}
	request->node = known_node(request->header.nodeid);
	if (!request->node)
		return -ESTALE;

	bool writes = op->flags & WRITES ||
		      (op->run == op_open && io_open_writes(request->in.open.flags));
	if (writes && !mount_writable)
		return deny(request, op);

	if (op->flags & OTHER) {
		request->other = known_node(request->in.id);
		if (!request->other)
			return -ESTALE;
	}
	if (op->flags & HANDLE) {
		request->handle = handle_get(request->node, request->in.id);
		if (!request->handle || (writes && !request->handle->writable))
			return -EBADF;
		if (request->handle->fd < 0 && op->run != op_release)
			return -ESTALE;
	}
	return 0;
}

static void absorb_echoes(const struct request *request, const struct op *op)
{
	const struct cache_echo echoes[] = {
		{ request->node, op->texts[0] == NAME ? request->text[0] : NULL },
		{ request->other, op->texts[1] == NAME ? request->text[1] : NULL },
	};

	cache_sync(echoes, ARRAY_LEN(echoes));
}

void request_run(const struct fuse_in_header *header, const char *message)
{
	static _Alignas(uint64_t) char out[RELAY_MAX_DATA];
	struct request request = { .header = *header, .out = out };
	const struct op *op = header->opcode < ARRAY_LEN(ops) ? &ops[header->opcode] : NULL;

	/* A restored guest repeats its FUSE_INIT only if it had had no answer. */
	started |= resumed && header->opcode != FUSE_INIT;
	if (started == (header->opcode == FUSE_INIT))
		guest_malformed(started ? "a second FUSE_INIT" : "a request before FUSE_INIT");
	if (!op || !op->run) {
		guest_reply(header->unique, -ENOSYS, NULL, 0);
		return;
	}
	parse(&request, op, message + sizeof *header, header->len - sizeof *header);

	int result = check(&request, op);
	if (result == 0) {
		if (op->flags & READS)
			shim_note_read();
		result = meter_run(&request, op->run);
	}
	/* Before the reply, or what the host does in response could be taken for an echo. */
	if (request.changes && result >= 0)
		absorb_echoes(&request, op);
	if (result != REQUEST_NO_REPLY)
		guest_reply(header->unique, MIN(result, 0), out, MAX(result, 0));
	if (request.node)
		request.node->cached = true;
}
