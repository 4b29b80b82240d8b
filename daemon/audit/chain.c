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
/* More than all that a line adds to its entry. */
#define FRAMING 256

_Static_assert(CHAIN_VERSION == 1, "OPENING spells the version out");

struct chain_head chain_start(void)
{
	struct chain_head head = { 0 };

	memset(head.hash, '0', HEX);
	return head;
}

bool chain_append(struct chain_head *head, json_object *entry, struct buf *out)
{
	autofree char *text = text_to_utf8_json(json_text(entry));
	const char *members = text + strlen("{");
	size_t start = out->length;

	if (strlen(text) > CHAIN_MAX_LINE - FRAMING)
		return false;
	buf_printf(out, OPENING "%" PRIu64 ",\"time\":\"%s\",%.*s" PREV "%s\"", ++head->seq,
		   units_now().text, (int)strlen(members) - 1, members, head->hash);

	struct digest digest = digest_of(out->data + start, out->length - start);
	memcpy(head->hash, digest_hex(&digest), sizeof head->hash);
	buf_printf(out, HASH "%s\"}\n", head->hash);
	return true;
}

bool chain_read(const char *line, size_t length, struct chain_head *self, char prev[65])
{
	if (length < strlen(OPENING) + 1 + PREV_PART + HASH_PART ||
	    memcmp(line, OPENING, strlen(OPENING)))
		return false;

	const char *hash_part = line + length - HASH_PART, *prev_part = hash_part - PREV_PART;
	struct digest digest = digest_of(line, hash_part - line);
	if (memcmp(hash_part, HASH, strlen(HASH)) || memcmp(line + length - 2, "\"}", 2) ||
	    memcmp(hash_part + strlen(HASH), digest_hex(&digest), HEX) ||
	    memcmp(prev_part, PREV, strlen(PREV)))
		return false;

	/* The comma of PREV ends the number at the latest. */
	self->seq = strtoull(line + strlen(OPENING), NULL, 10);
	memcpy(self->hash, digest_hex(&digest), sizeof self->hash);
	memcpy(prev, prev_part + strlen(PREV), HEX);
	prev[HEX] = '\0';
	return true;
}
