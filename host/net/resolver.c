/*
 * Answers the guest's DNS questions from the host's /etc/hosts and name servers.
 *
 * None of the guest's bytes is passed on: an allowed name is asked afresh, exactly, with no search domain.
 * Nor is a server's message passed back. The reply is written afresh, and only one to A or AAAA holds addresses.
 */
#include "host/net/dns.h"
#include "host/net/network.h"

#define CARES_NO_DEPRECATED /* the newer calls are not in every supported distribution */
#include <ares.h>
#include <arpa/nameser.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_LOOKUPS 128
#define TRY_TIMEOUT_MS 1500
#define TRIES 2

struct resolver {
	struct network *network;
	ares_channel channel;
	struct list sockets;
	struct event_alarm timeout;
	size_t lookup_count;
};

struct server_socket {
	struct list link;
	struct event_watch watch;
	struct resolver *resolver;
};

struct lookup {
	struct network *network;
	struct endpoint asker;
	bool is_renewal; /* the monitor itself asks */
	struct dns_question question;
	struct dns_reply reply;
};

static void send_bytes(const struct lookup *lookup, const void *bytes, size_t size)
{
	struct network_message message = {
		.type = NETWORK_DATAGRAM, .local = lookup->asker, .remote = RESOLVER_ENDPOINT};
	channel_offer(lookup->network, &message, bytes, size);
}

static void reply(struct lookup *lookup, int code)
{
	if (lookup->is_renewal) {
		renewal_release(lookup->network, lookup->question.name, lookup->question.type == ns_t_a);
		return;
	}
	dns_reply_set_code(&lookup->reply, code);
	send_bytes(lookup, lookup->reply.bytes, lookup->reply.size);
}

/* Tells the guest only of addresses that it may reach. Frees host. */
static void reply_with_addresses(struct lookup *lookup, struct hostent *host)
{
	const char *name = lookup->question.name;
	struct ip_address withheld;
	size_t given = 0, refused = 0;
	for (char **address = host->h_addr_list; *address; address++) {
		struct ip_address ip = ip_from_v4(0);
		memcpy(ip.bytes + sizeof ip - host->h_length, *address, host->h_length);
		if (ip_is_v4(&ip) != (lookup->question.type == ns_t_a))
			continue;
		struct ip_address in_guest = ip_in_guest(&ip);
		if (!gate_admit_answer(lookup->network, name, &ip)) {
			withheld = ip;
			refused++;
		} else if (dns_reply_add_address(&lookup->reply, &in_guest)) {
			given++;
		} else {
			break;
		}
	}
	ares_free_hostent(host);
	if (refused && !given)
		gate_deny_name(lookup->network, name, &withheld);
	reply(lookup, ns_r_noerror);
}

static void pass_records_on(struct lookup *lookup, const uint8_t *answer, size_t size)
{
	struct network *network = lookup->network;
	if (!policy_allows_lookup(&network->policy, lookup->question.name)) /* The rules were narrowed meanwhile. */
		reply(lookup, ns_r_nxdomain);
	else if ((size = dns_copy_records(&lookup->reply, cursor_over(answer, size), network->payload,
					  sizeof network->payload)))
		send_bytes(lookup, network->payload, size);
	else
		reply(lookup, ns_r_servfail);
}

static bool asks_for_addresses(const struct lookup *lookup)
{
	return lookup->question.type == ns_t_a || lookup->question.type == ns_t_aaaa;
}

static void answered(void *argument, int status, int timeouts, unsigned char *answer, int size)
{
	struct lookup *lookup = argument;
	struct hostent *host = NULL;
	if (status == ARES_SUCCESS && asks_for_addresses(lookup))
		status = lookup->question.type == ns_t_a ? ares_parse_a_reply(answer, size, &host, NULL, NULL)
							 : ares_parse_aaaa_reply(answer, size, &host, NULL, NULL);
	if (host)
		reply_with_addresses(lookup, host);
	else if (status == ARES_SUCCESS && !asks_for_addresses(lookup))
		pass_records_on(lookup, answer, size);
	else
		reply(lookup, status == ARES_ENODATA	 ? ns_r_noerror
			      : status == ARES_ENOTFOUND ? ns_r_nxdomain
							 : ns_r_servfail);
	lookup->network->resolver->lookup_count--;
	free(lookup);
}

static void set_timeout(struct resolver *resolver)
{
	struct timeval left;
	if (ares_timeout(resolver->channel, NULL, &left))
		events_set_alarm(resolver->network->events, &resolver->timeout,
				 events_now() + left.tv_sec * NS_PER_SEC + left.tv_usec * NS_PER_US + NS_PER_MS);
	else
		events_cancel_alarm(&resolver->timeout);
}

