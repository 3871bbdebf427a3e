#!/bin/bash
# Loads PostgreSQL from four clients, runs a parallel query, kills a backend and checks the data after recovery.
# needs: postgresql util-linux
set -euo pipefail
for v in $(compgen -e); do unset "$v" 2>/dev/null || true; done
export PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 PYTHONDONTWRITEBYTECODE=1
T=$(mktemp -d); pid=
trap 'if [ -n "$pid" ]; then kill -INT "$pid" 2>/dev/null || true; wait "$pid" || true; fi; cd /; rm -rf "$T"' EXIT
trap 'echo "FAIL at line $LINENO: $BASH_COMMAND" >&2' ERR
export HOME=$T TMPDIR=$T; cd "$T"
versions=(/usr/lib/postgresql/*/bin); PATH=${versions[-1]}:$PATH
export PGHOST=$T PGUSER=admin PGDATABASE=postgres
as_server=(env)
if [ "$(id -u)" = 0 ]; then chown nobody .; as_server=(setpriv --reuid=nobody --regid=nogroup --clear-groups); fi
"${as_server[@]}" initdb -D data -U admin -A trust --data-checksums > /dev/null
"${as_server[@]}" postgres -D data -k "$T" -c listen_addresses= -c shared_buffers=32MB 2> server.log & pid=$!
query() { psql -XAtq -v ON_ERROR_STOP=1 -c "$1"; }
await() { for _ in $(seq 600); do if "$@"; then return; fi; sleep 0.05; done; cat server.log >&2; return 1; }
await pg_isready -q
pgbench -q -i -s 1 2> /dev/null
pgbench -c 4 -j 2 -t 100 | grep 'actually processed: 400/400'
parallel='set parallel_setup_cost = 0; set parallel_tuple_cost = 0; set min_parallel_table_scan_size = 0'
query "$parallel; explain analyze select sum(abalance) from pgbench_accounts" | grep 'Workers Launched: [1-9]'
query "copy (select 1) to program 'kill -KILL \$PPID'" 2> /dev/null || true
await grep -q 'redo done' server.log
await pg_isready -q
[ "$(query 'select count(*) from pgbench_history')" = 400 ]
[ "$(query 'select sum(delta) from pgbench_history')" = "$(query 'select sum(abalance) from pgbench_accounts')" ]
kill -INT "$pid"; wait "$pid"; pid=
pg_checksums -D data | grep 'Bad checksums: *0'
echo ok
