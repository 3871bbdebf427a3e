"""The yardstick's workloads. Scratch files are in /dev/shm for every runner."""
IMPORTS = "asyncio,json,csv,sqlite3,decimal,argparse,logging,unittest,http.server,email.parser"
COMPILE = "gcc -O0 -o a $KIT/micro.c"

START = {
    "start-true": ["/bin/true"],
    "start-python": ["/usr/bin/python3", "-c", "pass"],
}
MICRO = {
    name: f"$KIT/micro {name}"
    for name in ("syscalls", "files", "pipes", "tcp-requests", "tcp-stream", "threads", "memory")
}
PROGRAMS = {
    "shell-spawn": "for i in $(seq 300); do /bin/true; done",
    "python-imports": f"for i in 1 2 3; do python3 -c 'import {IMPORTS}'; done",
    "python-compute": "python3 -c 'd={i:str(i) for i in range(1500000)}; assert len(sorted(d.values()))==1500000'",
    "node-start": "for i in 1 2 3 4 5; do node -e 'require(\"http\");require(\"crypto\")'; done",
    "compile": f"for i in 1 2 3; do {COMPILE}; done",
    "compile-2-jobs": f"for j in x y; do (mkdir $j; cd $j; for i in 1 2 3; do {COMPILE}; done) & done; "
                      "wait; ls x/a y/a",
    "tar-git": "tar -C /usr/include -c linux | tar -x; git init -q; git add .; "
               "git -c user.name=a -c user.email=a@b commit -qm a; git status -s",
}
SCRIPTS = MICRO | PROGRAMS


def command_for(name: str, kit: str) -> list[str]:
    if name in START:
        return START[name]
    scratch = 'd=$(mktemp -d -p /dev/shm); trap "rm -rf $d" EXIT; cd $d; export TMPDIR=$d'
    return ["/bin/bash", "-ec", f"export PATH=/usr/bin:/bin KIT={kit}; {scratch}; {SCRIPTS[name]}"]
