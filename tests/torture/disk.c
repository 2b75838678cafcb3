// Loaded into Weir with LD_PRELOAD, this is a disk that can be full and can lose its power.
//
// It concerns the files beneath TORTURE_ROOT, and keeps its own in the folder TORTURE_DISK:
//
//   full    While it exists, the process may write as many more bytes as that file is long. If the
//           length is odd, no name can be made after that either.
//   kept/N  A hard link to inode N, so that it can be damaged or brought back under any name.
//   trace   A line before each change, so that a kill hides none, and one for each sync:
//             name TIME WAS PATH         WAS is `absent`, `folder` or an inode
//             write TIME INODE OFFSET
//             synced-folder TIME - PATH
//             synced-file TIME INODE -
//             refused TIME - -
//
// disk.py reads the trace. Nothing is really synced: the trace alone says what is safe.

#define _GNU_SOURCE
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

// A sync takes a while, so that a kill can fall between a change and its sync.
#define SYNC_MICROSECONDS 500

static const char *root, *own;
static char full[PATH_MAX];
static int trace = -1;
static atomic_llong written_since_full;

// An abort may say nothing else, and is hard to bring about again.
static void tell_of_abort(int number) {
    void *frames[64];
    backtrace_symbols_fd(frames, backtrace(frames, 64), STDERR_FILENO);
    signal(number, SIG_DFL);
}

__attribute__((constructor)) static void start(void) {
    char path[PATH_MAX];
    root = getenv("TORTURE_ROOT"), own = getenv("TORTURE_DISK");
    if (!root || !own) abort();
    snprintf(full, sizeof full, "%s/full", own);
    snprintf(path, sizeof path, "%s/trace", own);
    trace = syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (trace < 0) abort();
    signal(SIGABRT, tell_of_abort);
}

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

__attribute__((format(printf, 1, 2))) static void note(const char *format, ...) {
    char line[PATH_MAX + 100];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (syscall(SYS_write, trace, line, length) != length) abort();
}

static bool is_ours(const char *path) {
    if (trace < 0) return false;
    size_t length = strlen(root);
    return !strncmp(path, root, length) && (path[length] == '/' || !path[length]);
}

static bool path_of(int descriptor, char path[PATH_MAX]) {
    char link[40] = "/proc/self/cwd";
    if (descriptor != AT_FDCWD) snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    return length > 0;
}

static bool resolve(int folder, const char *name, char path[PATH_MAX]) {
    path[0] = 0;
    if (name[0] != '/' && !path_of(folder, path)) return false;
    size_t length = strlen(path);
    snprintf(path + length, PATH_MAX - length, "%s%s", length ? "/" : "", name);
    return is_ours(path);
}

static bool is_our_file(int descriptor, struct stat *status) {
    char path[PATH_MAX];
    return !fstat(descriptor, status) && S_ISREG(status->st_mode) && path_of(descriptor, path) && is_ours(path);
}

