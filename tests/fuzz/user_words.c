/* Fuzzes the single words that users type. Each has one spelling, which must read back. */
#include <arpa/inet.h>

#include "common/moment.h"
#include "common/mount_options.h"
#include "common/options.h"
#include "common/strv.h"
#include "images/reference.h"
#include "policy/ceiling.h"
#include "policy/url_path.h"
#include "tests/fuzz/fuzz.h"

FUZZ(address)
{
	struct address_range range, again;

	if (fuzz_refused(address_range_parse(in->text, &range, err), err))
		return false;
	EXPECT_OK(address_range_parse(address_range_format(&range).text, &again, err));
	EXPECT(range.bits == again.bits && address_equal(&range.base, &again.base));
	EXPECT(range.bits <= ADDRESS_BITS && address_range_holds(&range, &range.base));
	EXPECT(!address_is_loopback(&range.base) ||
	       address_classify(&range.base).class == ADDRESS_LOCAL);
	return true;
}

/* What passes as a name must not be a number to glibc. */
FUZZ(hostname)
{
	char host[HOSTNAME_SIZE], again[HOSTNAME_SIZE];
	struct address address;
	struct in_addr number;

	if (!hostname_normalise(in->text, host))
		return false;
	EXPECT(hostname_normalise(host, again));
	fuzz_expect_same(host, again);
	EXPECT_SAYING(address_parse(host, &address) || !inet_aton(host, &number), host);
	return true;
}

/* A pattern, a blank and a path. */
FUZZ(url_pattern)
{
	autofree char *text = fuzz_piece(in, ' '), *pattern = NULL, *again = NULL, *path = NULL;

	if (fuzz_refused(url_path_parse_pattern(text, &pattern, err), err))
		return false;
	EXPECT_OK(url_path_parse_pattern(pattern, &again, err));
	fuzz_expect_same(pattern, again);
	if (url_path_normalise(in->bytes, in->size, &path, err) < 0)
		return false;

	autofree char *exact = url_path_to_pattern(path);
	EXPECT_SAYING(url_path_matches(exact, path), exact);
	return url_path_matches(pattern, path);
}

FUZZ(units)
{
	static const struct quantity *const quantities[] = {
		&quantity_size, &quantity_cpus, &quantity_duration, &quantity_count, &quantity_rate,
	};
	int signal = units_parse_signal(in->text);
	bool accepted = signal >= 0;
	uint64_t amount, again;

	EXPECT(signal >= -1 && signal <= 64);
	for (size_t i = 0; i < ARRAY_LEN(quantities); i++) {
		if (fuzz_refused(quantity_from_text(quantities[i], in->text, &amount, err), err))
			continue;
		EXPECT_OK(quantities[i]->parse(quantities[i]->format(amount).text, &again, err));
		EXPECT(amount > 0 && amount == again);
		accepted = true;
	}
	return accepted;
}

FUZZ(moment)
{
	struct units_text moment, again;

	if (fuzz_refused(moment_parse(in->text, &moment, err), err))
		return false;
	EXPECT_SAYING(strlen(moment.text) == strlen(units_now().text), moment.text);
	EXPECT_OK(moment_parse(moment.text, &again, err));
	fuzz_expect_same(moment.text, again.text);
	return true;
}

/* Its parts go into URLs and file names. */
FUZZ(reference)
{
	struct image_reference reference;
	struct image_name again;

	if (fuzz_refused(image_reference_parse(in->text, "a.test", &reference, err), err))
		return false;
	EXPECT_OK(image_name_parse(reference.name.text, &again, err));
	fuzz_expect_same(reference.name.text, again.text);

	autofree char *url =
		xasprintf("/%s/%s/%s/", reference.host, reference.repository, reference.version);
	EXPECT_SAYING(!strpbrk(url, " ?#%@\\") && !strstr(url, "//") && !strstr(url, "/../"), url);
	fuzz_expect_printable(url, strlen(url), "");
	return true;
}

/* Options that were passed on are not known the second time either. */
FUZZ(mount_options)
{
	autobuf struct buf data = { 0 }, again = { 0 };
	struct mount_options options = mount_options_split(in->text, &data);

	EXPECT(mount_options_split(buf_text(&data), &again).flags == 0);
	fuzz_expect_same(buf_text(&data), buf_text(&again));
	return options.flags;
}

FUZZ(command_line)
{
	static const struct option_spec group[] = {
		{ "env", 'e', "NAME" }, { "name", 0, "NAME" }, { "tty", 't' }, { "json" }, { NULL },
	};
	enum options_end end = fuzz_number(in, 1) % 2;
	CLEANUP(options_free) struct options options = { 0 };
	autostrv char **words = xcalloc(1, sizeof *words);

	while (in->size > 0) {
		autofree char *word = fuzz_piece(in, ' ');

		strv_add(&words, word);
	}
	if (fuzz_refused(options_parse(words, (const struct option_spec *[]){ group, NULL }, end,
				       &options, err),
			 err))
		return false;
	EXPECT(options.arg_count == strv_length(options.args));
	STRV_FOREACH(arg, options.args)
		EXPECT(strv_contains(words, *arg));
	EXPECT(!*(options_get(&options, "tty") ?: ""));
	return true;
}
