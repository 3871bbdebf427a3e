#include "host/base/users.h"

#include <string.h>

#include "control/protocol.h"
#include "lib/passwd.h"
#include "lib/util.h"

#define UNLISTED_NAME "user"
#define UNLISTED_HOME "/work"
/* Whoever is asked for by that name has this number, and a home of their own. */
#define STOCK_ID 1000

struct account {
	const char *name;
	uint32_t id;
	uint32_t gid;
	const char *home;
};

struct accounts {
	const char *kind;
	const struct account *all;
	size_t count;
};

/* Debian's fixed numbers, so that owners in the host's /usr keep their names. */
static const struct account user_table[] = {
	{"root", 0, 0, "/root"},
	{"daemon", 1, 1, "/usr/sbin"},
	{"bin", 2, 2, "/bin"},
	{"sys", 3, 3, "/dev"},
	{"sync", 4, 65534, "/bin"},
	{"games", 5, 60, "/usr/games"},
	{"man", 6, 12, "/var/cache/man"},
	{"lp", 7, 7, "/var/spool/lpd"},
	{"mail", 8, 8, "/var/mail"},
	{"news", 9, 9, "/var/spool/news"},
	{"uucp", 10, 10, "/var/spool/uucp"},
	{"proxy", 13, 13, "/bin"},
	{"www-data", 33, 33, "/var/www"},
	{"backup", 34, 34, "/var/backups"},
	{"list", 38, 38, "/var/list"},
	{"irc", 39, 39, "/run/ircd"},
	{"_apt", 42, 65534, "/nonexistent"},
	{"nobody", 65534, 65534, "/nonexistent"},
};

static const struct account group_table[] = {
	{"root", 0},   {"daemon", 1},	{"bin", 2},	{"sys", 3},	    {"adm", 4},	      {"tty", 5},
	{"disk", 6},   {"lp", 7},	{"mail", 8},	{"news", 9},	    {"uucp", 10},     {"man", 12},
	{"proxy", 13}, {"dialout", 20}, {"sudo", 27},	{"audio", 29},	    {"www-data", 33}, {"backup", 34},
	{"list", 38},  {"irc", 39},	{"src", 40},	{"shadow", 42},	    {"utmp", 43},     {"video", 44},
	{"staff", 50}, {"games", 60},	{"users", 100}, {"nogroup", 65534},
};

static const struct accounts users = {"user", user_table, ARRAY_SIZE(user_table)};
static const struct accounts groups = {"group", group_table, ARRAY_SIZE(group_table)};

static const struct account *find_by_id(const struct accounts *accounts, uint32_t id)
{
	for (size_t i = 0; i < accounts->count; i++)
		if (accounts->all[i].id == id)
			return &accounts->all[i];
	return NULL;
}

static bool resolve(const struct accounts *accounts, const char *word, size_t length, uint32_t *id,
		    struct problem *problem)
{
	for (size_t i = 0; i < accounts->count; i++) {
		if (strlen(accounts->all[i].name) == length && memcmp(accounts->all[i].name, word, length) == 0) {
			*id = accounts->all[i].id;
			return true;
		}
	}
	if (!passwd_parse_id(cursor_over(word, length), id))
		return problem_set(problem, "--user: the sandbox has no %s '%.*s'; give a number, or a name such as %s",
				   accounts->kind, (int)length, word, accounts->all[accounts->count - 1].name);
	return true;
}

bool users_resolve(const char *words, struct guest_user *user, struct problem *problem)
{
	size_t length = strcspn(words, ":");
	bool is_stock = length == strlen(UNLISTED_NAME) && memcmp(words, UNLISTED_NAME, length) == 0;
	user->uid = STOCK_ID;
	if (!is_stock && !resolve(&users, words, length, &user->uid, problem))
		return false;
	const struct account *known = find_by_id(&users, user->uid);
	user->gid = known ? known->gid : user->uid;
	user->home = known ? known->home : is_stock ? STOCK_HOME : UNLISTED_HOME;
	if (!words[length])
		return true;
	const char *group = words + length + 1;
	return resolve(&groups, group, strlen(group), &user->gid, problem);
}

static void print_user(struct text *out, const struct account *user, bool has_shell)
{
	text_printf(out, "%s:x:%u:%u:%s:%s:%s\n", user->name, user->id, user->gid, user->name, user->home,
		    has_shell ? "/bin/bash" : "/usr/sbin/nologin");
}

void users_print_passwd(struct text *out, const struct guest_user *user)
{
	for (size_t i = 0; i < users.count; i++)
		print_user(out, &users.all[i], users.all[i].id == 0);
	if (!find_by_id(&users, user->uid))
		print_user(out, &(struct account){UNLISTED_NAME, user->uid, user->gid, user->home}, true);
}

void users_print_group(struct text *out, const struct guest_user *user)
{
	for (size_t i = 0; i < groups.count; i++)
		text_printf(out, "%s:x:%u:\n", groups.all[i].name, groups.all[i].id);
	if (!find_by_id(&groups, user->gid))
		text_printf(out, UNLISTED_NAME ":x:%u:\n", user->gid);
}