static void keep(int descriptor, ino_t inode) {
    char link[40], kept[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    snprintf(kept, sizeof kept, "%s/kept/%llu", own, (unsigned long long)inode);
    syscall(SYS_linkat, AT_FDCWD, link, AT_FDCWD, kept, AT_SYMLINK_FOLLOW);
}

static int refuse(void) {
    note("refused %lld - -\n", now());
    errno = ENOSPC;
    return -1;
}

// How many of `wanted` bytes fit.
static size_t take_room(size_t wanted) {
    struct stat flag;
    if (stat(full, &flag)) {
        written_since_full = 0;
        return wanted;
    }
    long long left = flag.st_size - atomic_fetch_add(&written_since_full, wanted);
    return left <= 0 ? 0 : (size_t)left < wanted ? (size_t)left : wanted;
}

static bool has_no_room_for(int folder, const char *name) {
    char path[PATH_MAX];
    struct stat flag;
    return resolve(folder, name, path) && !stat(full, &flag) && flag.st_size % 2 &&
           written_since_full >= flag.st_size && access(path, F_OK);
}

static void before_naming(int folder, const char *name) {
    char path[PATH_MAX];
    struct stat status;
    if (!resolve(folder, name, path)) return;
    // Taken before the look, so that what another thread syncs meanwhile counts as safe.
    long long time = now();
    int was = syscall(SYS_openat, AT_FDCWD, path, O_PATH | O_CLOEXEC);
    if (was < 0 || fstat(was, &status)) {
        note("name %lld absent %s\n", time, path);
    } else if (S_ISDIR(status.st_mode)) {
        note("name %lld folder %s\n", time, path);
    } else {
        keep(was, status.st_ino);
        note("name %lld %llu %s\n", time, (unsigned long long)status.st_ino, path);
    }
    if (was >= 0) close(was);
}

static void before_writing(int descriptor, const struct stat *status, off_t offset) {
    keep(descriptor, status->st_ino);
    note("write %lld %llu %lld\n", now(), (unsigned long long)status->st_ino, (long long)offset);
}

static int open_at(int folder, const char *name, int flags, va_list rest) {
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    if (flags & O_CREAT) {
        if (has_no_room_for(folder, name)) return refuse();
        before_naming(folder, name);
    }
    return syscall(SYS_openat, folder, name, flags, mode);
}

#define OPEN(folder, function, ...)                        \
    int function(__VA_ARGS__, int flags, ...) {            \
        va_list rest;                                      \
        va_start(rest, flags);                             \
        int opened = open_at(folder, name, flags, rest);   \
        va_end(rest);                                      \
        return opened;                                     \
    }
OPEN(AT_FDCWD, open, const char *name)
OPEN(AT_FDCWD, open64, const char *name)
OPEN(folder, openat, int folder, const char *name)
OPEN(folder, openat64, int folder, const char *name)

// An `offset` below zero stands for the descriptor's own.
static ssize_t write_at(int descriptor, const void *bytes, size_t length, off_t offset) {
    struct stat status;
    if (length && is_our_file(descriptor, &status)) {
        if (!(length = take_room(length))) return refuse();
        off_t place = fcntl(descriptor, F_GETFL) & O_APPEND ? status.st_size : lseek(descriptor, 0, SEEK_CUR);
        before_writing(descriptor, &status, offset < 0 ? place : offset);
    }
    return syscall(offset < 0 ? SYS_write : SYS_pwrite64, descriptor, bytes, length, offset);
}

ssize_t write(int descriptor, const void *bytes, size_t length) {
    return write_at(descriptor, bytes, length, -1);
}

ssize_t pwrite64(int descriptor, const void *bytes, size_t length, off64_t offset) {
    return write_at(descriptor, bytes, length, offset);
}

ssize_t writev(int descriptor, const struct iovec *parts, int count) {
    struct stat status;
    if (!is_our_file(descriptor, &status)) return syscall(SYS_writev, descriptor, parts, count);
    for (int part = 0; part < count; part++)
        if (parts[part].iov_len) return write_at(descriptor, parts[part].iov_base, parts[part].iov_len, -1);
    return 0;
}

int fsync(int descriptor) {
    char path[PATH_MAX];
    struct stat status;
    if (fstat(descriptor, &status)) return -1;
    if (!path_of(descriptor, path) || !is_ours(path)) return 0;
    usleep(SYNC_MICROSECONDS);
    if (S_ISDIR(status.st_mode))
        note("synced-folder %lld - %s\n", now(), path);
    else
        note("synced-file %lld %llu -\n", now(), (unsigned long long)status.st_ino);
    return 0;
}

int fdatasync(int descriptor) { return fsync(descriptor); }

int mkdir(const char *name, mode_t mode) {
    if (has_no_room_for(AT_FDCWD, name)) return refuse();
    before_naming(AT_FDCWD, name);
    return syscall(SYS_mkdirat, AT_FDCWD, name, mode);
}

int linkat(int old_folder, const char *old_name, int folder, const char *name, int flags) {
    if (has_no_room_for(folder, name)) return refuse();
    before_naming(folder, name);
    return syscall(SYS_linkat, old_folder, old_name, folder, name, flags);
}

int rename(const char *old_name, const char *name) {
    if (has_no_room_for(AT_FDCWD, name)) return refuse();
    before_naming(AT_FDCWD, old_name);
    before_naming(AT_FDCWD, name);
    return renameat(AT_FDCWD, old_name, AT_FDCWD, name);
}

int unlinkat(int folder, const char *name, int flags) {
    before_naming(folder, name);
    return syscall(SYS_unlinkat, folder, name, flags);
}

int unlink(const char *name) { return unlinkat(AT_FDCWD, name, 0); }

int rmdir(const char *name) { return unlinkat(AT_FDCWD, name, AT_REMOVEDIR); }
