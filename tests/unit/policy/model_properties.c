/* Seeded random grants, node policies and spellings, held against a model that shares no code. */
#include <arpa/inet.h>
#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>

#include "policy/statement.h"
#include "tests/unit/policy/network.h"

#define ROUNDS 2000
#define GRANTS 4
#define PICK(array) ((array)[below(ARRAY_LEN(array))])

static unsigned short seed[3] = { 7, 8, 9 };

static unsigned below(size_t bound)
{
	return nrand48(seed) % bound;
}

/* A name or a wildcard; or else the addresses 11.0.0.first to 11.0.0.last. */
struct hosts {
	char text[32];
	bool numeric;
	unsigned first, last;
};

static struct hosts random_hosts(bool single)
{
	static const char *const names[] = { "a.test", "b.a.test", "ba.test", "c.b.a.test",
					     "a.test.b" };
	unsigned spare = single ? 0 : below(5), first = below(16) >> spare << spare;
	struct hosts hosts = { "", below(2), first, first + (1U << spare) - 1 };

	if (!hosts.numeric)
		snprintf(hosts.text, sizeof hosts.text, "%s%s", !single && below(2) ? "*." : "",
			 PICK(names));
	else if (spare)
		snprintf(hosts.text, sizeof hosts.text, "11.0.0.%u/%u", first, 32 - spare);
	else
		snprintf(hosts.text, sizeof hosts.text, "11.0.0.%u", first);
	return hosts;
}

static bool holds(const struct hosts *outer, const struct hosts *inner)
{
	if (outer->numeric != inner->numeric)
		return false;
	return outer->numeric ? outer->first <= inner->first && inner->last <= outer->last
			      : fnmatch(outer->text, inner->text, 0) == 0;
}

static char *respell(const struct hosts *host)
{
	if (host->numeric)
		return below(2) ? xasprintf("::FFFF:b00:%x", host->first) : xstrdup(host->text);

	char *text = xasprintf("%s%s", host->text, below(2) ? "." : "");
	for (char *c = text; *c; c++)
		*c = (char)(below(2) ? toupper((unsigned char)*c) : *c);
	return text;
}

TEST(a_flow_is_allowed_exactly_when_a_live_grant_names_it)
{
	int allowed = 0;

	for (int round = 0; round < ROUNDS; round++) {
		autoset struct grant_set set = { 0 };
		const struct hosts host = random_hosts(true);
		autofree char *spelled = respell(&host);
		const struct access *flow = FLOW(spelled, 1 + below(GRANTS + 2));
		const int64_t now = below(4);
		bool expected = false;

		for (unsigned first = 1; first <= GRANTS; first++) {
			const struct hosts hosts = random_hosts(false);
			const unsigned last = first + below(4);
			autofree char *text = xasprintf("%s:%u-%u", hosts.text, first, last);
			autogrant struct grant grant = grant_from("allow", text);
			struct error err;

			grant.lifetime_ms = below(4);
			assert_int_equal(grant_set_add(&set, &grant, 0, &err), 0);
			expected |= holds(&hosts, &host) && first <= flow->port &&
				    flow->port <= last &&
				    (!grant.lifetime_ms || now < (int64_t)grant.lifetime_ms);
		}
		assert_int_equal(policy_decide(&set, flow, now).allowed, expected);
		allowed += expected;

		const struct question question = { flow, now, host_pattern_of(host.text) };
		const struct finding lie = { DECISION_GRANTED, below(GRANTS + 1), below(2) };
		assert_true(expected || !cover_decide(&set, &question, lie).allowed);
	}
	assert_in_range(allowed, ROUNDS / 20, ROUNDS / 2);
}

TEST(hosts_are_admitted_exactly_when_the_node_allows_and_does_not_deny_them)
{
	int admitted = 0;

	for (int round = 0; round < ROUNDS; round++) {
		const struct hosts one = random_hosts(false), two = random_hosts(false),
				   ban = random_hosts(true), asked = random_hosts(below(2));
		autofree char *text =
			xasprintf("{network: {allowed: ['%s', '%s'], denied: ['%s']}}", one.text,
				  two.text, ban.text);
		autonode struct node_policy *node = node_with(text, &facts);
		autogrant struct grant grant = grant_from("allow", asked.text);
		bool expected =
			(holds(&one, &asked) || holds(&two, &asked)) && !holds(&asked, &ban);
		struct error err;

		assert_int_equal(permit_grant(node, &grant, 0), expected);
		assert_int_equal(policy_admit_grant(node, &grant, &err) == 0, expected);
		admitted += expected;
	}
	assert_in_range(admitted, ROUNDS / 20, ROUNDS / 2);
}

/* Whatever a name resolves to is only decided on here; nothing is dialled. */
TEST(no_wrapping_lets_a_name_lead_to_an_address_that_is_not_public)
{
	static const uint8_t prefixes[][2] = { { 127, 0 },  { 127, 9 },   { 10, 1 }, { 169, 254 },
					       { 172, 31 }, { 192, 168 }, { 11, 0 } };
	static const char *const wrappings[][2] = {
		{ "::ffff:", "" }, { "::", "" }, { "64:ff9b::", "" }, { "2002:", "::1" }
	};
	autoset struct grant_set set = set_of("{allow: ['*', '0.0.0.0/0', '[::/0]']}");
	autonode struct node_policy *node = node_with(NULL, &facts);
	const struct host_network host = { node_policy_network(node) };

	for (int round = 0; round < ROUNDS; round++) {
		const uint8_t *prefix = PICK(prefixes);
		const char *const *wrapping = PICK(wrappings);
		autofree char *text = xasprintf("%s%02x%02x:%x%s", wrapping[0], prefix[0],
						prefix[1], below(0x10000), wrapping[1]);
		struct address address;

		assert_int_equal(inet_pton(AF_INET6, text, address.bytes), 1);
		if (policy_decide_address(&set, FLOW("a.test", 443), &address, &host, 0).allowed !=
		    (prefix[0] == 11))
			fail_msg("%s", text);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_flow_is_allowed_exactly_when_a_live_grant_names_it),
		cmocka_unit_test(
			hosts_are_admitted_exactly_when_the_node_allows_and_does_not_deny_them),
		cmocka_unit_test(no_wrapping_lets_a_name_lead_to_an_address_that_is_not_public),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
