#include "net/config/sysctl.h"

#include <ctype.h>
#include <linux/capability.h>
#include <stdlib.h>

#include "net/inet/tcp.h"
#include "net/unix/unix.h"

#define SPELL_NUMBER(number) #number
#define SPELL(number) SPELL_NUMBER(number)
#define NUMBER(field, lowest, highest) NULL, &net_sysctls.field, 1, lowest, highest
#define BLANKS " \t\n"
#define MIN_BUFFER 4608
#define MAX_BUFFER (16 << 20)

const struct net_setting net_settings[] = {
	{"core", "optmem_max", SPELL(SOCKET_MAX_OPTION_BYTES)},
	{"core", "rmem_default", SPELL(SOCKET_DEFAULT_BUFFER)},
	{"core", "rmem_max", NUMBER(max_receive_buffer, MIN_BUFFER, MAX_BUFFER)},
	{"core", "somaxconn", NUMBER(max_backlog, 0, INT32_MAX)},
	{"core", "wmem_default", SPELL(SOCKET_DEFAULT_BUFFER)},
	{"core", "wmem_max", NUMBER(max_send_buffer, MIN_BUFFER, MAX_BUFFER)},
	{"ipv4", "ip_default_ttl", SPELL(DEFAULT_HOP_LIMIT)},
	{"ipv4", "ip_forward", "0"},
	{"ipv4", "ip_local_port_range", NULL, net_sysctls.ephemeral_ports, 2, 1, UINT16_MAX},
	{"ipv4", "ip_unprivileged_port_start", NUMBER(first_unprivileged_port, 0, UINT16_MAX)},
	{"ipv4", "ping_group_range", "0\t2147483647"},
	{"ipv4", "tcp_available_congestion_control", TCP_CONGESTION_CONTROL},
	{"ipv4", "tcp_congestion_control", TCP_CONGESTION_CONTROL},
	{"ipv4", "tcp_fastopen", "0"},
	{"ipv4", "tcp_keepalive_intvl", NUMBER(keep_interval_s, 1, INT16_MAX)},
	{"ipv4", "tcp_keepalive_probes", NUMBER(keep_count, 1, INT8_MAX)},
	{"ipv4", "tcp_keepalive_time", NUMBER(keep_idle_s, 1, INT16_MAX)},
	{"ipv4", "tcp_rmem", "4096\t" SPELL(TCP_RECEIVE_BUFFER) "\t" SPELL(TCP_RECEIVE_BUFFER)},
	{"ipv4", "tcp_wmem", "4096\t" SPELL(TCP_FIRST_SEND_BUFFER) "\t" SPELL(TCP_GROWN_SEND_BUFFER)},
	{"ipv6", "bindv6only", NUMBER(v6_only, 0, 1)},
	{"unix", "max_dgram_qlen", SPELL(UNIX_MAX_DATAGRAMS)},
	{NULL},
};

void net_setting_show(const struct net_setting *setting, struct text *out)
{
	if (setting->value)
		text_printf(out, "%s\n", setting->value);
	for (uint32_t i = 0; i < setting->count; i++)
		text_printf(out, "%u%c", setting->numbers[i], i + 1 < setting->count ? '\t' : '\n');
}

static bool have_same_words(const char *a, const char *b)
{
	for (size_t size = 1; size; a += size, b += size) {
		a += strspn(a, BLANKS);
		b += strspn(b, BLANKS);
		size = strcspn(a, BLANKS);
		if (size != strcspn(b, BLANKS) || memcmp(a, b, size) != 0)
			return false;
	}
	return true;
}

int net_setting_store(const struct net_setting *setting, const char *text)
{
	if (!cred_capable(caller_cred(), CAP_NET_ADMIN))
		return -EPERM;
	if (setting->value) {
		if (have_same_words(setting->value, text))
			return 0;
		note_unsupported("changing net.%s.%s", setting->directory, setting->name);
		return -EPERM;
	}
	uint32_t numbers[2], count = 0;
	memcpy(numbers, setting->numbers, setting->count * sizeof *numbers);
	for (text += strspn(text, BLANKS); *text; text += strspn(text, BLANKS)) {
		char *end;
		unsigned long number = strtoul(text, &end, 0);
		if (count == setting->count || !isdigit((unsigned char)*text))
			return -EINVAL;
		if (number < setting->lowest || number > setting->highest) {
			note_unsupported("net.%s.%s outside %u to %u", setting->directory, setting->name,
					 setting->lowest, setting->highest);
			return -EINVAL;
		}
		numbers[count++] = number;
		text = end;
	}
	if (setting->count == 2 && numbers[0] > numbers[1])
		return -EINVAL;
	memcpy(setting->numbers, numbers, setting->count * sizeof *numbers);
	return 0;
}
