/* QMP, on a socket that only the shim holds. QEMU may have been taken over, so all is bounded. */
#include <sys/socket.h>

#include "runtime/backend/qemu.h"

#define MAX_LINE (16 * KIB)
#define READ_SIZE (16 * KIB)
#define ADDRESS_PREFIX " is 0x"

static char *make_command(struct machine_private *own, const char *name, const char *arguments)
{
	/* Until this, QEMU takes no command and sends no event. */
	const char *greeting = own->serial ? "" : "{\"execute\":\"qmp_capabilities\"}";

	return xasprintf("%s{\"execute\":\"%s\",\"arguments\":{%s},\"id\":%lld}", greeting, name,
			 arguments, (long long)++own->serial);
}

int qemu_send(struct machine *machine, const char *name, const char *arguments, struct error *err)
{
	autofree char *text = make_command(machine->own, name, arguments);

	return machine_send(machine, text, strlen(text), err);
}

static int drain_state(struct machine *machine, struct buf *state, struct error *err)
{
	ssize_t count;

	while ((count = read(machine->own->saved, buf_reserve(state, READ_SIZE), READ_SIZE)) > 0) {
		buf_commit(state, count);
		if (state->length > SNAPSHOT_MAX_STATE)
			return error_set(err, EPROTO, "the VMM's state is too large");
	}
	return count == 0 ? error_set(err, EPIPE, "the VMM has ended") : 0;
}

static int next_line(struct machine *machine, struct buf *state, json_object **line,
		     struct error *err)
{
	struct machine_private *own = machine->own;
	struct buf *text = &own->replies;
	const char *end;

	while (!(end = text->length ? memchr(text->data, '\n', text->length) : NULL)) {
		if (text->length > MAX_LINE)
			return error_set(err, EPROTO, "the VMM's answer is too long");
		if (machine_await(machine, state ? own->saved : -1, err) < 0 ||
		    (state && drain_state(machine, state, err) < 0))
			return -err->code;

		ssize_t count =
			recv(own->control, buf_reserve(text, READ_SIZE), READ_SIZE, MSG_DONTWAIT);
		if (count == 0 || (count < 0 && errno != EAGAIN))
			return error_set(err, EPIPE, "the VMM has ended");
		buf_commit(text, MAX(count, 0));
	}

	size_t length = end + 1 - text->data;
	int result = json_parse(text->data, length, line, err);
	buf_drop(text, length);
	return result < 0 ? error_wrap(err, "the VMM's answer") : 0;
}

static int check_answer(json_object *answer, struct error *err)
{
	if (!json_get(answer, "error"))
		return 0;
	return error_set(err, EIO, "QEMU refused: %.200s",
			 json_get_string(json_get(answer, "error"), "desc", ""));
}

/* Skips events, and the answers that nobody waited for unless they are errors. */
static int await_answer(struct machine *machine, struct buf *state, json_object **answer,
			struct error *err)
{
	do {
		json_free(answer);
		if (next_line(machine, state, answer, err) < 0 || check_answer(*answer, err) < 0)
			return -err->code;
	} while (json_get_int(*answer, "id", 0) != machine->own->serial);
	return state ? drain_state(machine, state, err) : 0;
}

int qemu_await_event(struct machine *machine, const char *name, const char *status,
		     struct error *err)
{
	for (;;) {
		autojson json_object *line = NULL;

		if (next_line(machine, NULL, &line, err) < 0 || check_answer(line, err) < 0)
			return -err->code;
		if (streq(json_get_string(line, "event", ""), name) &&
		    streq(json_get_string(json_get(line, "data"), "status", ""), status))
			return 0;
	}
}

int qemu_call(struct machine *machine, const char *name, const char *arguments, struct buf *state,
	      struct error *err)
{
	autojson json_object *answer = NULL;

	if (qemu_send(machine, name, arguments, err) < 0)
		return -err->code;
	return await_answer(machine, state, &answer, err);
}

int qemu_await_last(struct machine *machine, struct error *err)
{
	autojson json_object *answer = NULL;

	return await_answer(machine, NULL, &answer, err);
}

int qemu_call_with_fd(struct machine *machine, const char *name, const char *arguments, int fd,
		      struct error *err)
{
	autofree char *text = make_command(machine->own, name, arguments);

	if (machine_send_fd(machine->own->control, *text, fd, err) < 0 ||
	    machine_send(machine, text + 1, strlen(text + 1), err) < 0)
		return -err->code;
	return qemu_await_last(machine, err);
}

int qemu_give(struct machine *machine, const char *name, int fd, struct error *err)
{
	autofree char *arguments = xasprintf("\"fdname\":\"%s\"", name);

	return qemu_call_with_fd(machine, "getfd", arguments, fd, err);
}

int qemu_locate_memory(struct machine *machine, uint64_t *address, struct error *err)
{
	autojson json_object *answer = NULL;

	if (qemu_send(machine, "human-monitor-command", "\"command-line\":\"gpa2hva 0\"", err) <
		    0 ||
	    await_answer(machine, NULL, &answer, err) < 0)
		return -err->code;

	const char *found = strstr(json_get_string(answer, "return", ""), ADDRESS_PREFIX);
	*address = found ? strtoull(found + strlen(ADDRESS_PREFIX), NULL, 16) : 0;
	return *address ? 0
			: error_set(err, EPROTO, "QEMU does not say where the guest's memory is");
}
