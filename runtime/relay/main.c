/* sandbox-relay: see common/relay.h. It has no way to reach the shim, and no files. */
#include <inttypes.h>
#include <poll.h>

#include "common/base64.h"
#include "common/json.h"
#include "common/relay.h"
#include "common/spawn.h"
#include "common/text.h"
#include "common/units.h"
#include "runtime/jail/jail.h"
#include "runtime/relay/syscalls.h"

#define STEP (64 * KIB)
#define MOST_NOTICES 100

struct source {
	int fd;
	const char *name;
	struct buf kept; /* the start of it; or when streaming, a character's first bytes */
	struct buf tail;
	uint64_t omitted;
};

static bool as_base64;
static uint64_t limit;

#ifdef __SANITIZE_ADDRESS__
const char *__asan_default_options(void);

/* LeakSanitizer needs /proc and ptrace. */
const char *__asan_default_options(void)
{
	return "detect_leaks=0";
}
#endif

static void emit(json_object *object)
{
	autofree char *clean = text_to_utf8_json(json_text(object));
	autofree char *line = xasprintf("%s\n", clean);

	if (file_write_all(RELAY_REPLY, line, strlen(line)) < 0)
		_exit(EXIT_FAILURE);
}

static json_object *encode(const char *data, size_t size)
{
	autofree char *digits = as_base64 ? base64_encode(data, size) : NULL;

	return digits ? json_object_new_string(digits)
		      : json_object_new_string_len(data ?: "", (int)size);
}

static void pass_on(struct source *source)
{
	const size_t size = as_base64 || source->fd < 0
				    ? source->kept.length
				    : text_whole_characters(source->kept.data, source->kept.length);
	autojson json_object *piece = json_object_new_object();

	if (size == 0)
		return;
	json_set_string(piece, "op", source->name);
	json_set(piece, "data", encode(source->kept.data, size));
	buf_drop(&source->kept, size);
	emit(piece);
}

/* The start and the end say the most, so it is the middle that goes. */
static void keep(struct source *source, const char *data, size_t size)
{
	const size_t early = MIN(size, limit / 2 - source->kept.length);

	buf_add(&source->kept, data, early);
	buf_add(&source->tail, data + early, size - early);

	const size_t excess = source->tail.length - MIN(source->tail.length, limit - limit / 2);
	buf_drop(&source->tail, excess);
	source->omitted += excess;
}

static void take_output(struct source *source)
{
	static char data[STEP];
	const ssize_t count = read(source->fd, data, sizeof data);

	if (count <= 0)
		close_fd(&source->fd);
	else if (limit)
		keep(source, data, count);
	else
		buf_add(&source->kept, data, count);
	if (!limit)
		pass_on(source);
}

static void add_output(json_object *result, struct source *source)
{
	autofree char *key = xasprintf("%s_omitted", source->name);

	if (source->omitted && !as_base64)
		buf_printf(&source->kept, "\n[%" PRIu64 " bytes left out]\n", source->omitted);
	buf_add(&source->kept, source->tail.data, source->tail.length);
	json_set(result, source->name, encode(source->kept.data, source->kept.length));
	json_set_int(result, key, (int64_t)source->omitted);
}

/* The exit waits for the last of the output. */
static void take_message(json_object *message, json_object *result)
{
	const char *op = json_get_string(message, "op", "");
	json_object *notices = json_get(result, "notices");

	if (streq(op, "exit"))
		json_set(result, "exit", json_object_get(message));
	else if (!limit)
		emit(message);
	else if (streq(op, "attached"))
		json_copy(result, message, "name");
	else if (json_length(notices) < MOST_NOTICES)
		json_object_array_add(notices, json_object_get(message));
	if (limit)
		json_object_object_del(message, "op");
}

static int take_messages(struct buf *text, json_object *result)
{
	const ssize_t count = read(RELAY_MESSAGES, buf_reserve(text, STEP), STEP);
	struct error err;

	if (count <= 0)
		return -1;
	buf_commit(text, count);
	for (const char *end; text->length && (end = memchr(text->data, '\n', text->length));) {
		autojson json_object *message = NULL;

		if (json_parse(text->data, end - text->data, &message, &err) < 0)
			return -1;
		buf_drop(text, end + 1 - text->data);
		take_message(message, result);
	}
	return 0;
}

static int relay(void)
{
	static struct source sources[] = { { RELAY_STDOUT, "stdout" }, { RELAY_STDERR, "stderr" } };
	autojson json_object *result = json_object_new_object();
	autobuf struct buf text = { 0 };

	json_set_array(result, "notices");
	while (sources[0].fd >= 0 || sources[1].fd >= 0 || !json_get(result, "exit")) {
		struct pollfd fds[] = { { sources[0].fd, POLLIN },
					{ sources[1].fd, POLLIN },
					{ json_get(result, "exit") ? -1 : RELAY_MESSAGES,
					  POLLIN } };

		if (poll(fds, ARRAY_LEN(fds), -1) < 0)
			continue;
		if (fds[2].revents && take_messages(&text, result) < 0)
			return EXIT_FAILURE;
		for (size_t i = 0; i < ARRAY_LEN(sources); i++)
			if (fds[i].revents)
				take_output(&sources[i]);
	}
	for (size_t i = 0; limit && i < ARRAY_LEN(sources); i++)
		add_output(result, &sources[i]);
	emit(limit ? result : json_get(result, "exit"));
	return EXIT_SUCCESS;
}

/* Only the child returns, as pid 1 of a namespace. The parent passes its status on. */
static int confine(uid_t uid, struct error *err)
{
	autoclose int pidfd = -1;
	const pid_t pid = jail_fork(&pidfd, err);

	if (pid > 0)
		_exit(spawn_wait(pid));
	return pid ?: jail_enter(&(struct jail){ .uid = uid, .syscalls = relay_syscalls }, err);
}

int main(int argc, char **argv)
{
	uint64_t uid;
	struct error err;

	spawn_settle_in();
	if (argc != 4 || !units_parse_uint(argv[1], INT32_MAX, &uid) ||
	    !units_parse_uint(argv[3], GIB, &limit)) {
		error_set(&err, EINVAL, "this program is started by sandboxd");
	} else if (confine((uid_t)uid, &err) == 0) {
		/* It is the daemon's log, which is not for one that reads a guest's bytes. */
		close(RELAY_COMPLAINTS);
		as_base64 = streq(argv[2], "base64");
		_exit(relay());
	}
	error_print(&err);
	return EXIT_FAILURE;
}
