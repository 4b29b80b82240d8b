#include "policy/grant_index.h"

#define FNV_BASIS UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)
/* The port under which a range of ports is filed. */
#define MANY_PORTS 0

/* Entries name their grant by serial, so a removal shifts nothing here. Links count from 1. */
struct entry {
	uint64_t serial;
	size_t next;
};

/* The entries that have one hash. Only grants choose hashes; a guest can merely look them up. */
struct slot {
	uint64_t hash;
	size_t first;
};

struct grant_index {
	struct slot *slots; /* a power of two of them, at most half in use */
	struct entry *entries;
	size_t slot_count, entry_count;
	size_t removals;
	bool prefixes[ADDRESS_BITS + 1]; /* the lengths that some range has */
};

struct search {
	const struct grant_set *set;
	const struct grant_query *query;
	grant_visitor *visit;
	void *context;
};

static uint64_t mix(uint64_t hash, const void *bytes, size_t length)
{
	for (size_t i = 0; i < length; i++)
		hash = (hash ^ ((const uint8_t *)bytes)[i]) * FNV_PRIME;
	return hash;
}

static uint64_t hash_text(const char *text)
{
	return mix(FNV_BASIS, text, strlen(text));
}

static uint64_t hash_range(const struct address_range *range)
{
	return mix(FNV_BASIS + range->bits, range->base.bytes, (range->bits + 7) / 8);
}

static uint64_t hash_place(uint64_t host, enum grant_shelf shelf, uint16_t port)
{
	return mix(host, (const uint8_t[]){ shelf, port >> 8, port & 0xff }, 3);
}

static struct slot *find_slot(const struct grant_index *index, uint64_t hash)
{
	size_t mask = index->slot_count - 1, at = (hash ^ hash >> 32) & mask;

	while (index->slots[at].first && index->slots[at].hash != hash)
		at = (at + 1) & mask;
	return &index->slots[at];
}

static void grow(struct grant_index *index)
{
	autofree struct slot *old = index->slots;
	size_t old_count = index->slot_count;

	index->slot_count = MAX(2 * old_count, 16);
	index->slots = xcalloc(index->slot_count, sizeof *index->slots);
	index->entries =
		xreallocarray(index->entries, index->slot_count / 2, sizeof *index->entries);
	for (size_t i = 0; i < old_count; i++)
		if (old[i].first)
			*find_slot(index, old[i].hash) = old[i];
}

static void file_under(struct grant_index *index, uint64_t hash, uint64_t serial)
{
	if (index->entry_count == index->slot_count / 2)
		grow(index);

	struct slot *slot = find_slot(index, hash);
	index->entries[index->entry_count++] = (struct entry){ serial, slot->first };
	*slot = (struct slot){ hash, index->entry_count };
}

/* The length of what every path that matches starts with: up to a slash, or the whole of it. */
static size_t fixed_length(const char *pattern)
{
	size_t length = strcspn(pattern, "*%");

	while (pattern[length] && pattern[length - 1] != '/')
		length--;
	return length;
}

static void file_destination(struct grant_index *index, const struct grant *grant,
			     const struct destination *to)
{
	enum grant_shelf shelf = to->path ? SHELF_RULE : SHELF_PLAIN;
	uint64_t host = to->host.numeric ? hash_range(&to->host.range)
					 : hash_text(to->host.text + (*to->host.text == '*'));

	if (grant->kind == GRANT_SECRET)
		shelf = SHELF_SECRET;
	if (to->host.numeric)
		index->prefixes[to->host.range.bits] = true;
	for (size_t i = 0; i < to->port_count; i++) {
		uint16_t port =
			to->ports[i].first == to->ports[i].last ? to->ports[i].first : MANY_PORTS;

		file_under(index, hash_place(host, shelf, port), grant->serial);
		if (to->path)
			file_under(index,
				   mix(hash_place(host, SHELF_PATH, port), to->path,
				       fixed_length(to->path)),
				   grant->serial);
	}
}