static void timed_out(struct event_alarm *alarm)
{
	struct resolver *resolver = container_of(alarm, struct resolver, timeout);
	ares_process_fd(resolver->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
	set_timeout(resolver);
}

static void socket_ready(struct event_watch *watch, uint32_t events)
{
	struct resolver *resolver = container_of(watch, struct server_socket, watch)->resolver;
	ares_process_fd(resolver->channel, events & ~EPOLLOUT ? watch->fd : ARES_SOCKET_BAD,
			events & EPOLLOUT ? watch->fd : ARES_SOCKET_BAD);
	set_timeout(resolver);
}

static struct server_socket *socket_for(struct resolver *resolver, int fd)
{
	list_for_each (known, &resolver->sockets, struct server_socket, link)
		if (known->watch.fd == fd)
			return known;
	struct server_socket *fresh = malloc(sizeof *fresh);
	if (fresh) {
		*fresh = (struct server_socket){.watch = {fd, socket_ready}, .resolver = resolver};
		list_append(&resolver->sockets, &fresh->link);
	}
	return fresh;
}

/* The questions on a socket that cannot be watched simply time out. */
static void socket_changed(void *argument, ares_socket_t fd, int readable, int writable)
{
	struct resolver *resolver = argument;
	struct server_socket *server = socket_for(resolver, fd);
	uint32_t events = (readable ? EPOLLIN : 0) | (writable ? EPOLLOUT : 0);
	if (!server || (events && !events_watch(resolver->network->events, &server->watch, events)))
		return;
	events_unwatch(resolver->network->events, &server->watch);
	list_remove(&server->link);
	free(server);
}

static struct resolver *create_resolver(struct network *network)
{
	struct resolver *resolver = malloc(sizeof *resolver);
	if (!resolver)
		return NULL;
	*resolver = (struct resolver){.network = network, .timeout.ring = timed_out};
	list_init(&resolver->sockets);
	struct ares_options options = {.timeout = TRY_TIMEOUT_MS,
				       .tries = TRIES,
				       .sock_state_cb = socket_changed,
				       .sock_state_cb_data = resolver};
	if (!ares_library_init(ARES_LIB_INIT_ALL) &&
	    !ares_init_options(&resolver->channel, &options,
			       ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB))
		return resolver;
	free(resolver);
	return NULL;
}

void resolver_free(struct network *network)
{
	struct resolver *resolver = network->resolver;
	if (!resolver)
		return;
	ares_destroy(resolver->channel);
	events_cancel_alarm(&resolver->timeout);
	free(resolver);
	network->resolver = NULL;
}

/* A name that /etc/hosts lists for either version of IP is not asked of a server. */
static bool answer_from_hosts_file(struct resolver *resolver, struct lookup *lookup)
{
	bool v4 = lookup->question.type == ns_t_a;
	struct hostent *host = NULL;
	if (ares_gethostbyname_file(resolver->channel, lookup->question.name, v4 ? AF_INET : AF_INET6, &host) &&
	    ares_gethostbyname_file(resolver->channel, lookup->question.name, v4 ? AF_INET6 : AF_INET, &host))
		return false;
	reply_with_addresses(lookup, host);
	return true;
}

static void look_up(struct lookup *request)
{
	struct network *network = request->network;
	if (!network->resolver)
		network->resolver = create_resolver(network);
	struct resolver *resolver = network->resolver;
	if (resolver && asks_for_addresses(request) && answer_from_hosts_file(resolver, request))
		return;
	struct lookup *lookup = resolver && resolver->lookup_count < MAX_LOOKUPS ? malloc(sizeof *lookup) : NULL;
	if (!lookup) {
		reply(request, ns_r_servfail);
		return;
	}
	*lookup = *request;
	resolver->lookup_count++;
	ares_query(resolver->channel, lookup->question.name, ns_c_in, lookup->question.type, answered, lookup);
	set_timeout(resolver);
}

void resolver_renew(struct network *network, const char *name, bool is_v4)
{
	struct lookup lookup = {.network = network, .is_renewal = true, .question.type = is_v4 ? ns_t_a : ns_t_aaaa};
	snprintf(lookup.question.name, sizeof lookup.question.name, "%s", name);
	look_up(&lookup);
}

/* Programs ask for these in passing. They mean nothing outside the sandbox, so they are not worth a denial. */
static bool is_local_matter(const char *name)
{
	return !*name || !strcmp(name, "localhost") || !strcmp(name, SANDBOX_HOST_NAME) ||
	       is_subdomain(name, "localhost") || is_subdomain(name, "arpa");
}

static bool is_served_type(uint16_t type)
{
	return type == ns_t_a || type == ns_t_aaaa || type == ns_t_cname || type == ns_t_mx || type == ns_t_ns ||
	       type == ns_t_soa || type == ns_t_srv || type == ns_t_txt;
}

void resolver_query(struct network *network, const struct endpoint *asker, struct cursor query)
{
	struct lookup lookup = {.network = network, .asker = *asker};
	if (!dns_parse_query(query, &lookup.question, &lookup.reply))
		return;
	const char *name = lookup.question.name;
	if (!strcmp(name, HOST_LOOPBACK_NAME)) {
		struct ip_address gateway = lookup.question.type == ns_t_a ? GATEWAY_IPV4 : GATEWAY_IPV6;
		if (asks_for_addresses(&lookup))
			dns_reply_add_address(&lookup.reply, &gateway);
		reply(&lookup, ns_r_noerror);
	} else if (is_local_matter(name)) {
		reply(&lookup, ns_r_nxdomain);
	} else if (!policy_allows_lookup(&network->policy, name)) {
		gate_deny_name(network, name, NULL);
		reply(&lookup, ns_r_nxdomain);
	} else if (is_served_type(lookup.question.type)) {
		look_up(&lookup);
	} else {
		reply(&lookup, ns_r_noerror);
	}
}
