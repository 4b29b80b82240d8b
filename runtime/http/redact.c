#include "runtime/http/redact.h"

struct swap {
	char *hidden, *shown;
	size_t length; /* of `hidden` */
};

void swaps_add(struct swaps *swaps, const char *hidden, const char *shown)
{
	size_t length = strlen(hidden);

	if (length == 0)
		return;
	for (size_t i = 0; i < swaps->count; i++)
		if (streq(swaps->items[i].hidden, hidden))
			return;
	swaps->items = xreallocarray(swaps->items, swaps->count + 1, sizeof *swaps->items);
	swaps->items[swaps->count++] = (struct swap){ xstrdup(hidden), xstrdup(shown), length };
	swaps->starts[(uint8_t)hidden[0]] = true;
	swaps->longest = MAX(swaps->longest, length);
}

void swaps_free(struct swaps *swaps)
{
	for (size_t i = 0; i < swaps->count; i++) {
		free(swaps->items[i].hidden);
		free(swaps->items[i].shown);
	}
	free(swaps->items);
	*swaps = (struct swaps){ 0 };
}

/* The longest secret that the bytes start with. */
static const struct swap *match(const struct redactor *redactor, const char *bytes, size_t length)
{
	const struct swap *best = NULL;

	for (size_t set = 0; set < ARRAY_LEN(redactor->sets); set++) {
		for (size_t i = 0; i < redactor->sets[set]->count; i++) {
			const struct swap *swap = &redactor->sets[set]->items[i];

			if (swap->length <= length &&
			    memcmp(bytes, swap->hidden, swap->length) == 0 &&
			    (!best || swap->length > best->length))
				best = swap;
		}
	}
	return best;
}

void redact_piece(struct redactor *redactor, const char *bytes, size_t length,
		  enum redact_hold hold, struct buf *out)
{
	const struct swaps *first = redactor->sets[0], *second = redactor->sets[1];

	buf_add(&redactor->held, bytes, length);

	const char *text = buf_text(&redactor->held);
	size_t size = redactor->held.length, end = size, at = 0;
	size_t done = redactor->covered; /* what precedes it was passed on, or replaced */

	if (hold != REDACT_HOLD_NOTHING)
		end -= MIN(size, MAX(first->longest, second->longest));
	for (size_t i = end; hold == REDACT_HOLD_LINE && i < size; i++)
		if (text[i] == '\n' || text[i] == '\r')
			end = i + 1;
	/* Every position is tried, since a secret may begin inside another, or inside itself. */
	for (; at < end; at++) {
		if (!first->starts[(uint8_t)text[at]] && !second->starts[(uint8_t)text[at]])
			continue;

		const struct swap *swap = match(redactor, text + at, size - at);
		if (!swap || at + swap->length <= done)
			continue;
		if (at > done)
			buf_add(out, text + done, at - done);
		buf_add_text(out, swap->shown);
		done = at + swap->length;
	}
	if (at > done)
		buf_add(out, text + done, at - done);
	redactor->covered = done - MIN(done, at);
	buf_drop(&redactor->held, at);
}

void redact_whole(const struct redactor *redactor, const char *bytes, size_t length,
		  struct buf *out)
{
	struct redactor apart = { { redactor->sets[0], redactor->sets[1] } };

	redact_piece(&apart, bytes, length, REDACT_HOLD_NOTHING, out);
	redact_free(&apart);
}

void redact_free(struct redactor *redactor)
{
	buf_free(&redactor->held);
	redactor->covered = 0;
}
