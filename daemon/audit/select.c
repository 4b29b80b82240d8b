#include "daemon/audit/select.h"

#include "common/short_id.h"

static bool is_of_kind(struct chain_text kind, const char *kinds)
{
	for (const char *wanted = kinds;; wanted++) {
		size_t length = strcspn(wanted, ",");

		if (length <= kind.length && !memcmp(wanted, kind.text, length) &&
		    (length == kind.length || kind.text[length] == '.'))
			return true;
		wanted += length;
		if (!*wanted)
			return false;
	}
}

/* Times have one length and one zone, so they sort as text. */
static bool is_before(struct chain_text time, const char *other)
{
	return strncmp(time.text, other, time.length) < 0;
}

static bool is_wanted(const struct chain_label *label, const struct selection *selection)
{
	return label->seq > selection->after &&
	       (!selection->sandbox || chain_text_is(label->sandbox, selection->sandbox) ||
		chain_text_is(label->name, selection->sandbox) ||
		short_id_matches(label->name.text, label->name.length, selection->sandbox)) &&
	       (!selection->kinds || is_of_kind(label->kind, selection->kinds)) &&
	       (!selection->since || !is_before(label->happened, selection->since)) &&
	       (!selection->until || is_before(label->happened, selection->until));
}

int select_next(struct reader *reader, const struct selection *selection, struct error *err)
{
	bool picky = selection->sandbox || selection->kinds || selection->since || selection->until;
	struct chain_label label;
	int result;

	while ((result = reader_next(reader, err)) > 0) {
		if (!chain_peek(reader->line, reader->length, &label)) {
			if (!picky)
				return 1;
		} else if (selection->through && label.seq > selection->through) {
			return 0;
		} else if (is_wanted(&label, selection)) {
			return 1;
		}
	}
	return result;
}
