#include "runtime/oci/log.h"

#include <stdio.h>

#include "common/json.h"
#include "common/text.h"
#include "common/units.h"

static const char *file;
static bool is_json;

void log_open(const char *path, bool as_json)
{
	file = path;
	is_json = as_json;
}

/* An engine shows its user only this one message, so the hint goes into it. */
void log_entry(const char *level, const struct error *err)
{
	autoclose int fd = file ? open(file, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644) : -1;
	autofree char *whole =
		*err->hint ? xasprintf("%s (%s)", err->message, err->hint) : xstrdup(err->message);
	autofree char *text = text_escape(whole);
	autojson json_object *entry = json_object_new_object();

	if (fd < 0 || streq(level, "error"))
		error_print(err);
	json_set_string(entry, "level", level);
	json_set_string(entry, "msg", text);
	json_set_string(entry, "time", units_now().text);
	if (fd >= 0 && is_json)
		dprintf(fd, "%s\n", json_text(entry));
	else if (fd >= 0)
		dprintf(fd, "time=\"%s\" level=%s msg=%s\n", units_now().text, level,
			json_text(json_get(entry, "msg")));
}
