#include "cli/credentials.h"

#include <spawn.h>
#include <sys/mman.h>

#include "cli/show.h"
#include "common/spawn.h"
#include "common/strv.h"
#include "policy/config.h"

/* What Docker files Docker Hub under. */
#define HUB_ADDRESS "https://index.docker.io/v1/"
#define HELPER_REPLY_LIMIT MIB

static const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value && *value ? value : NULL;
}

/* In the order of containers-auth.json(5), whose last is Docker's. */
static char **list_files(void)
{
	const char *home = variable("HOME") ?: "/nonexistent";
	char **files = NULL;

	if (variable("XDG_RUNTIME_DIR"))
		strv_addf(&files, "%s/containers/auth.json", variable("XDG_RUNTIME_DIR"));
	else
		strv_addf(&files, "/run/containers/%u/auth.json", getuid());
	if (variable("XDG_CONFIG_HOME"))
		strv_addf(&files, "%s/containers/auth.json", variable("XDG_CONFIG_HOME"));
	else
		strv_addf(&files, "%s/.config/containers/auth.json", home);
	if (variable("DOCKER_CONFIG"))
		strv_addf(&files, "%s/config.json", variable("DOCKER_CONFIG"));
	else
		strv_addf(&files, "%s/.docker/config.json", home);
	return files;
}

/* How much of "HOST/REPOSITORY" a key stands for. A key that is a URL stands only for its host. */
static size_t fit(const char *key, const char *wanted)
{
	const char *url = after_prefix(key, "https://") ?: after_prefix(key, "http://");
	autofree char *bare = xstrndup(url ?: key, strcspn(url ?: key, url ? "/" : ""));
	bool hub = streq(bare, "index." REFERENCE_HUB) || streq(bare, "registry-1." REFERENCE_HUB);
	const char *rest = after_prefix(wanted, hub ? REFERENCE_HUB : bare);

	return rest && (!*rest || *rest == '/') ? (size_t)(rest - wanted) : 0;
}

static json_object *find_entry(json_object *table, const char *wanted)
{
	json_object *best = NULL;
	json_object_iter entry;
	size_t longest = 0;

	if (!json_object_is_type(table, json_type_object))
		return NULL;
	json_object_object_foreachC(table, entry) {
		if (fit(entry.key, wanted) > longest) {
			longest = fit(entry.key, wanted);
			best = entry.val;
		}
	}
	return best;
}

/* Unlike our own helpers, it needs the user's whole environment, to reach a keyring or an agent. */
static int run_helper(char *program, const char *address, struct buf *reply, struct error *err)
{
	autoclose int input = memfd_create("address", MFD_CLOEXEC);
	posix_spawn_file_actions_t actions;
	int ends[2];
	pid_t pid;

	if (input < 0 || pwrite(input, address, strlen(address), 0) < 0 ||
	    pipe2(ends, O_CLOEXEC) < 0)
		return error_sys(err, "cannot start %s", program);
	posix_spawn_file_actions_init(&actions);
	int error = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO)
			    ?: posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO)
			    ?: posix_spawnp(&pid, program, &actions, NULL,
					    (char *[]){ program, (char[]){ "get" }, NULL }, environ);
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	if (!error)
		file_read_fd(ends[0], HELPER_REPLY_LIMIT, reply);
	close(ends[0]);
	errno = error;
	return error ? error_sys(err, "cannot start %s", program) : spawn_wait(pid);
}

static int ask_helper(const char *name, const char *host, json_object **out, struct error *err)
{
	autofree char *program = xasprintf("docker-credential-%s", name);
	autobuf struct buf reply = { 0 };
	autojson json_object *answer = NULL;

	if (strchr(name, '/'))
		return error_set(err, EINVAL, "\"%s\" is not a credential helper's name", name);

	int status =
		run_helper(program, streq(host, REFERENCE_HUB) ? HUB_ADDRESS : host, &reply, err);
	const char *text = buf_text(&reply);
	if (status < 0)
		return status;
	if (status > 0 && strstr(text, "credentials not found"))
		return 0;
	if (status > 0)
		return error_set(err, EIO, "%s failed: %.*s", program,
				 (int)MIN(strcspn(text, "\n"), 200), text);
	/* The parser's own complaint could quote the secret. */
	if (json_parse(text, reply.length, &answer, err) < 0)
		return error_set(err, EIO, "%s did not answer in JSON", program);

	const char *user = json_get_string(answer, "Username", ""),
		   *secret = json_get_string(answer, "Secret", "");
	if (!*secret)
		return 0;
	*out = json_object_new_object();
	json_set_string(*out, "username", streq(user, "<token>") ? NULL : user);
	json_set_string(*out, streq(user, "<token>") ? "identity_token" : "password", secret);
	return 0;
}

static json_object *read_entry(json_object *entry)
{
	static const char *const names[][2] = {
		{ "auth", "auth" },
		{ "username", "username" },
		{ "password", "password" },
		{ "identitytoken", "identity_token" },
		{ "registrytoken", "registry_token" },
	};
	autojson json_object *found = json_object_new_object();

	for (size_t i = 0; i < ARRAY_LEN(names); i++)
		if (*json_get_string(entry, names[i][0], ""))
			json_set_string(found, names[i][1],
					json_get_string(entry, names[i][0], ""));
	return json_object_object_length(found) > 0 ? take(found) : NULL;
}

static int search_file(const char *path, const struct image_reference *reference, json_object **out,
		       struct error *err)
{
	autofree char *wanted = xasprintf("%s/%s", reference->host, reference->repository);
	autojson json_object *file = NULL;
	autobuf struct buf text = { 0 };

	if (file_read(AT_FDCWD, path, CONFIG_MAX_BYTES, &text, err) < 0)
		return -err->code;
	if (!buf_text(&text)[strspn(buf_text(&text), " \t\r\n")])
		return 0;
	if (config_parse(text.data, text.length, &file, err) < 0) {
		/* Only the line, since the rest of the complaint could quote a password. */
		autofree char *line = xstrndup(err->message, strcspn(err->message, ":"));

		return error_set(err, EINVAL, "%s is not valid JSON%s%s", path,
				 after_prefix(line, "line") ? " at " : "",
				 after_prefix(line, "line") ? line : "");
	}

	const char *helper =
		config_string(find_entry(json_get(file, "credHelpers"), reference->host));
	const char *store = json_get_string(file, "credsStore", "");
	if (helper && *helper)
		return ask_helper(helper, reference->host, out, err) < 0
			       ? error_wrap(err, "%s", path)
			       : 0;
	/* One that serves every registry must not keep public images from a machine that lacks it.
	 */
	if (!helper && *store && ask_helper(store, reference->host, out, err) < 0)
		show_note("%s: %s; going on without it", path, err->message);
	*out = *out ?: read_entry(find_entry(json_get(file, "auths"), wanted));
	return 0;
}

int credentials_find(const struct image_reference *reference, const char *file, json_object **out,
		     struct error *err)
{
	autostrv char **files = list_files();

	*out = NULL;
	if (file)
		return search_file(file, reference, out, err);
	if (variable("REGISTRY_AUTH_FILE")) {
		strv_free(&files);
		strv_add(&files, variable("REGISTRY_AUTH_FILE"));
	}
	STRV_FOREACH(path, files) {
		int result = *out ? 0 : search_file(*path, reference, out, err);

		/* /run/containers may be root's alone. */
		if (result < 0 && access(*path, R_OK) == 0)
			return result;
	}
	return 0;
}
