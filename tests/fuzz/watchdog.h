/*
 * watchdog: crashes a test build whose kernel runs long without letting anything else run.
 *
 * It counts the kernel thread's processor time, not the wall clock's, so a busy machine cannot trip it. The crash's
 * stack trace shows the loop at fault. Linking it also makes every call on a host filesystem sleep, as on a slow disk.
 */
#pragma once

/* Watches the calling thread from now on. Starting again does no harm. */
void watchdog_start(void);
/* For a test's own long work. */
void watchdog_stop(void);
