#include "images/guest/init/net/dns.h"

#include <arpa/nameser.h>
#include <resolv.h>
#include <stdio.h>

#include "tests/unit/unit.h"

static uint8_t query[NS_PACKETSZ], reply[DNS_MAX_REPLY];

static size_t make_query(const char *name, int type)
{
	int size = res_mkquery(ns_o_query, name, ns_c_in, type, NULL, 0, NULL, query, sizeof query);

	assert_true(size > 0);
	return size;
}

static struct in6_addr address_of(const char *name)
{
	size_t size = dns_answer(query, make_query(name, ns_t_aaaa), reply);
	struct in6_addr address;

	memcpy(&address, reply + size - sizeof address, sizeof address);
	return address;
}

TEST(a_forgotten_address_stands_for_no_other_name)
{
	const struct in6_addr first = address_of("First.test");
	char name[32];

	for (int i = 1; i < DNS_MAX_NAMES; i++) {
		snprintf(name, sizeof name, "n%d.test", i);
		address_of(name);
	}
	assert_string_equal(dns_name_of(&first), "first.test");

	const struct in6_addr last = address_of("last.test");
	assert_string_equal(dns_name_of(&last), "last.test");
	assert_true(dns_is_made_up(&first));
	assert_null(dns_name_of(&first));
}

TEST(only_host_names_get_an_address)
{
	static const struct {
		const char *name;
		int type, code, answers;
	} cases[] = {
		{ "a.test", ns_t_a, ns_r_noerror, 1 },
		{ "a.test", ns_t_mx, ns_r_noerror, 0 },
		{ "a b.test", ns_t_a, ns_r_nxdomain, 0 },
		{ "a\\.b.test", ns_t_a, ns_r_nxdomain, 0 },
		{ "a.invalid", ns_t_a, ns_r_nxdomain, 0 },
		{ ".", ns_t_a, ns_r_nxdomain, 0 },
		{ "1.0.19.198.in-addr.arpa", ns_t_ptr, ns_r_nxdomain, 0 },
	};
	HEADER header;

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		assert_true(dns_answer(query, make_query(cases[i].name, cases[i].type), reply) > 0);
		memcpy(&header, reply, sizeof header);
		assert_int_equal(header.rcode, cases[i].code);
		assert_int_equal(ntohs(header.ancount), cases[i].answers);
	}

	const struct in6_addr local = address_of("app.localhost");
	assert_true(IN6_IS_ADDR_LOOPBACK(&local));
}

TEST(a_query_that_is_cut_short_gets_no_address)
{
	for (size_t size = make_query("some.long.name.test", ns_t_a) - 1; size > 0; size--) {
		autofree uint8_t *cut = memcpy(xcalloc(size, 1), query, size);

		assert_int_equal(dns_answer(cut, size, reply),
				 size < NS_HFIXEDSZ ? 0 : NS_HFIXEDSZ);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_forgotten_address_stands_for_no_other_name),
		cmocka_unit_test(only_host_names_get_an_address),
		cmocka_unit_test(a_query_that_is_cut_short_gets_no_address),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
