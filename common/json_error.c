#include "common/json.h"
#include "common/text.h"

/* The API's stable error codes. The first row of a code is what a client turns it back into. */
static const struct code {
	const char *name;
	int number;
	unsigned status;
	bool retry;
} codes[] = {
	{ "internal", EIO, 500 },
	{ "invalid", EINVAL, 400 },
	{ "invalid", ENOTDIR, 400 },
	{ "invalid", EISDIR, 400 },
	{ "invalid", ELOOP, 400 },
	{ "invalid", ENAMETOOLONG, 400 },
	{ "invalid", ERANGE, 400 },
	{ "denied", EPERM, 403 },
	{ "denied", EACCES, 403 },
	{ "not_found", ENOENT, 404 },
	{ "file_not_found", ENOMEDIUM, 404 },
	{ "method_not_allowed", EBADRQC, 405 },
	{ "stalled", ETIME, 408, true },
	{ "exists", EEXIST, 409 },
	{ "conflict", EBUSY, 409 },
	{ "not_running", ESRCH, 409 },
	{ "cancelled", ECANCELED, 409 },
	{ "too_large", EFBIG, 413 },
	{ "too_large", E2BIG, 413 },
	{ "damaged", EBADMSG, 422 },
	{ "command_not_found", ENOPKG, 422 },
	{ "command_not_runnable", ENOEXEC, 422 },
	{ "unsupported", ENOTSUP, 501 },
	{ "unsupported", EPROTONOSUPPORT, 501 },
	{ "host_not_ready", ENODEV, 503 },
	{ "unavailable", EAGAIN, 503, true },
	{ "timeout", ETIMEDOUT, 504, true },
	{ "no_space", ENOSPC, 507, true },
	{ "no_space", EDQUOT, 507, true },
};

static const struct code *code_of(const struct error *err)
{
	for (size_t i = 0; i < ARRAY_LEN(codes); i++)
		if (codes[i].number == err->code)
			return &codes[i];
	return &codes[0];
}

unsigned json_error_status(const struct error *err)
{
	return code_of(err)->status;
}

json_object *json_from_error(const struct error *err)
{
	json_object *object = json_object_new_object();
	autofree char *message = text_to_utf8(err->message);
	autofree char *hint = text_to_utf8(err->hint);

	json_set_string(object, "code", code_of(err)->name);
	json_set_string(object, "message", message);
	json_set_string(object, "hint", *hint ? hint : NULL);
	json_set_bool(object, "retry", code_of(err)->retry);
	return object;
}

int json_to_error(json_object *object, struct error *err)
{
	const char *name = json_get_string(object, "code", "");
	int number = EIO;

	for (size_t i = ARRAY_LEN(codes); i-- > 0;)
		if (streq(codes[i].name, name))
			number = codes[i].number;
	error_set(err, number, "%s", json_get_string(object, "message", "unknown failure"));
	return error_hint(err, "%s", json_get_string(object, "hint", ""));
}
