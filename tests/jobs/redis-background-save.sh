#!/bin/bash
# Saves Redis in the background while its keys change, kills it, and checks that it comes back as of the fork.
# needs: redis-server
set -euo pipefail
for v in $(compgen -e); do unset "$v" 2>/dev/null || true; done
export PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 PYTHONDONTWRITEBYTECODE=1
T=$(mktemp -d); pid=
trap 'if [ -n "$pid" ]; then kill "$pid" 2>/dev/null || true; wait "$pid" || true; fi; cd /; rm -rf "$T"' EXIT
trap 'echo "FAIL at line $LINENO: $BASH_COMMAND" >&2' ERR
export HOME=$T TMPDIR=$T; cd "$T"
cli() { redis-cli -s "$T/redis.sock" "$@"; }
field() { cli info persistence | tr -d '\r' | sed -n "s/^$1://p"; }
eventually() { for _ in $(seq 600); do if "$@"; then return; fi; sleep 0.05; done; return 1; }
is_up() { [ "$(cli ping 2> /dev/null)" = PONG ]; }
is_zero() { [ "$(field "$1")" = 0 ]; }
start() {
  redis-server --port 0 --unixsocket "$T/redis.sock" --dir "$T" --logfile redis.log --save '' \
    --enable-debug-command yes "$@" & pid=$!
  eventually is_up
}
crash() { kill -KILL "$pid"; wait "$pid" 2> /dev/null || true; pid=; }

start
cli debug populate 100000 key 200 > /dev/null
before=$(cli debug digest)
# The delay keeps the child saving while the parent overwrites the pages that they share.
cli config set rdb-key-save-delay -10 > /dev/null
cli bgsave | grep -q started
cli eval 'for i = 0, 99999, 7 do redis.call("setrange", "key:" .. i, 0, "changed") end' 0 > /dev/null
[ "$(cli debug digest)" != "$before" ]
eventually is_zero rdb_bgsave_in_progress
[ "$(field rdb_last_bgsave_status)" = ok ]
redis-check-rdb dump.rdb > /dev/null
crash

start
[ "$(cli debug digest)" = "$before" ]
cli config set appendonly yes appendfsync always > /dev/null
eventually is_zero aof_rewrite_in_progress
redis-benchmark -s "$T/redis.sock" -q -c 20 -P 10 -n 10000 incr counter > /dev/null
count=$(cli get counter)
[ "$count" -ge 10000 ]
crash

start --appendonly yes
[ "$(cli get counter)" = "$count" ]
[ "$(cli dbsize)" = 100001 ]
cli shutdown; wait "$pid"; pid=
echo ok
