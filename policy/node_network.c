#include "policy/node_network.h"

#include <ctype.h>
#include <strings.h>

#include "common/buf.h"
#include "common/strv.h"
#include "policy/config.h"
#include "policy/destination.h"
#include "policy/path.h"
#include "policy/preset.h"

const struct json_key node_network_keys[] = {
	{ "allowed", JSON_ANY },
	{ "denied", JSON_ANY },
	{ "private", JSON_ANY },
	{ "publish", JSON_ANY },
	{ "proxy", JSON_ANY },
	{ "ca_files", JSON_STRINGS },
	{ NULL },
};

const struct json_key node_proxy_keys[] = {
	{ "url", JSON_STRING, true },
	{ "credentials_file", JSON_STRING },
	{ "bypass", JSON_STRINGS },
	{ NULL },
};

static const struct list_form {
	const char *key;
	size_t offset; /* in struct node_network */
	bool numeric, private;
	const char *shipped[4];
} lists[] = {
	{ "allowed", offsetof(struct node_network, allowed), .shipped = { "*", "0.0.0.0/0", "::/0" } },
	{ "denied", offsetof(struct node_network, denied) },
	{ "private", offsetof(struct node_network, private_ranges), true, true },
	{ "publish", offsetof(struct node_network, publish), true, .shipped = { "127.0.0.0/8", "::1" } },
}, bypass_form = { "bypass" };

static struct host_list *list_of(const struct node_network *network, const struct list_form *form)
{
	return (struct host_list *)((char *)network + form->offset);
}

static void free_list(struct host_list *list)
{
	for (size_t i = 0; i < list->count; i++)
		free(list->patterns[i].text);
	free(list->patterns);
}

void node_network_free(struct node_network *network)
{
	for (size_t i = 0; i < ARRAY_LEN(lists); i++)
		free_list(list_of(network, &lists[i]));
	free_list(&network->proxy.bypass);
	free(network->proxy.host);
	free(network->proxy.credentials);
	free(network->proxy.credentials_file);
	strv_free(&network->ca_files);
	*network = (struct node_network){ 0 };
}

static int check_pattern(const struct list_form *form, const struct host_pattern *pattern,
			 struct error *err)
{
	const struct address_range *range = &pattern->range;

	if (form->numeric && !pattern->numeric)
		return error_set(err, EINVAL, "%s is not an address or a range", pattern->text);
	if (!form->private || (address_classify(&range->base).class == ADDRESS_PRIVATE &&
			       address_range_names(range, &range->base)))
		return 0;
	error_set(err, EINVAL, "%s is not within a private range", pattern->text);
	return error_hint(err, "write one such as 10.0.0.0/8; to let launches ask for a loopback "
			       "or link-local address, name it in \"allowed\"");
}

static int add_pattern(struct host_list *list, const struct list_form *form, const char *text,
		       struct error *err)
{
	struct host_pattern pattern;

	if (list->count >= NODE_MAX_HOSTS) {
		error_set(err, E2BIG, "more than the limit of %d hosts", NODE_MAX_HOSTS);
		return error_hint(err, "cover several of them with a wildcard or a range");
	}
	if (host_pattern_parse(text, &pattern, err) < 0)
		return strchr(text, ':')
			       ? error_hint(err, "write a name, a wildcard, an address or "
						 "a range, with no port or scheme")
			       : -err->code;
	list->patterns = xreallocarray(list->patterns, list->count + 1, sizeof pattern);
	list->patterns[list->count++] = pattern;
	return check_pattern(form, &pattern, err);
}

static int add_entry(struct host_list *list, const struct list_form *form, const char *text,
		     struct error *err)
{
	if (!text || strchr(text, '@'))
		return error_set(err, EINVAL, "expected a host in quotes, with no user");

	/* NO_PROXY spells a wildcard with a dot alone. */
	autofree char *entry =
		xasprintf("%s%s", form == &bypass_form && *text == '.' ? "*" : "", text);
	const struct preset *preset = preset_find(entry);
	if (!preset)
		return add_pattern(list, form, entry, err);
	for (const char *const *to = preset->destinations; *to; to++) {
		autofree char *host = xstrndup(*to, strcspn(*to, ":"));

		if (add_pattern(list, form, host, err) < 0)
			return -err->code;
	}
	return 0;
}

static int read_list(json_object *section, const struct list_form *form, struct host_list *list,
		     struct error *err)
{
	json_object *array;

	if (config_get_list(section, form->key, &array, err) < 0)
		return -err->code;
	if (!array && *form->shipped && json_object_object_get_ex(section, form->key, NULL)) {
		error_set(err, EINVAL, "null could mean none or what ships");
		error_hint(err, "write [] for none, or leave the key out");
		return config_blame_key(section, form->key, err);
	}
	for (const char *const *text = form->shipped; !array && *text; text++)
		if (add_pattern(list, form, *text, err) < 0)
			return -err->code;
	JSON_FOREACH(item, array)
		if (add_entry(list, form, config_string(item.value), err) < 0)
			return config_blame_item(&item, err);
	return 0;
}

/* NULL if it is badly encoded, or has a control character. */
static char *decode_credentials(const char *at, const char *end)
{
	autobuf struct buf text = { 0 };

	if (!memchr(at, ':', end - at))
		return NULL;
	for (; at < end; at++) {
		unsigned char c = *at;

		if (c == '%') {
			if (!isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2]))
				return NULL;
			c = strtol((const char[]){ at[1], at[2], '\0' }, NULL, 16);
			at += 2;
		}
		if (iscntrl(c))
			return NULL;
		buf_add(&text, &c, 1);
	}
	return buf_take_text(&text);
}

