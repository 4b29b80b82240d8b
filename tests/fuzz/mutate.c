/*
 * libFuzzer's mutations, kept off the parser's name. An input that is JSON is mostly changed a
 * value at a time, since few changes to its bytes would get past the syntax.
 */
#include "tests/fuzz/fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

#define MAX_PLACES 1024
#define MAX_STRING 512

/* A member of an object, or with no key an element of an array. */
struct place {
	json_object *parent, *value;
	const char *key;
	size_t index;
};

static struct place places[MAX_PLACES];
static size_t place_count;

static void add_children(json_object *parent)
{
	json_object_iter entry;

	JSON_FOREACH(item, parent)
		if (place_count < MAX_PLACES)
			places[place_count++] =
				(struct place){ parent, item.value, NULL, item.next - 1 };
	if (json_object_is_type(parent, json_type_object))
		json_object_object_foreachC(parent, entry) {
			if (place_count < MAX_PLACES)
				places[place_count++] =
					(struct place){ parent, entry.val, entry.key };
		}
}

static json_object *mutate_string(const char *text)
{
	uint8_t bytes[MAX_STRING];
	size_t size = strnlen(text, sizeof bytes);

	memcpy(bytes, text, size);
	size = LLVMFuzzerMutate(bytes, size, MIN(2 * size + 32, sizeof bytes));
	return json_object_new_string_len((char *)bytes, (int)size);
}

static json_object *mutate_value(json_object *value, json_object *other, unsigned *seed)
{
	static const char *const odd[] = {
		"null",
		"true",
		"false",
		"[]",
		"{}",
		"\"\"",
		"[null]",
		"[{}]",
		"0",
		"1",
		"-1",
		"0.5",
		"1e308",
		"2147483648",
		"4294967296",
		"65536",
		"-9223372036854775808",
		"9223372036854775807",
		"18446744073709551615",
	};
	json_object *copy = NULL;
	int64_t number = json_object_get_int64(value);
	unsigned choice = rand_r(seed) % 8;

	if (choice > 2 && json_object_is_type(value, json_type_string))
		return mutate_string(json_object_get_string(value));
	if (choice > 2 && json_object_is_type(value, json_type_int)) {
		LLVMFuzzerMutate((uint8_t *)&number, sizeof number, sizeof number);
		return json_object_new_int64(number);
	}
	if (choice % 2 && other && json_object_deep_copy(other, &copy, NULL) == 0)
		return copy;
	return json_tokener_parse(odd[rand_r(seed) % ARRAY_LEN(odd)]);
}

static void mutate_place(const struct place *place, const struct place *other, unsigned *seed)
{
	unsigned choice = rand_r(seed) % 8;

	if (choice == 0 && place->key) {
		json_object_object_del(place->parent, place->key);
	} else if (choice == 0) {
		json_object_array_del_idx(place->parent, place->index, 1);
	} else if (place->key) {
		autojson json_object *key = choice == 1 ? mutate_string(place->key) : NULL;

		json_object_object_add(place->parent, json_object_get_string(key) ?: place->key,
				       mutate_value(place->value, other->value, seed));
	} else {
		json_object_array_put_idx(place->parent,
					  choice < 3 ? json_length(place->parent) : place->index,
					  mutate_value(place->value, other->value, seed));
	}
}

/* Returns the new size, or 0 if it changed nothing. */
static size_t mutate_json(uint8_t *data, size_t size, size_t max_size, unsigned *seed)
{
	autofree char *text = xstrndup((char *)data, size);
	autojson json_object *root = json_tokener_parse(text);

	place_count = 0;
	add_children(root);
	for (size_t i = 0; i < place_count; i++)
		add_children(places[i].value);
	if (place_count == 0)
		return 0;

	const struct place *other = &places[rand_r(seed) % place_count];
	mutate_place(&places[rand_r(seed) % place_count], other, seed);

	const char *changed = json_text(root);
	size = strlen(changed);
	if (size > max_size)
		return 0;
	memcpy(data, changed, size);
	return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
	const struct buf *good = fuzz_accepted(rand_r(&seed));

	/* Most of a corpus is refused, and few changes to such an input get any further. */
	if (rand_r(&seed) % 2 && good->length > 0 && good->length <= max_size)
		memcpy(data, good->data, size = good->length);

	const uint8_t *blank = memchr(data, ' ', size);
	size_t name = blank ? blank + 1 - data : 0, changed = 0;

	if (name >= max_size)
		return size;
	if (size > name && data[name] == '{' && rand_r(&seed) % 4)
		changed = mutate_json(data + name, size - name, max_size - name, &seed);
	/* Growing slowly keeps inputs, and so the corpus, small. */
	return name + (changed
			       ?: LLVMFuzzerMutate(data + name, size - name,
						   MIN(size + size / 4 + 64, max_size) - name));
}
