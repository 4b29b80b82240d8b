/*
 * Whether an address, a host, a port or a URL is one that a pattern stands for. Each function is
 * declared beside its type, and is here because it is proved.
 */
#include "policy/statement.h"
#include "policy/url_path.h"

#define ADDRESS_BYTES (ADDRESS_BITS / 8)

/*@ assigns \nothing; ensures \result <==> is_v4(address); */
bool address_is_v4(const struct address *address)
{
	/*@ loop invariant 0 <= i <= 12;
	    loop invariant \forall integer k;
		0 <= k < i ==> address->bytes[k] == (k < 10 ? 0 : 0xff);
	    loop assigns i; */
	for (int i = 0; i < ADDRESS_V4_PREFIX / 8; i++)
		if (address->bytes[i] != (i < 10 ? 0 : 0xff))
			return false;
	return true;
}

/*@ assigns \nothing; ensures \result <==> same_address(a, b); */
bool address_equal(const struct address *a, const struct address *b)
{
	/*@ loop invariant 0 <= i <= ADDRESS_BYTES;
	    loop invariant \forall integer k; 0 <= k < i ==> a->bytes[k] == b->bytes[k];
	    loop assigns i; */
	for (int i = 0; i < ADDRESS_BYTES; i++)
		if (a->bytes[i] != b->bytes[i])
			return false;
	return true;
}

/*@ assigns \nothing; ensures \result == leading(byte, bits); */
static int leading_bits(uint8_t byte, int64_t bits)
{
	return bits <= 0 ? 0 : bits >= 8 ? byte : byte >> (8 - bits);
}

/*@ assigns \nothing; ensures \result <==> in_range(address, range); */
bool address_range_holds(const struct address_range *range, const struct address *address)
{
	/*@ loop invariant 0 <= i <= ADDRESS_BYTES;
	    loop invariant \forall integer k; 0 <= k < i ==>
		leading(address->bytes[k], range->bits - 8 * k) ==
		leading(range->base.bytes[k], range->bits - 8 * k);
	    loop assigns i; */
	for (int64_t i = 0; i < ADDRESS_BYTES; i++)
		if (leading_bits(address->bytes[i], range->bits - 8 * i) !=
		    leading_bits(range->base.bytes[i], range->bits - 8 * i))
			return false;
	return address_is_v4(address) == address_is_v4(&range->base);
}

/*@ assigns \nothing; ensures \result <==> names(pattern, name); */
static bool is_named(const char *pattern, const char *name)
{
	int n = 1;

	if (pattern[0] != '*')
		return core_path_equal(pattern, name);
	/*@ loop invariant 1 <= n <= CORE_PATH_MAX && agree(name, name, n - 1);
	    loop invariant \forall integer k; 0 < k < n ==> !same(name + k, pattern + 1);
	    loop assigns n; */
	for (; n < CORE_PATH_MAX && name[n - 1] != '\0'; n++) {
		/*@ assert agree(name, name, n); */
		if (core_path_equal(name + n, pattern + 1))
			return true;
	}
	/*@ assert \forall integer k; agree(name, name, k) ==> k < n; */
	return false;
}

/*@ assigns \nothing; ensures \result <==> includes(outer, inner); */
bool host_pattern_covers(const struct host_pattern *outer, const struct host_pattern *inner)
{
	if (outer->numeric || inner->numeric)
		return outer->numeric && inner->numeric && outer->range.bits <= inner->range.bits &&
		       address_range_holds(&outer->range, &inner->range.base);
	return is_named(outer->text, inner->text);
}

/*@ assigns \nothing;
    ensures \result != \null ==>
	\exists integer i; 0 <= i < list->count && includes(list->patterns + i, pattern); */
const struct host_pattern *host_list_find(const struct host_list *list,
					  const struct host_pattern *pattern)
{
	/*@ loop assigns i; */
	for (size_t i = 0; i < list->count; i++)
		if (host_pattern_covers(&list->patterns[i], pattern))
			return &list->patterns[i];
	return NULL;
}

/*@ assigns \nothing; ensures \result <==> listed(list, address, bits); */
bool host_list_holds(const struct host_list *list, const struct address *address, unsigned bits)
{
	const struct host_pattern *patterns = list->patterns;

	/*@ loop invariant i <= list->count;
	    loop invariant \forall integer k; 0 <= k < i ==> !(patterns[k].numeric &&
		patterns[k].range.bits >= bits && in_range(address, &patterns[k].range));
	    loop assigns i; */
	for (size_t i = 0; i < list->count; i++)
		if (patterns[i].numeric && patterns[i].range.bits >= bits &&
		    address_range_holds(&patterns[i].range, address))
			return true;
	return false;
}

/*@ assigns \nothing; ensures \result ==> has_port(destination, protocol, port); */
bool destination_has_port(const struct destination *destination, int protocol, uint16_t port)
{
	/*@ loop assigns i; */
	for (size_t i = 0; i < destination->port_count && i < DESTINATION_MAX_PORT_RANGES; i++)
		if (port >= destination->ports[i].first && port <= destination->ports[i].last)
			return protocol == destination->protocol;
	return false;
}

/*@ assigns \nothing; ensures \result ==> item_at(at, word); */
static bool is_item(const char *at, const char *word)
{
	int n = 0;

	/*@ loop invariant agree(at, word, n); loop assigns n; */
	while (n < CORE_PATH_MAX - 1 && at[n] != '\0' && at[n] != ',' && at[n] == word[n])
		n++;
	return word[n] == '\0' && (at[n] == '\0' || at[n] == ',');
}

/*@ assigns \nothing;
    ensures \result ==> destination->methods == \null || has_item(destination->methods, method); */
bool destination_has_method(const struct destination *destination, const char *method)
{
	const char *list = destination->methods;

	if (!list)
		return true;
	/*@ loop invariant agree(list, list, n); loop assigns n; */
	for (int n = 0; n < CORE_PATH_MAX - 1 && list[n] != '\0'; n++)
		if ((n == 0 || list[n - 1] == ',') && is_item(list + n, method))
			return true;
	return false;
}

/*@ assigns \nothing; ensures \result ==> url_fits(pattern, path); */
bool url_path_matches(const char *pattern, const char *path)
{
	const char *p = pattern, *s = path;

	/*@ loop invariant url_fits(p, s) ==> url_fits(pattern, path); loop assigns p, s; */
	while (*p) {
		if (*p == '*') {
			if (!p[1])
				return true;
			if (*s == '\0' || *s == '/')
				p++;
			else
				s++;
		} else if (*s == '*' && p[0] == '%' && p[1] == '2' && p[2] == 'A') {
			p += 3;
			s++;
		} else if (*p == *s) {
			p++;
			s++;
		} else {
			return false;
		}
	}
	return !*s;
}