enum grant_shelf grant_index_shelf(enum grant_kind kind)
{
	static const enum grant_shelf shelves[GRANT_KINDS] = {
		[GRANT_MOUNT] = SHELF_MOUNT,
		[GRANT_ALLOW] = SHELF_NAME,
		[GRANT_SECRET] = SHELF_NAME,
		[GRANT_PUBLISH] = SHELF_PUBLISH,
	};

	return shelves[kind];
}

static void file_grant(struct grant_index *index, const struct grant *grant)
{
	file_under(index,
		   hash_place(hash_text(grant->name ?: ""), grant_index_shelf(grant->kind),
			      grant->port),
		   grant->serial);
	for (size_t i = 0; i < grant->destination_count; i++)
		file_destination(index, grant, &grant->destinations[i]);
}

void grant_index_free(struct grant_index **index)
{
	autofree struct grant_index *old = take(*index);

	if (old) {
		free(old->slots);
		free(old->entries);
	}
}

static void rebuild(struct grant_set *set)
{
	grant_index_free(&set->index);
	set->index = xcalloc(1, sizeof *set->index);
	grow(set->index);
	for (size_t i = 0; i < set->count; i++)
		file_grant(set->index, &set->grants[i]);
}

void grant_index_add(struct grant_set *set)
{
	if (set->index)
		file_grant(set->index, &set->grants[set->count - 1]);
	else
		rebuild(set);
}

/* Dead entries are passed over until there are enough of them to pay for a rebuild. */
void grant_index_note_removal(struct grant_set *set)
{
	if (set->index && ++set->index->removals > set->count / 16)
		rebuild(set);
}

static int by_serial(const void *serial, const void *grant)
{
	uint64_t a = *(const uint64_t *)serial, b = ((const struct grant *)grant)->serial;

	return (a > b) - (a < b);
}

static bool show(const struct search *search, uint64_t hash)
{
	const struct grant_set *set = search->set;

	for (size_t link = find_slot(set->index, hash)->first; link;) {
		const struct entry *entry = &set->index->entries[link - 1];
		const struct grant *grant =
			bsearch(&entry->serial, set->grants, set->count, sizeof *grant, by_serial);

		if (grant && search->visit(search->context, grant - set->grants))
			return true;
		link = entry->next;
	}
	return false;
}

static bool show_host(const struct search *search, uint64_t host)
{
	const struct grant_query *query = search->query;
	uint64_t hash = hash_place(host, query->shelf, query->port);

	if (query->shelf != SHELF_PATH)
		return show(search, hash) ||
		       show(search, hash_place(host, query->shelf, MANY_PORTS));
	if (!find_slot(search->set->index, hash_place(host, SHELF_RULE, query->port))->first)
		return false;
	for (const char *c = query->text; *c; c++) {
		hash = mix(hash, c, 1);
		if ((*c == '/' || !c[1]) && show(search, hash))
			return true;
	}
	return false;
}

/* The name, then each wildcard that covers it, down to "*", which is filed under "". */
static bool show_name(const struct search *search, const char *name)
{
	for (; *name; name = strchrnul(name + 1, '.'))
		if (show_host(search, hash_text(name)))
			return true;
	return show_host(search, hash_text(""));
}

static bool show_address(const struct search *search, const struct address *address)
{
	int widest = address_is_v4(address) ? ADDRESS_V4_PREFIX : 0;

	for (int bits = ADDRESS_BITS; bits >= widest; bits--) {
		if (!search->set->index->prefixes[bits])
			continue;

		struct address_range range = address_range_of(address, bits);
		if (show_host(search, hash_range(&range)))
			return true;
	}
	return false;
}

bool grant_index_search(const struct grant_set *set, const struct grant_query *query,
			grant_visitor *visit, void *context)
{
	const struct search search = { set, query, visit, context };

	if (!set->index) {
		for (size_t i = 0; i < set->count; i++)
			if (visit(context, i))
				return true;
		return false;
	}
	if (!query->host)
		return show(&search,
			    hash_place(hash_text(query->text ?: ""), query->shelf, query->port));
	return query->host->numeric ? show_address(&search, &query->host->range.base)
				    : show_name(&search, query->host->text);
}
