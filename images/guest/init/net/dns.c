#include "images/guest/init/net/dns.h"

#include <arpa/nameser.h>
#include <ctype.h>
#include <sys/queue.h>

#define MAX_NAME 253
#define TTL_SECONDS 60
/* A few may be looked up while the rest are saved. Their addresses then stand for nothing. */
#define UNSAVED_NAMES 1024
#define NUMBER_AT (sizeof(struct in6_addr) - sizeof(uint16_t))

struct name {
	LIST_ENTRY(name) bucket;
	uint16_t number;
	char text[];
};

/* There are more numbers than slots, so that a forgotten name's address long stands for nothing. */
static struct name *slots[DNS_MAX_NAMES];
static LIST_HEAD(bucket, name) buckets[512];
static uint16_t last;

static uint16_t number_of(const char *text)
{
	struct name *name;
	size_t hash = 0;

	for (const char *at = text; *at; at++)
		hash = hash * 31 + (uint8_t)*at;

	struct bucket *bucket = &buckets[hash % ARRAY_LEN(buckets)];
	LIST_FOREACH(name, bucket, bucket)
		if (streq(name->text, text))
			return name->number;

	name = xcalloc(1, sizeof *name + strlen(text) + 1);
	name->number = ++last;
	memcpy(name->text, text, strlen(text) + 1);
	LIST_INSERT_HEAD(bucket, name, bucket);

	autofree struct name *oldest = slots[last % DNS_MAX_NAMES];
	if (oldest)
		LIST_REMOVE(oldest, bucket);
	slots[last % DNS_MAX_NAMES] = name;
	return last;
}

void dns_save(struct buf *out)
{
	for (size_t age = DNS_MAX_NAMES; age-- > 0;) {
		const struct name *name = slots[(uint16_t)(last - age) % DNS_MAX_NAMES];

		if (name)
			buf_printf(out, "%u %s\n", name->number, name->text);
	}
}

void dns_load(char *saved)
{
	for (char *line, *text; (line = strsep(&saved, "\n")) && (text = strchr(line, ' '));) {
		last = strtoul(line, NULL, 10) - 1;
		number_of(text + 1);
	}
	last += UNSAVED_NAMES;
}

bool dns_is_made_up(const struct in6_addr *address)
{
	const struct in6_addr base = ADDRESS_OF_NAMES(address_is_v4(address));

	return memcmp(address, &base, NUMBER_AT) == 0;
}

const char *dns_name_of(const struct in6_addr *address)
{
	uint16_t number = ntohs(address->s6_addr16[NUMBER_AT / 2]);
	const struct name *name = slots[number % DNS_MAX_NAMES];

	return dns_is_made_up(address) && name && name->number == number ? name->text : NULL;
}

/*
 * Returns where the question's name ends, or 0 if it is malformed. `text` gets it in lower case, or
 * is left empty if no host could have it.
 */
static size_t read_name(const uint8_t *query, size_t size, char text[MAX_NAME + 2])
{
	size_t at = NS_HFIXEDSZ, length = 0;
	bool usable = true;

	while (at < size && query[at]) {
		size_t label = query[at++];

		if (label > NS_MAXLABEL || label > size - at || length + label > MAX_NAME)
			return 0;
		for (; label > 0; label--, at++) {
			usable &= isalnum(query[at]) || query[at] == '-' || query[at] == '_';
			text[length++] = (char)tolower(query[at]);
		}
		text[length++] = '.';
	}
	text[usable && length ? length - 1 : 0] = '\0';
	return at + 1;
}

static struct in6_addr address_of(const char *name, const char *top_level, bool v4)
{
	struct in6_addr address = ADDRESS_OF_NAMES(v4);

	if (!streq(top_level, "localhost"))
		address.s6_addr16[NUMBER_AT / 2] = htons(number_of(name));
	else if (v4)
		address.s6_addr32[3] = htonl(INADDR_LOOPBACK);
	else
		address = in6addr_loopback;
	return address;
}

/* Returns the size of the record, whose name points back at the question's. */
static size_t write_record(uint8_t *out, uint8_t type, struct in6_addr address)
{
	const uint8_t size = address_size(&address);
	const uint8_t start[] = {
		NS_CMPRSFLGS, NS_HFIXEDSZ, 0, type, 0, ns_c_in, 0, 0, 0, TTL_SECONDS, 0, size,
	};

	memcpy(mempcpy(out, start, sizeof start), address_bytes(&address), size);
	return sizeof start + size;
}

size_t dns_answer(const uint8_t *query, size_t size, uint8_t reply[DNS_MAX_REPLY])
{
	char name[MAX_NAME + 2];
	HEADER asked;

	if (size < sizeof asked)
		return 0;
	memcpy(&asked, query, sizeof asked);
	if (asked.qr)
		return 0;

	HEADER header = {
		.id = asked.id, .qr = 1, .opcode = asked.opcode, .rd = asked.rd, .ra = 1
	};
	size_t end = read_name(query, size, name);
	if (asked.opcode != ns_o_query || ntohs(asked.qdcount) != 1 || !end ||
	    end + NS_QFIXEDSZ > size) {
		header.rcode = asked.opcode == ns_o_query ? ns_r_formerr : ns_r_notimpl;
		memcpy(reply, &header, sizeof header);
		return sizeof header;
	}

	const char *dot = strrchr(name, '.'), *top_level = dot ? dot + 1 : name;
	unsigned type = query[end] << 8 | query[end + 1];

	end += NS_QFIXEDSZ;
	memcpy(reply, query, end);
	header.qdcount = asked.qdcount;
	if (!*name || type == ns_t_ptr || streq(top_level, "invalid")) {
		header.rcode = ns_r_nxdomain;
	} else if (type == ns_t_a || type == ns_t_aaaa) {
		header.ancount = htons(1);
		end += write_record(reply + end, type, address_of(name, top_level, type == ns_t_a));
	}
	memcpy(reply, &header, sizeof header);
	return end;
}
