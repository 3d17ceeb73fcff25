/* The outputs of receiving messages, and of socket options. */
#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "server/process/syscall_outputs_internal.h"

/* The headers that define these values are too new, or clash with those of the C library. */
#define TCP_OPTION_AO_GET_KEYS 41
#define XDP_OPTION_UMEM_REG 4
#define IP_TABLES_REPLACE 64
#define ARP_TABLES_REPLACE 96
#define BRIDGE_TABLES_FIRST 128
#define BRIDGE_TABLES_LAST 131

#define ADD_FIELD(query, address, type, field)                                                     \
	outputs_add(query, (address) + offsetof(type, field), sizeof(((type *)0)->field))

/* `header` is the present content of the msghdr at `address`. With MSG_TRUNC, `size` can be more
 * than the buffers hold. */
static void add_message(struct output_query *query, address_t address, const struct msghdr *header,
			uint64_t size)
{
	outputs_add_iovecs(query, (address_t)header->msg_iov, header->msg_iovlen, size);
	if (header->msg_name) {
		outputs_add(query, (address_t)header->msg_name,
			    MIN(header->msg_namelen, SOCKET_ADDRESS_MAX));
		ADD_FIELD(query, address, struct msghdr, msg_namelen);
	}
	outputs_add(query, (address_t)header->msg_control, header->msg_controllen);
	ADD_FIELD(query, address, struct msghdr, msg_controllen);
	ADD_FIELD(query, address, struct msghdr, msg_flags);
}

void outputs_of_recvmsg(struct output_query *query)
{
	address_t address = outputs_argument(query, 2);
	struct msghdr header;
	if (outputs_delivered(query) && outputs_read(query, address, &header, sizeof(header)))
		add_message(query, address, &header, outputs_count(query));
}

void outputs_of_recvmmsg(struct output_query *query)
{
	uint64_t count = MIN((uint32_t)outputs_argument(query, 3), outputs_count(query));
	for (uint64_t i = 0; i < count; i++) {
		struct mmsghdr entry;
		address_t address = outputs_argument(query, 2) + i * sizeof(entry);
		if (!outputs_read(query, address, &entry, sizeof(entry)))
			return;
		add_message(query, address, &entry.msg_hdr,
			    outputs_faulted(query) ? UINT64_MAX : entry.msg_len);
		ADD_FIELD(query, address, struct mmsghdr, msg_len);
	}
}

static void add_unknown_option(struct output_query *query)
{
	if (query->result != -ENOPROTOOPT && query->result != -EOPNOTSUPP &&
	    query->result != -ENOTSOCK)
		outputs_unknown(query);
}

static bool is_bridge_table_option(int level, int option)
{
	return level == SOL_IP && option >= BRIDGE_TABLES_FIRST && option <= BRIDGE_TABLES_LAST;
}

/* Whether getsockopt writes only the value, and no more of the value than the length that it
 * returns. SCTP, MPTCP and RDS are among the levels where that is not so. */
static bool length_covers_value(int level, int option)
{
	switch (level) {
	case SOL_IP:
		return !is_bridge_table_option(level, option);
	case SOL_TCP:
		return option != TCP_OPTION_AO_GET_KEYS && option != TCP_ZEROCOPY_RECEIVE;
	case SOL_SOCKET:
	case IPPROTO_UDP:
	case IPPROTO_UDPLITE:
	case SOL_IPV6:
	case SOL_ICMPV6:
	case SOL_RAW:
	case SOL_PACKET:
	case SOL_NETLINK:
	case SOL_TLS:
	case SOL_XDP:
		return true;
	default:
		return false;
	}
}

void outputs_of_getsockopt(struct output_query *query)
{
	int level = (int)outputs_argument(query, 2), option = (int)outputs_argument(query, 3);
	address_t length_address = outputs_argument(query, 5);
	uint32_t length;
	/* A call that fails for want of room may store the length that it needs. */
	outputs_add(query, length_address, sizeof(length));
	if (level == SOL_TCP && option == TCP_ZEROCOPY_RECEIVE && query->result >= 0) {
		query->verdict = OUTPUTS_LATER;
	} else if (!length_covers_value(level, option)) {
		add_unknown_option(query);
	} else if (outputs_delivered(query) &&
		   outputs_read(query, length_address, &length, sizeof(length))) {
		/* The length of a filter counts instructions. */
		bool filter = level == SOL_SOCKET && option == SO_GET_FILTER;
		outputs_add(query, outputs_argument(query, 4),
			    length * (filter ? sizeof(struct sock_filter) : 1));
	}
}

/* Whether the option replaces a firewall's table, and so returns the old counters. */
static bool replaces_table(int level, int option)
{
	return ((level == SOL_IP || level == SOL_IPV6) && option == IP_TABLES_REPLACE) ||
	       (level == SOL_IP && option == ARP_TABLES_REPLACE) ||
	       is_bridge_table_option(level, option);
}

void outputs_of_setsockopt(struct output_query *query)
{
	int level = (int)outputs_argument(query, 2), option = (int)outputs_argument(query, 3);
	/* XDP and RDS let the network write straight into memory that an option registers. */
	bool registers_memory =
		(level == SOL_XDP && option == XDP_OPTION_UMEM_REG) || level == SOL_RDS;
	if (registers_memory && query->result >= 0)
		query->verdict = OUTPUTS_LATER;
	else if (replaces_table(level, option))
		add_unknown_option(query);
}
