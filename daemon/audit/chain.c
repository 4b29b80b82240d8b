#include "daemon/audit/chain.h"

#include <inttypes.h>

#include "common/text.h"
#include "common/units.h"
#include "images/digest.h"

#define HEX 64
#define OPENING "{\"v\":1,\"seq\":"
#define PREV ",\"prev\":\""
#define HASH ",\"hash\":\""
#define HASH_PART (strlen(HASH) + HEX + strlen("\"}"))
#define PREV_PART (strlen(PREV) + HEX + strlen("\""))
#define HAPPENED ",\"happened\":\""
#define HAPPENED_PART (strlen(HAPPENED) + strlen("2000-01-01T00:00:00.000000Z\""))
/* More than all that a line adds to its entry. */
#define FRAMING 256

_Static_assert(CHAIN_VERSION == 1, "OPENING spells the version out");

struct chain_head chain_start(void)
{
	struct chain_head head = { 0 };

	memset(head.hash, '0', HEX);
	return head;
}

static bool is_plain(const char *text)
{
	while (*text >= ' ' && *text <= '~')
		text++;
	return !*text;
}

bool chain_append(struct chain_head *head, const char *entry, struct buf *out)
{
	autofree char *cleaned = is_plain(entry) ? NULL : text_to_utf8_json(entry);
	const char *text = cleaned ?: entry;
	const char *members = text + strlen("{");
	size_t start = out->length;

	if (strlen(text) > CHAIN_MAX_LINE - FRAMING)
		return false;
	buf_printf(out, OPENING "%" PRIu64 ",\"time\":\"%s\",", ++head->seq, units_now().text);
	buf_add(out, members, strlen(members) - strlen("}"));
	buf_printf(out, PREV "%s\"", head->hash);

	struct digest digest = digest_of(out->data + start, out->length - start);
	memcpy(head->hash, digest_hex(&digest), sizeof head->hash);
	buf_printf(out, HASH "%s\"}\n", head->hash);
	return true;
}

/* With the comma of PREV in place, the number ends within the line. */
static bool has_frame(const char *line, size_t length)
{
	return length >= strlen(OPENING) + 1 + PREV_PART + HASH_PART &&
	       !memcmp(line, OPENING, strlen(OPENING)) &&
	       !memcmp(line + length - HASH_PART - PREV_PART, PREV, strlen(PREV));
}

bool chain_read(const char *line, size_t length, struct chain_head *self, char prev[65])
{
	if (!has_frame(line, length))
		return false;

	const char *hash_part = line + length - HASH_PART, *prev_part = hash_part - PREV_PART;
	struct digest digest = digest_of(line, hash_part - line);
	if (memcmp(hash_part, HASH, strlen(HASH)) || memcmp(line + length - 2, "\"}", 2) ||
	    memcmp(hash_part + strlen(HASH), digest_hex(&digest), HEX))
		return false;

	self->seq = strtoull(line + strlen(OPENING), NULL, 10);
	memcpy(self->hash, digest_hex(&digest), sizeof self->hash);
	memcpy(prev, prev_part + strlen(PREV), HEX);
	prev[HEX] = '\0';
	return true;
}

/* Moves past a member whose value is a string, if it comes next. `opening` ends with its quote. */
static struct chain_text peek_member(const char **at, const char *end, const char *opening)
{
	size_t length = strlen(opening);

	if ((size_t)(end - *at) <= length || memcmp(*at, opening, length))
		return (struct chain_text){ "" };

	const char *value = *at + length, *quote = memchr(value, '"', end - value);
	if (!quote)
		return (struct chain_text){ "" };
	*at = quote + 1;
	return (struct chain_text){ value, quote - value };
}

bool chain_peek(const char *line, size_t length, struct chain_label *label)
{
	if (!has_frame(line, length))
		return false;

	const char *end = line + length - HASH_PART - PREV_PART;
	char *after_number;
	label->seq = strtoull(line + strlen(OPENING), &after_number, 10);

	const char *at = after_number;
	label->time = peek_member(&at, end, ",\"time\":\"");
	label->kind = peek_member(&at, end, ",\"kind\":\"");
	label->sandbox = peek_member(&at, end, ",\"sandbox\":\"");
	label->name = peek_member(&at, end, ",\"name\":\"");
	label->links = (struct chain_text){ end, PREV_PART + HASH_PART };

	at = (size_t)(end - at) >= HAPPENED_PART ? end - HAPPENED_PART : end;
	label->happened = peek_member(&at, end, HAPPENED);
	if (label->happened.length == 0)
		label->happened = label->time;
	return true;
}

bool chain_text_is(struct chain_text piece, const char *text)
{
	return piece.length == strlen(text) && !memcmp(piece.text, text, piece.length);
}
