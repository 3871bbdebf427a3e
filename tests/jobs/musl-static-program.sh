#!/bin/bash
# Builds a static program with musl that uses threads, signals, processes, files, sockets and timers, and runs it.
# needs: musl-tools
set -euo pipefail
for v in $(compgen -e); do unset "$v" 2>/dev/null || true; done
export PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 PYTHONDONTWRITEBYTECODE=1
T=$(mktemp -d)
trap 'cd /; rm -rf "$T"' EXIT
trap 'echo "FAIL at line $LINENO: $BASH_COMMAND" >&2' ERR
export HOME=$T TMPDIR=$T; cd "$T"
cat > program.c <<'EOF'
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <netdb.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long total;
static sem_t fired;
static void *add(void *unused) {
  for (int i = 0; i < 20000; i++) { pthread_mutex_lock(&lock); total++; pthread_mutex_unlock(&lock); }
  return unused;
}
static void *sleep_forever(void *unused) { for (;;) pause(); return unused; }
static void on_timer(union sigval value) { sem_post(value.sival_ptr); }
int main(int argc, char **argv) {
  if (argc > 1) return 7;
  pthread_t threads[4], sleeper;
  void *result;
  assert(pthread_create(&sleeper, NULL, sleep_forever, NULL) == 0);
  for (int i = 0; i < 4; i++) assert(pthread_create(&threads[i], NULL, add, NULL) == 0);
  assert(setuid(getuid()) == 0); /* musl stops every thread with a signal for this */
  for (int i = 0; i < 4; i++) assert(pthread_join(threads[i], NULL) == 0);
  assert(total == 80000);
  assert(pthread_cancel(sleeper) == 0 && pthread_join(sleeper, &result) == 0 && result == PTHREAD_CANCELED);

  timer_t timer;
  struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = on_timer, .sigev_value.sival_ptr = &fired};
  assert(sem_init(&fired, 0, 0) == 0 && timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  assert(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000000}, NULL) == 0 && sem_wait(&fired) == 0);

  pid_t child;
  int status;
  assert(posix_spawn(&child, argv[0], NULL, NULL, (char *[]){argv[0], "child", NULL}, environ) == 0);
  assert(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
  if ((child = fork()) == 0) { raise(SIGTERM); _exit(0); }
  assert(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGTERM);

  char *block = strcpy(malloc(1 << 20), "kept"), word[8];
  block = realloc(block, 64 << 20);
  FILE *file = fopen("data", "w+");
  assert(fputs(block, file) >= 0 && fseek(file, 0, SEEK_SET) == 0 && fscanf(file, "%7s", word) == 1);
  struct dirent **names;
  assert(strcmp(word, "kept") == 0 && scandir(".", &names, NULL, alphasort) == 5 && strcmp(names[2]->d_name, "data") == 0);

  struct addrinfo *local;
  assert(getaddrinfo("localhost", "0", &(struct addrinfo){.ai_family = AF_INET, .ai_socktype = SOCK_STREAM}, &local) == 0);
  int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
  assert(bind(server, local->ai_addr, local->ai_addrlen) == 0 && listen(server, 1) == 0);
  assert(getsockname(server, local->ai_addr, &local->ai_addrlen) == 0 && connect(client, local->ai_addr, local->ai_addrlen) == 0);
  assert(write(client, "ping", 5) == 5 && read(accept(server, NULL, NULL), word, 5) == 5 && strcmp(word, "ping") == 0);
  return 0;
}
EOF
musl-gcc -static -O2 -o program program.c
./program
echo ok
