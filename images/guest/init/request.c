#include "images/guest/init/request.h"

bool request_next(const struct request *request, enum wire_tag tag, struct request_cursor *cursor)
{
	struct wire_field field;

	while (request->bytes.length - cursor->offset >= sizeof field) {
		memcpy(&field, request->bytes.data + cursor->offset, sizeof field);
		cursor->offset += sizeof field;
		if (field.length > request->bytes.length - cursor->offset)
			break;
		cursor->value = request->bytes.data + cursor->offset;
		cursor->length = field.length;
		cursor->offset += field.length;
		if (field.tag == tag) {
			cursor->index++;
			return true;
		}
	}
	return false;
}

char **request_strings(const struct request *request, enum wire_tag tag, size_t spare)
{
	struct request_cursor counter = { 0 }, cursor = { 0 };

	while (request_next(request, tag, &counter))
		;
	char **vector = xcalloc(counter.index + spare + 1, sizeof *vector);
	while (request_next(request, tag, &cursor))
		vector[cursor.index - 1] = cursor.value;
	return vector;
}

static const char *first_string(const struct request *request, enum wire_tag tag,
				const char *fallback)
{
	struct request_cursor cursor = { 0 };

	return request_next(request, tag, &cursor) ? cursor.value : fallback;
}

int request_decode(struct request *request)
{
	struct request_cursor settings = { 0 }, filter = { 0 };

	if (!request_next(request, WIRE_TAG_SETTINGS, &settings) ||
	    settings.length != sizeof request->settings) {
		errno = EPROTO;
		return -1;
	}
	memcpy(&request->settings, settings.value, sizeof request->settings);
	request->cwd = first_string(request, WIRE_TAG_CWD, "/");
	request->user = first_string(request, WIRE_TAG_USER, "0");
	request->hostname = first_string(request, WIRE_TAG_HOSTNAME, "sandbox");
	request->domainname = first_string(request, WIRE_TAG_DOMAINNAME, "(none)");

	if (request_next(request, WIRE_TAG_SECCOMP, &filter)) {
		request->seccomp.len = filter.length / sizeof(struct sock_filter);
		request->seccomp.filter =
			memcpy(xcalloc(filter.length, 1), filter.value, filter.length);
	}
	return 0;
}

void request_free(struct request *request)
{
	free(request->seccomp.filter);
	buf_free(&request->bytes);
	*request = (struct request){ 0 };
}
