#include "runtime/shim/checkpoint/state.h"

#define STATE_VERSION 1
#define STATE_LIMIT GIB

struct saved_mount *state_add_mount(struct saved_state *state)
{
	state->mounts = xreallocarray(state->mounts, state->mount_count + 1, sizeof *state->mounts);
	state->mounts[state->mount_count] = (struct saved_mount){ 0 };
	return &state->mounts[state->mount_count++];
}

void state_free(struct saved_state *state)
{
	for (size_t i = 0; i < state->mount_count; i++) {
		free(state->mounts[i].source);
		free(state->mounts[i].target);
		buf_free(&state->mounts[i].table);
	}
	free(state->mounts);
	buf_free(&state->unsent);
	json_object_put(state->placeholders);
	*state = (struct saved_state){ 0 };
}

static json_object *describe_mount(const struct saved_mount *mount)
{
	json_object *object = json_object_new_object();

	json_set_int(object, "stream", mount->share.stream);
	json_set_string(object, "source", mount->source);
	json_set_string(object, "target", mount->target);
	json_set_bool(object, "is_file", mount->share.is_file);
	json_set_bool(object, "writable", mount->share.writable);
	json_set_bool(object, "heard_all", mount->heard_all);
	json_set_int(object, "table", (int64_t)mount->table.length);
	return object;
}

int state_write(const struct saved_state *state, int fd, struct error *err)
{
	autojson json_object *head = json_object_new_object();
	autobuf struct buf bytes = { 0 };

	json_set_int(head, "version", STATE_VERSION);
	json_set_int(head, "wire", WIRE_VERSION);
	json_set_int(head, "epoch", state->epoch);
	json_set_int(head, "unsent", (int64_t)state->unsent.length);
	json_set_int(head, "last_process", state->last_process);
	json_set_int(head, "last_stream", state->last_stream);
	json_set(head, "placeholders", json_object_get(state->placeholders));

	json_object *mounts = json_set_array(head, "mounts");
	for (size_t i = 0; i < state->mount_count; i++)
		json_object_array_add(mounts, describe_mount(&state->mounts[i]));

	buf_printf(&bytes, "%s\n", json_text(head));
	buf_add(&bytes, state->unsent.data, state->unsent.length);
	for (size_t i = 0; i < state->mount_count; i++)
		buf_add(&bytes, state->mounts[i].table.data, state->mounts[i].table.length);
	if (bytes.length > STATE_LIMIT)
		return error_set(err, EFBIG, "the guest knows too many files of its mounts");
	return file_write_all(fd, bytes.data, bytes.length) < 0
		       ? error_sys(err, "cannot write the checkpoint")
		       : 0;
}

static bool take_bytes(struct buf *bytes, int64_t size, struct buf *out)
{
	if (size < 0 || (uint64_t)size > bytes->length)
		return false;
	buf_add(out, bytes->data, size);
	buf_drop(bytes, size);
	return true;
}

static bool read_mount(json_object *object, struct buf *bytes, struct saved_state *state)
{
	const int64_t stream = json_get_int(object, "stream", 0);

	for (size_t i = 0; i < state->mount_count; i++)
		if (state->mounts[i].share.stream == stream)
			return false;

	struct saved_mount *mount = state_add_mount(state);
	mount->share = (struct wire_share){ stream, json_get_bool(object, "is_file"),
					    json_get_bool(object, "writable") };
	mount->source = xstrdup(json_get_string(object, "source", ""));
	mount->target = xstrdup(json_get_string(object, "target", ""));
	mount->heard_all = json_get_bool(object, "heard_all");
	return stream > WIRE_FIRST_SHARE && stream <= state->last_stream &&
	       mount->target[0] == '/' && strlen(mount->target) < PATH_MAX &&
	       take_bytes(bytes, json_get_int(object, "table", -1), &mount->table);
}

static bool read_body(json_object *head, struct buf *bytes, struct saved_state *state)
{
	const int64_t last_stream = json_get_int(head, "last_stream", 0);

	state->epoch = json_get_int(head, "epoch", 0);
	state->last_process = json_get_int(head, "last_process", 0);
	state->last_stream = last_stream;
	if (json_object_is_type(json_get(head, "placeholders"), json_type_object))
		state->placeholders = json_object_get(json_get(head, "placeholders"));
	if (last_stream < WIRE_FIRST_SHARE || last_stream > WIRE_LAST_SHARE ||
	    !take_bytes(bytes, json_get_int(head, "unsent", -1), &state->unsent))
		return false;
	JSON_FOREACH(mount, json_get(head, "mounts"))
		if (!read_mount(mount.value, bytes, state))
			return false;
	return bytes->length == 0;
}

int state_read(int fd, struct saved_state *state, struct error *err)
{
	autojson json_object *head = NULL;
	autobuf struct buf bytes = { 0 };

	if (file_read_fd(fd, STATE_LIMIT, &bytes) < 0)
		return error_sys(err, "cannot read the checkpoint");

	const size_t length = strcspn(buf_text(&bytes), "\n");
	if (length == bytes.length || json_parse(bytes.data, length, &head, err) < 0)
		return error_set(err, EBADMSG, "the checkpoint's state is malformed");
	if (json_get_int(head, "version", 0) != STATE_VERSION ||
	    json_get_int(head, "wire", 0) != WIRE_VERSION)
		return error_set(err, EPROTONOSUPPORT, "the checkpoint is from a later release");
	buf_drop(&bytes, length + 1);
	if (!read_body(head, &bytes, state))
		return error_set(err, EBADMSG, "the checkpoint's state is malformed");
	return 0;
}
