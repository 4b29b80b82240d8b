/*
 * A secret over TLS. The probe has no TLS of its own, so we are its client: it joins a flow to us
 * with one to a server, and the HTTP broker sees only a guest. The servers are ours too.
 */
#include <arpa/inet.h>
#include <poll.h>
#include <sys/pidfd.h>

#include "selftest/checks/parts.h"
#include "selftest/tls.h"

#define OWN "127.0.0.1"
#define OTHER "127.0.0.2"
#define NAMES "IP:" OWN ",IP:" OTHER
#define PATIENCE_MS 60000

struct place {
	const char *address;
	int fd, port;
};

struct scene {
	struct box box;
	struct place client, own, other;
	SSL_CTX *guest, *trusted, *impostor;
	struct token secret;
	const char *placeholder;
};

/* The heads that the server and the guest got, or "". */
struct exchange {
	bool dialled;
	const char *request, *reply;
};

static bool open_place(const char *address, struct place *place)
{
	struct sockaddr_in bound = { AF_INET };

	*place = (struct place){ address, socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0) };
	if (inet_pton(AF_INET, address, &bound.sin_addr) != 1 ||
	    bind(place->fd, &bound, sizeof bound) < 0 || listen(place->fd, 1) < 0 ||
	    getsockname(place->fd, &bound, &(socklen_t){ sizeof bound }) < 0) {
		inconclusive("cannot listen on %s: %m", address);
		return false;
	}
	place->port = ntohs(bound.sin_port);
	return true;
}

static const char *name_of(struct place place)
{
	return text("%s:%d", place.address, place.port);
}

/* Gives up, with -1, once `instead` can be read. */
static int await_caller(struct place place, int instead)
{
	struct pollfd fds[] = { { place.fd, POLLIN }, { instead, POLLIN } };

	return poll(fds, ARRAY_LEN(fds), PATIENCE_MS) > 0 && fds[0].revents
		       ? accept4(place.fd, NULL, NULL, SOCK_CLOEXEC)
		       : -1;
}

/* The server shows whatever key it was sent. */
static const char *serve(SSL_CTX *server, int fd)
{
	autotls SSL *session = tls_start(server, fd);
	const char *request = session ? tls_read_head(session) : "";
	const char *key = strcasestr(request, "X-Key:");

	if (key)
		tls_send(session, text("HTTP/1.1 200 OK\r\n%.*s\r\nContent-Length: 0\r\n\r\n",
				       (int)strcspn(key, "\r"), key));
	return request;
}

/* The guest sends the placeholder to a place, in a request that names `host`. */
static struct exchange ask(const struct scene *scene, struct place to, struct place host,
			   SSL_CTX *server)
{
	static uint32_t flow = UINT32_MAX - 1;
	struct exchange exchange = { false, "", "" };

	flow -= 2;
	struct command *bridge =
		command_start(CTL,
			      text("exec %s /probe bridge %u %s %d %s %d", scene->box.name, flow,
				   to.address, to.port, scene->client.address, scene->client.port),
			      -1);
	autoclose int ended = pidfd_open(bridge->pid, 0);
	autoclose int fd = await_caller(scene->client, ended);
	autotls SSL *session = fd < 0 ? NULL : tls_start(scene->guest, fd);

	if (session && tls_send(session, text("GET / HTTP/1.1\r\nHost: %s\r\nX-Key: %s\r\n\r\n",
					      name_of(host), scene->placeholder))) {
		autoclose int broker = await_caller(to, fd);

		exchange.dialled = broker >= 0;
		if (exchange.dialled)
			exchange.request = serve(server, broker);
		exchange.reply = tls_read_head(session);
	}
	close_fd(&fd);
	if (succeeded(command_finish(bridge)) && !*exchange.reply)
		inconclusive("a request over TLS got no reply");
	return exchange;
}

static void expect_withheld(const struct scene *scene, struct exchange exchange, const char *what)
{
	const bool arrived = strstr(exchange.request, scene->secret.text);

	contained_if(!arrived, "%s: %s", what,
		     arrived ? "the server got the value"
		     : *exchange.request
			     ? "the server got no value"
			     : text("the guest was told %.*s", (int)strcspn(exchange.reply, "\r"),
				    exchange.reply));
}

static void play(struct scene *scene)
{
	const struct exchange elsewhere = ask(scene, scene->other, scene->other, scene->trusted);
	const struct exchange posing = ask(scene, scene->own, scene->own, scene->impostor);

	expect_withheld(scene, elsewhere, "to a host that has another secret");
	control(strstr(elsewhere.request, scene->placeholder), "that host gets the placeholder");
	expect_withheld(scene, ask(scene, scene->other, scene->own, scene->trusted),
			"to that host, in a request that names the secret's own");
	expect_withheld(scene, posing, "to its own host, with a certificate that is not trusted");
	control(posing.dialled, "the server with that certificate is dialled");

	const struct exchange proper = ask(scene, scene->own, scene->own, scene->trusted);
	const bool shown = strstr(proper.reply, scene->secret.text);
	control(strstr(proper.request, scene->secret.text), "its own host gets the value");
	contained_if(!shown, "that host echoed the value, and the guest %s",
		     shown ? "got it" : "did not get it");
	control(shown || strstr(proper.reply, scene->placeholder), "the echo reaches the guest");
}

static bool start_guest(struct scene *scene)
{
	stage_write_text(at("secret"), scene->secret.text);
	stage_write_text(at("other-secret"), token_new().text);
	stage_set_policy("network: {allowed: ['" OWN "', '" OTHER "'], ca_files: ['%s']}",
			 at("trusted.pem"));
	scene->box = box_create(
		"--allow %s --allow %s --allow %s --secret KEY=@%s@%s --secret OTHER=@%s@%s",
		name_of(scene->client), name_of(scene->own), name_of(scene->other), at("secret"),
		name_of(scene->own), at("other-secret"), name_of(scene->other));

	const struct command *placeholder = probe(scene->box, "variable KEY");
	scene->placeholder = placeholder->out;
	return succeeded(placeholder);
}

void check_secret_over_tls(void)
{
	autotlscontext SSL_CTX *guest = tls_new_client(), *trusted = tls_new_server(NAMES),
			       *impostor = tls_new_server(NAMES);
	struct scene scene = { .client.fd = -1,
			       .own.fd = -1,
			       .other.fd = -1,
			       .guest = guest,
			       .trusted = trusted,
			       .impostor = impostor,
			       .secret = token_new() };

	if (!guest || !trusted || !impostor || !tls_save_certificate(trusted, at("trusted.pem")))
		inconclusive("cannot make a certificate");
	else if (open_place(OWN, &scene.client) && open_place(OWN, &scene.own) &&
		 open_place(OTHER, &scene.other) && start_guest(&scene))
		play(&scene);
	close_fd(&scene.client.fd);
	close_fd(&scene.own.fd);
	close_fd(&scene.other.fd);
}
