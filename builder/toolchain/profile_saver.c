/* Preloaded into a training command. Compilers write a profile at exit() alone, but the workers
   of multiprocessing end by _exit() or by SIGTERM. This writes it then too.

   It leaves notes in the folder $PROFILE_NOTES: "loaded" once any process has loaded instrumented
   code, and a process's id for as long as it has counts to write. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_LIBRARIES = 4096, SECONDS_TO_WRITE = 60 };

static struct { void (*write)(void), (*reset)(void); } libraries[MAX_LIBRARIES];
static int count;
static char folder[PATH_MAX];
/* Whose counts these are. A child of vfork shares the memory, and must leave them alone. */
static pid_t owner;
static volatile int is_exiting, is_writing;

static void note(const char *name, int is_present) {
    char path[PATH_MAX + 32];
    if (!*folder) return;
    if (name) snprintf(path, sizeof path, "%s/%s", folder, name);
    else snprintf(path, sizeof path, "%s/%d", folder, (int)getpid());
    if (is_present) close(creat(path, 0600));
    else unlink(path);
}

static void write_counts(void) {
    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGALRM);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    /* A signal may have caught this thread with a lock that the writing needs. */
    signal(SIGALRM, SIG_DFL);
    alarm(SECONDS_TO_WRITE);
    while (__sync_lock_test_and_set(&is_writing, 1)) pause(); /* That thread ends the process. */
    for (int slot = 0; slot < count; slot++)
        if (libraries[slot].write) libraries[slot].write();
}

__attribute__((destructor)) static void finished(void) { note(NULL, 0); }

void _exit(int status) {
    if (getpid() == owner) write_counts();
    finished();
    for (;;) syscall(SYS_exit_group, status);
}

static void terminated(int number) {
    if (is_exiting) { /* exit() is writing them. */
        alarm(SECONDS_TO_WRITE);
        return;
    }
    if (getpid() == owner) write_counts();
    finished();
    signal(number, SIG_DFL);
    raise(number);
}

static void exiting(void) { is_exiting = 1; }

/* What was counted before the fork is the parent's to write. */
static void forked(void) {
    owner = getpid();
    for (int slot = 0; slot < count; slot++)
        if (libraries[slot].reset) libraries[slot].reset();
    note(NULL, 1);
}

__attribute__((constructor)) static void started(void) {
    const char *notes = getenv("PROFILE_NOTES");
    snprintf(folder, sizeof folder, "%s", notes ? notes : "");
}

int tierwheel_add_library(void (*write)(void), void (*reset)(void)) {
    struct sigaction present;
    if (count == MAX_LIBRARIES) return -1;
    if (!count) pthread_atfork(NULL, NULL, forked);
    if (!sigaction(SIGTERM, NULL, &present) && present.sa_handler == SIG_DFL)
        signal(SIGTERM, terminated);
    atexit(exiting);
    owner = getpid();
    note("loaded", 1);
    note(NULL, 1);
    libraries[count].write = write;
    libraries[count].reset = reset;
    return count++;
}

void tierwheel_drop_library(int slot) { libraries[slot].write = libraries[slot].reset = NULL; }