/* Any part of a bad URL may be a password, so the error quotes none. */
static int parse_proxy_url(const char *url, struct node_proxy *proxy, struct error *err)
{
	autodestination struct destination to = { 0 };
	bool valid = strncasecmp(url, "http://", strlen("http://")) == 0;

	if (valid) {
		const char *start = url + strlen("http://"), *at = strrchr(start, '@');
		autofree char *bare = xasprintf("http://%s", at ? at + 1 : start);

		proxy->credentials = at ? decode_credentials(start, at) : NULL;
		valid = (!at || proxy->credentials) && destination_parse(bare, &to, err) == 0 &&
			!to.path && host_pattern_is_single(&to.host);
	}
	if (!valid) {
		error_set(err, EINVAL, "this is not the URL of an HTTP proxy");
		return error_hint(err, "write http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, "
				       "with %%25 for a %%; https and socks are not supported");
	}
	proxy->host = take(to.host.text);
	proxy->port = to.ports[0].first;
	return 0;
}

static int read_proxy(json_object *section, struct node_proxy *proxy, struct error *err)
{
	json_object *object = json_get(section, "proxy");
	const char *file = json_get_string(object, "credentials_file", NULL);

	if (!object)
		return 0;
	if (!json_object_is_type(object, json_type_object))
		return parse_proxy_url(config_string(object) ?: "", proxy, err) < 0
			       ? config_blame_key(section, "proxy", err)
			       : 0;
	if (config_check_keys(object, node_proxy_keys, err) < 0)
		return -err->code;
	if (parse_proxy_url(json_get_string(object, "url", ""), proxy, err) < 0)
		return config_blame_key(object, "url", err);
	if (file && proxy->credentials) {
		error_set(err, EINVAL, "the URL has credentials too");
		error_hint(err, "keep one of the two");
		return config_blame_key(object, "credentials_file", err);
	}
	if (file && path_host(file, NULL, &proxy->credentials_file, err) < 0)
		return config_blame_key(object, "credentials_file", err);
	return read_list(object, &bypass_form, &proxy->bypass, err);
}

static int read_ca_files(json_object *section, char ***files, struct error *err)
{
	JSON_FOREACH(item, json_get(section, "ca_files")) {
		autofree char *path = NULL;

		if (item.next > NODE_MAX_CA_FILES) {
			error_set(err, E2BIG, "more than the limit of %d files", NODE_MAX_CA_FILES);
			error_hint(err, "one file may hold many certificates");
			return config_blame_item(&item, err);
		}
		if (path_host(json_object_get_string(item.value), NULL, &path, err) < 0)
			return config_blame_item(&item, err);
		strv_add(files, path);
	}
	return 0;
}

int node_network_from_json(json_object *section, struct node_network *out, struct error *err)
{
	CLEANUP(node_network_free) struct node_network network = { 0 };

	if (section && config_check_keys(section, node_network_keys, err) < 0)
		return -err->code;
	for (size_t i = 0; i < ARRAY_LEN(lists); i++)
		if (read_list(section, &lists[i], list_of(&network, &lists[i]), err) < 0)
			return -err->code;
	if (read_proxy(section, &network.proxy, err) < 0 ||
	    read_ca_files(section, &network.ca_files, err) < 0)
		return -err->code;
	*out = network;
	network = (struct node_network){ 0 };
	return 0;
}

static void write_list(json_object *object, const char *key, const struct host_list *list)
{
	json_object *array = json_set_array(object, key);

	for (size_t i = 0; i < list->count; i++) {
		const char *text = list->patterns[i].text;
		/* The final dot keeps a host from being read back as a preset. */
		autofree char *entry = xasprintf("%s%s", text, preset_find(text) ? "." : "");

		json_object_array_add(array, json_object_new_string(entry));
	}
}

static void write_proxy(json_object *object, const struct node_proxy *proxy,
			const char *credentials)
{
	autobuf struct buf url = { 0 };

	buf_add_text(&url, "http://");
	for (const char *c = credentials; c && *c; c++)
		buf_printf(&url, isalnum((unsigned char)*c) || *c == ':' ? "%c" : "%%%02X",
			   (unsigned char)*c);
	buf_printf(&url, strchr(proxy->host, ':') ? "%s[%s]:%u" : "%s%s:%u", credentials ? "@" : "",
		   proxy->host, proxy->port);
	json_set_string(object, "url", buf_text(&url));
	json_set_string(object, "credentials_file", proxy->credentials_file);
	write_list(object, "bypass", &proxy->bypass);
}

static json_object *write_network(const struct node_network *network, const char *credentials)
{
	json_object *object = json_object_new_object();

	for (size_t i = 0; i < ARRAY_LEN(lists); i++)
		write_list(object, lists[i].key, list_of(network, &lists[i]));
	if (network->proxy.host)
		write_proxy(json_set_object(object, "proxy"), &network->proxy, credentials);
	json_set_strv(object, "ca_files", network->ca_files);
	return object;
}

json_object *node_network_to_json(const struct node_network *network)
{
	return write_network(network, network->proxy.credentials);
}

json_object *node_network_to_public_json(const struct node_network *network)
{
	return write_network(network, NULL);
}

bool node_network_bypasses_proxy(const struct node_network *network, const char *host)
{
	const struct host_pattern pattern = host_pattern_of(host);
	const struct host_list *bypass = &network->proxy.bypass;

	return !network->proxy.host || host_list_find(bypass, &pattern);
}
