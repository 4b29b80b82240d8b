/*
 * Fuzzes the file broker's requests, on a real folder and without the broker's own jail. Nothing
 * beside the folder may be touched, nothing in it may change without the shim's yes, and each
 * request has at most one reply.
 */
#include <setjmp.h>
#include <sys/inotify.h>
#include <sys/socket.h>

#include "runtime/broker/cache.h"
#include "runtime/broker/ops.h"
#include "runtime/broker/shim.h"
#include "runtime/broker/slots.h"
#include "runtime/broker/source.h"
#include "runtime/broker/table.h"
#include "tests/fuzz/fuzz.h"

#define MAX_REQUESTS 24
#define OUTSIDE FUZZ_SCRATCH "/outside"
#define CHANGES (IN_MODIFY | IN_ATTRIB | IN_CREATE | IN_DELETE | IN_MOVE)

static int inside_events, outside_events, replies;
static bool shim_agrees;
static jmp_buf ended;
static struct slots *tables[2]; /* of nodes and of handles */
static const struct fuzz_input *saved_table;
/* The broker's own copy of the bytes that it is reading, which it keeps when it exits. */
static struct buf *held;
static bool may_exit;
static struct fuzz_input arriving;

/* The linker sends these calls of the broker's here. */
_Noreturn void __wrap_exit(int status);
WRAP(buf_reserve);
WRAP(error_print);
WRAP(file_read_fd);
WRAP(recv);
WRAP(request_resume);
WRAP(slots_remove);
_Noreturn void __real_exit(int status);
__typeof__(buf_reserve) __real_buf_reserve;
__typeof__(file_read_fd) __real_file_read_fd;
__typeof__(slots_remove) __real_slots_remove;
WRAP(guest_reply);
WRAP(guest_notify);
WRAP(shim_may_write);
WRAP(guest_malformed);
WRAP(shim_note_read);
WRAP(shim_note_denial);

void __wrap_guest_reply(uint64_t unique UNUSED, int error, const void *body, size_t size)
{
	EXPECT(error <= 0 && error > -512 && size <= RELAY_MAX_DATA && (body || !size));
	replies++;
}

void __wrap_guest_notify(int code UNUSED, const void *body UNUSED, size_t size UNUSED,
			 const char *name)
{
	EXPECT(!name || !strchr(name, '/'));
}

void __wrap_guest_malformed(const char *what UNUSED)
{
	longjmp(ended, 1);
}

void __wrap_shim_note_read(void)
{
}

void __wrap_shim_note_denial(const char *path)
{
	EXPECT(*path != '/' && !after_prefix(path, "../") && !strstr(path, "/../"));
}

int __wrap_shim_may_write(const char *path)
{
	EXPECT(request_mount_writable() && *path);
	__wrap_shim_note_denial(path);
	return shim_agrees ? 0 : -EACCES;
}

void __wrap_error_print(const struct error *err UNUSED)
{
}

bool __wrap_request_resume(void)
{
	return true;
}

void __wrap_slots_remove(struct slots *table, uint32_t id)
{
	tables[tables[0] && tables[0] != table] = table;
	__real_slots_remove(table, id);
}

int __wrap_file_read_fd(int fd, size_t limit, struct buf *out)
{
	if (!saved_table || !may_exit)
		return __real_file_read_fd(fd, limit, out);
	buf_add(out, saved_table->bytes, saved_table->size);
	held = out;
	return 0;
}

char *__wrap_buf_reserve(struct buf *buf, size_t size)
{
	if (arriving.size > 0)
		held = buf;
	return __real_buf_reserve(buf, size);
}

ssize_t __wrap_recv(int fd UNUSED, void *to, size_t size, int flags UNUSED)
{
	size = MIN(size, arriving.size);
	memcpy(to, arriving.bytes, size);
	arriving.bytes += size;
	arriving.size -= size;
	return (ssize_t)size;
}

static void free_held(void)
{
	if (held)
		buf_free(held);
	held = NULL;
}

void __wrap_exit(int status)
{
	if (!may_exit)
		__real_exit(status);
	free_held();
	longjmp(ended, 1);
}

static bool had_events(int events)
{
	char bytes[4096];
	bool any = false;

	while (read(events, bytes, sizeof bytes) > 0)
		any = true;
	return any;
}

static void put_file(const char *path)
{
	autoclose int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);

	EXPECT(write(fd, "some text", 9) == 9);
}

static void furnish(void)
{
	autodir DIR *listing = file_list(AT_FDCWD, SOURCE_PATH);

	for (const struct dirent *entry; (entry = file_next(listing));)
		EXPECT(file_remove_tree(dirfd(listing), entry->d_name) == 0);
	EXPECT(chmod(SOURCE_PATH, 0755) == 0 && mkdir(SOURCE_PATH "/d", 0755) == 0 &&
	       mkfifo(SOURCE_PATH "/p", 0644) == 0 && symlink(OUTSIDE, SOURCE_PATH "/o") == 0 &&
	       symlink(".." OUTSIDE "/f", SOURCE_PATH "/l") == 0);
	put_file(SOURCE_PATH "/f");
	put_file(SOURCE_PATH "/d/f");
	EXPECT(inotify_add_watch(inside_events, SOURCE_PATH, CHANGES) >= 0 &&
	       inotify_add_watch(inside_events, SOURCE_PATH "/d", CHANGES) >= 0);
	had_events(inside_events);
}

