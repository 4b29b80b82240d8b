#include "runtime/http/guest.h"

#include <openssl/err.h>
#include <sys/socket.h>

#include "runtime/http/authority.h"

/* The most that a TLS record holds, so that a read leaves nothing inside the library. */
#define PIECE (16 * KIB)
#define TLS_HANDSHAKE 22

static SSL_CTX *context;

bool guest_names(const struct guest *guest, const char *host, size_t length)
{
	if (length && host[length - 1] == '.')
		length--;
	return length == strlen(guest->name) && strncasecmp(host, guest->name, length) == 0;
}

static int on_server_name(SSL *session, int *alert, void *unused UNUSED)
{
	struct guest *guest = SSL_get_app_data(session);
	const char *name = SSL_get_servername(session, TLSEXT_NAMETYPE_host_name);

	if (!name || guest_names(guest, name, strlen(name)))
		return SSL_TLSEXT_ERR_OK;
	guest->misnamed = true;
	*alert = SSL_AD_UNRECOGNIZED_NAME;
	return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int on_protocols(SSL *session UNUSED, const unsigned char **chosen, unsigned char *length,
			const unsigned char *offered, unsigned size, void *unused UNUSED)
{
	static const unsigned char ours[] = "\x08http/1.1\x08http/1.0";
	unsigned char *common;

	if (SSL_select_next_proto(&common, length, ours, sizeof ours - 1, offered, size) !=
	    OPENSSL_NPN_NEGOTIATED)
		return SSL_TLSEXT_ERR_ALERT_FATAL;
	*chosen = common;
	return SSL_TLSEXT_ERR_OK;
}

int guest_init(struct error *err)
{
	context = SSL_CTX_new(TLS_server_method());
	if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION))
		return error_set(err, EIO, "cannot set up TLS");
	/* HTTP says where a request ends, so a missing close_notify hides nothing. */
	SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET |
					     SSL_OP_IGNORE_UNEXPECTED_EOF);
	SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS |
					  SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
	/* Otherwise one read goes on for as long as the guest sends records that hold no data. */
	SSL_CTX_clear_mode(context, SSL_MODE_AUTO_RETRY);
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_num_tickets(context, 0);
	SSL_CTX_set_tlsext_servername_callback(context, on_server_name);
	SSL_CTX_set_alpn_select_cb(context, on_protocols, NULL);
	return 0;
}

static int hear_first_byte(struct guest *guest)
{
	char first = 0;

	if (recv(guest->fd, &first, 1, MSG_PEEK) < 0)
		return errno == EAGAIN ? 0 : -1;
	guest->heard = true;
	if (first != TLS_HANDSHAKE)
		return 1;

	guest->tls = SSL_new(context);
	if (!guest->tls || !SSL_set_fd(guest->tls, guest->fd) ||
	    !SSL_set_app_data(guest->tls, guest) || !authority_certify(guest->tls, guest->name))
		return -1;
	SSL_set_accept_state(guest->tls);
	return 1;
}

/* Answers as recv does. */
static ssize_t read_tls(struct guest *guest, char *room)
{
	ERR_clear_error();

	int count = SSL_read(guest->tls, room, PIECE), error = SSL_get_error(guest->tls, count);
	guest->read_blocked = error == SSL_ERROR_WANT_WRITE;
	if (error == SSL_ERROR_NONE || error == SSL_ERROR_ZERO_RETURN)
		return MAX(count, 0);
	errno = error == SSL_ERROR_WANT_READ || guest->read_blocked ? EAGAIN : EPROTO;
	return -1;
}

int guest_read(struct guest *guest)
{
	char piece[PIECE];

	if (!guest->heard)
		return hear_first_byte(guest);

	ssize_t count = guest->tls ? read_tls(guest, piece) : recv(guest->fd, piece, PIECE, 0);
	if (count < 0)
		return errno == EAGAIN ? 0 : -1;
	buf_add(&guest->in, piece, count);
	guest->ended = count == 0;
	return 1;
}

/* Answers as send does. */
static ssize_t write_tls(struct guest *guest)
{
	ERR_clear_error();

	int count = SSL_write(guest->tls, guest->out.data, (int)MIN(guest->out.length, PIECE));
	if (count > 0)
		return count;
	errno = SSL_get_error(guest->tls, count) == SSL_ERROR_WANT_WRITE ? EAGAIN : EPROTO;
	return -1;
}

int guest_write(struct guest *guest)
{
	int changed = 0;

	while (guest->out.length) {
		ssize_t count = guest->tls ? write_tls(guest)
					   : send(guest->fd, guest->out.data, guest->out.length, 0);

		if (count < 0)
			return errno == EAGAIN ? changed : -1;
		buf_drop(&guest->out, count);
		changed = 1;
	}
	return changed;
}

int guest_finish(struct guest *guest)
{
	ERR_clear_error();
	if (guest->tls && SSL_is_init_finished(guest->tls) && SSL_shutdown(guest->tls) < 0 &&
	    SSL_want_write(guest->tls))
		return 0;
	shutdown(guest->fd, SHUT_WR);
	/* What still comes is only drained. */
	SSL_free(take(guest->tls));
	return 1;
}

void guest_close(struct guest *guest)
{
	SSL_free(take(guest->tls));
	/* The shim has a copy, so closing is not enough. */
	shutdown(guest->fd, SHUT_RDWR);
	close_fd(&guest->fd);
	buf_free(&guest->in);
	buf_free(&guest->out);
}
