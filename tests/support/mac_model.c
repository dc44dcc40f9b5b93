/* Imposes the process model of macOS on a Linux program and all that it starts, by LD_PRELOAD.
 *
 * A seccomp filter takes away the subreaper and the parent-death signal. This library then plays
 * the kernel: it answers libproc's calls and KERN_PROCARGS2 in Apple's layouts, and hides the
 * environment of system programs. A keeper that opens /proc itself is aborted.
 *
 * It is harsher than a Mac in that there is no kqueue, so a keeper sees only what lives 20 ms.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

struct bsd_info_with_unique_id {
    uint32_t flags, status, exit_status, pid, parent, ids[6], reserved;
    char command[16], name[32];
    uint32_t files, group, job_control, terminal, terminal_group;
    int32_t nice;
    uint64_t start_seconds, start_microseconds;
    uint8_t uuid[16];
    uint64_t unique_id, parent_unique_id;
    int32_t versions[2];
    uint64_t spare[2];
};
_Static_assert(sizeof(struct bsd_info_with_unique_id) == 192, "the size that XNU gives");

static int is_keeper;

__attribute__((constructor)) static void impose(int argc, char **argv) {
    is_keeper = argc > 3 && strstr(argv[3], "supervisors/keeper.py");
    if (prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0) != 0) return; /* The filter was inherited. */
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_prctl, 0, 5),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PR_SET_CHILD_SUBREAPER, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PR_SET_PDEATHSIG, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO), /* It does nothing, and reports success. */
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        abort();
}

static void forbid_proc(const char *path) {
    if (is_keeper && strncmp(path, "/proc", 5) == 0) abort();
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    forbid_proc(path);
    return openat(AT_FDCWD, path, flags, mode);
}

DIR *opendir(const char *path) {
    forbid_proc(path);
    return ((DIR * (*)(const char *)) dlsym(RTLD_NEXT, "opendir"))(path);
}

static size_t read_entry(int pid, const char *entry, char *into, size_t room) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, entry);
    int fd = openat(AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    size_t size = 0;
    for (ssize_t got; fd >= 0 && (got = read(fd, into + size, room - size)) > 0;) size += got;
    if (fd >= 0) close(fd);
    return size;
}

/* Zero for a process that has gone or is a zombie. */
static uint64_t unique_id(int pid, uint32_t *parent) {
    char status[1024] = {0}, state;
    unsigned long long start;
    read_entry(pid, "stat", status, sizeof status - 1);
    const char *fields = strrchr(status, ')');
    const char *format =
        ") %c %u %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %llu";
    if (!fields || sscanf(fields, format, &state, parent, &start) != 3 || state == 'Z') return 0;
    return start << 32 | pid;
}

/* XNU remembers the parent of an orphan. Here a link in the folder BIRTHS does. */
static char *birth_record(char path[static 4096], uint64_t id) {
    snprintf(path, 4096, "%s/%llu", BIRTHS, (unsigned long long)id);
    return path;
}

pid_t fork(void) {
    pid_t child = ((pid_t(*)(void))dlsym(RTLD_NEXT, "fork"))();
    if (child > 0) {
        char path[4096], ours[32];
        uint32_t parent;
        int before = errno;
        snprintf(ours, sizeof ours, "%llu", (unsigned long long)unique_id(getpid(), &parent));
        (void)!symlink(ours, birth_record(path, unique_id(child, &parent)));
        errno = before;
    }
    return child;
}

int proc_listallpids(int *pids, int bytes) {
    DIR *listing = fdopendir(openat(AT_FDCWD, "/proc", O_RDONLY | O_CLOEXEC));
    int count = 0;
    for (struct dirent *entry; (entry = readdir(listing));) {
        int pid = atoi(entry->d_name);
        if (pid && !pids) count++;
        if (pid && pids && count < bytes / (int)sizeof *pids) pids[count++] = pid;
    }
    closedir(listing);
    return pids ? count : count + 20;
}

int proc_pidinfo(int pid, int flavor, uint64_t find_zombies, void *buffer, int bytes) {
    struct bsd_info_with_unique_id info = {.pid = pid};
    uint32_t grandparent;
    char path[4096], recorded[32] = {0};
    if (flavor != 18 || find_zombies || bytes < (int)sizeof info) abort();
    if (!(info.unique_id = unique_id(pid, &info.parent))) return 0;
    if (readlink(birth_record(path, info.unique_id), recorded, sizeof recorded - 1) > 0)
        info.parent_unique_id = strtoull(recorded, NULL, 10);
    else
        info.parent_unique_id = unique_id(info.parent, &grandparent);
    memcpy(buffer, &info, sizeof info);
    return sizeof info;
}

static int is_system_program(const char *path) {
    const char *names[] = {"/sh", "/dash", "/bash", "/zsh", "/sleep", "/nohup", "/env", "/git"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strcmp(strrchr(path, '/'), names[i]) == 0) return 1;
    return 0;
}

int sysctl(int *name, unsigned depth, char *old, size_t *old_size, void *new, size_t new_size) {
    char link[64], program[4096] = {0};
    if (depth != 3 || name[0] != 1 || name[1] != 49 || new || new_size) abort();
    snprintf(link, sizeof link, "/proc/%d/exe", name[2]);
    if (readlink(link, program, sizeof program - 1) < 0) return -1;
    size_t size = sizeof(int) + (strlen(program) / 8 + 1) * 8;
    memset(old, 0, size);
    strcpy(old + sizeof(int), program);
    size_t end = size + read_entry(name[2], "cmdline", old + size, *old_size - size);
    for (; size < end; size++) *(int *)old += old[size] == 0;
    if (!is_system_program(program))
        size += read_entry(name[2], "environ", old + size, *old_size - size);
    *old_size = size;
    return 0;
}