static void send_request(uint32_t opcode, uint64_t node, uint64_t unique, const void *body,
			 size_t size)
{
	static char *message; /* outlives a longjmp */
	const struct fuse_in_header header = { sizeof header + size, opcode, unique, node };

	message = xreallocarray(message, header.len, 1);
	memcpy(mempcpy(message, &header, sizeof header), body, size);
	request_run(&header, message);
}

static void start(void)
{
	const struct fuse_init_in hello = { FUSE_KERNEL_VERSION, 38 };

	inside_events = inotify_init1(IN_NONBLOCK);
	outside_events = inotify_init1(IN_NONBLOCK);
	close(fuzz_fresh_folder(OUTSIDE));
	put_file(OUTSIDE "/f");
	EXPECT(inotify_add_watch(outside_events, OUTSIDE, IN_ALL_EVENTS) >= 0);
	furnish();
	umask(0);
	handle_set_limit();
	EXPECT(cache_init() >= 0 && source_init() == 0);
	send_request(FUSE_INIT, 0, 0, &hello, sizeof hello);
}

/* Also leaves ids to be given out in rising order, so that an input always means the same. */
static void forget_all(void)
{
	struct node *root = node_get(FUSE_ROOT_ID);

	for (uint32_t id = 1; id <= node_last_id(); id++) {
		for (struct node *node; (node = node_get(id)) && !LIST_EMPTY(&node->handles);) {
			lock_release(LIST_FIRST(&node->handles));
			handle_free(LIST_FIRST(&node->handles));
		}
		lookup_forget(id, UINT64_MAX);
	}
	EXPECT(chdir("/") == 0); /* the broker enters the folders that it watches */
	while (!LIST_EMPTY(&root->entries))
		node_drop_name(LIST_FIRST(&root->entries));
	for (size_t i = 0; i < ARRAY_LEN(tables) && tables[i]; i++) {
		tables[i]->last = tables[i]->used;
		tables[i]->vacant = 0;
	}
}

static int next_descriptor(void)
{
	autoclose int fd = dup(STDERR_FILENO);

	return fd;
}

/* Each request is an opcode, a node, the size of its body, and that. */
static void run_requests(struct fuzz_input *in)
{
	for (int sent = 1; sent <= MAX_REQUESTS && in->size > 0; sent++) {
		uint32_t opcode = fuzz_number(in, 1), node = fuzz_number(in, 1);
		size_t size = fuzz_number(in, 1);

		size = MIN(size, in->size);
		send_request(opcode, node, sent, in->bytes, size);
		in->bytes += size;
		in->size -= size;
		lock_retry();
		EXPECT(replies <= sent);
	}
}

static void run_after_restore(struct fuzz_input *in)
{
	table_load(-1, false);
	saved_table = NULL;
	held = NULL;
	run_requests(in);
}

/* The size of the pieces, and the bytes as they are on the wire, with whole headers. */
static void run_stream(struct fuzz_input *in)
{
	const size_t step = 1 + fuzz_number(in, 1);
	struct fuse_in_header header;
	size_t used = 0;
	int sent = 0;

	for (size_t at = 0; at < in->size && sent < MAX_REQUESTS; at += step) {
		arriving = (struct fuzz_input){ in->bytes + at, MIN(step, in->size - at) };
		while (arriving.size > 0)
			guest_receive();
		for (const char *message; (message = guest_next(&header)); used += header.len) {
			EXPECT(header.len <= in->size - used &&
			       memcmp(message, in->bytes + used, header.len) == 0);
			request_run(&header, message);
			sent++;
			EXPECT(replies <= sent);
		}
	}
}

static bool survives(void (*run)(struct fuzz_input *in), struct fuzz_input *in)
{
	replies = 0;
	may_exit = true;
	if (setjmp(ended))
		return false;
	run(in);
	return true;
}

/* The first byte gives the mount's terms. */
static bool serve(void (*run)(struct fuzz_input *in), struct fuzz_input *in)
{
	if (!node_get(FUSE_ROOT_ID))
		start();

	unsigned terms = fuzz_number(in, 1);
	int free_before = next_descriptor();

	shim_agrees = terms & 2;
	request_init(terms & 1, (terms >> 2) % (BROKER_ROOT + 1));

	bool accepted = survives(run, in);
	may_exit = false;
	saved_table = NULL;
	free_held();
	forget_all();
	EXPECT(next_descriptor() == free_before);
	EXPECT(!had_events(outside_events));
	if (had_events(inside_events)) {
		EXPECT(request_mount_writable() && shim_agrees);
		furnish();
	}
	cache_sync(NULL, 0);
	return accepted;
}

FUZZ(requests)
{
	return serve(run_requests, in);
}

FUZZ(stream)
{
	return serve(run_stream, in);
}

/* The size of a checkpoint's table of files, that table, and what the restored guest asks. */
FUZZ(table)
{
	size_t size = fuzz_number(in, 2);
	static struct fuzz_input table;

	table = (struct fuzz_input){ in->bytes, MIN(size, in->size) };

	in->bytes += table.size;
	in->size -= table.size;
	saved_table = &table;
	return serve(run_after_restore, in);
}
