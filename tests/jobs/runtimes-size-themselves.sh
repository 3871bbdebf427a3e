#!/bin/bash
# Asks free, psutil, Node, the JVM and Go how much memory and how many processors there are, and compares with /proc.
# needs: procps python3-psutil nodejs default-jdk-headless golang-go
set -euo pipefail
for v in $(compgen -e); do unset "$v" 2>/dev/null || true; done
export PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 PYTHONDONTWRITEBYTECODE=1
T=$(mktemp -d); pid=
trap 'if [ -n "$pid" ]; then kill "$pid" 2>/dev/null || true; wait "$pid" || true; fi; cd /; rm -rf "$T"' EXIT
trap 'echo "FAIL at line $LINENO: $BASH_COMMAND" >&2' ERR
export HOME=$T TMPDIR=$T; cd "$T"
bytes=$(( $(awk '/^MemTotal:/ { print $2 }' /proc/meminfo) * 1024 )); cpus=$(nproc)
[ "$(free -b | awk '/^Mem:/ { print $2 }')" = "$bytes" ]
[ "$(python3 -c 'import psutil; print(psutil.virtual_memory().total, psutil.cpu_count())')" = "$bytes $cpus" ]
python3 -c 'import os, psutil; assert os.getpid() in [p.as_dict()["pid"] for p in psutil.Process().parent().children()]'
[ "$(node -p 'os.totalmem() + " " + os.cpus().length')" = "$bytes $cpus" ]
(( $(node -p 'v8.getHeapStatistics().heap_size_limit') < bytes ))
cat > Size.java <<'EOF'
class Size {
  public static void main(String[] args) {
    System.out.println(Runtime.getRuntime().maxMemory() + " " + Runtime.getRuntime().availableProcessors());
  }
}
EOF
read -r heap seen < <(java Size.java)
(( seen == cpus && heap > bytes / 5 && heap < bytes / 3 ))
printf 'package main\nimport "runtime"\nfunc main() { println(runtime.GOMAXPROCS(0)) }\n' > size.go
[ "$(GOPROXY=off GOTOOLCHAIN=local CGO_ENABLED=0 GOCACHE=$T/cache go run size.go 2>&1)" = "$cpus" ]
echo ok
