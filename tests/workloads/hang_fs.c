// A FUSE file system in which every name is a copy of FILE, padded to 17 MiB if it ends in 0.
// It never answers a read by process PID, and prints a line for each.
//
//   unshare --mount ./hang_fs FILE FOLDER PID          prints "ready" once it is mounted
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static int device;
static off_t file_bytes;
static union { struct fuse_in_header head; char bytes[1 << 20]; } request;

static void reply(int error, void *body, size_t len) {
    struct fuse_out_header head = {sizeof head + len, -error, request.head.unique};
    struct iovec parts[] = {{&head, sizeof head}, {body, len}};
    if (writev(device, parts, 2) < 0 && errno != ENOENT) exit(1);
}
#define REPLY(type, ...) reply(0, &(struct type){__VA_ARGS__}, sizeof(struct type))

// The number at the end of a name, plus 10, is its inode.
static struct fuse_attr attributes(uint64_t inode) {
    int type = inode == FUSE_ROOT_ID ? S_IFDIR : S_IFREG;
    uint64_t size = inode % 10 ? file_bytes : 17 << 20;
    return (struct fuse_attr){.ino = inode, .size = size, .mode = type | 0755, .nlink = 1};
}

int main(int count, char **words) {
    if (count != 4) return 2;
    int file = open(words[1], O_RDONLY);
    file_bytes = lseek(file, 0, SEEK_END);
    char text[100];
    device = open("/dev/fuse", O_RDWR);
    snprintf(text, sizeof text, "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
    if (mount("hang_fs", words[2], "fuse", 0, text)) return perror("mount"), 1;
    setlinebuf(stdout);
    puts("ready");

    while (read(device, &request, sizeof request) > 0) {
        void *body = &request.head + 1;
        snprintf(text, sizeof text, "/proc/%s/task/%u", words[3], request.head.pid);
        int is_victim = !access(text, F_OK);
        switch (request.head.opcode) {
        case FUSE_INIT:
            REPLY(fuse_init_out, .major = 7, .minor = 31, .max_write = 4096);
            break;
        case FUSE_LOOKUP: {
            char *number = strpbrk(body, "0123456789");
            uint64_t inode = 10 + (number ? atoi(number) : 0);
            REPLY(fuse_entry_out, .nodeid = inode, .entry_valid = 600, .attr_valid = 600,
                  .attr = attributes(inode));
            break;
        }
        case FUSE_GETATTR:
            REPLY(fuse_attr_out, .attr_valid = 600, .attr = attributes(request.head.nodeid));
            break;
        case FUSE_OPEN:
            // The victim's reads must neither come from the page cache nor lock it.
            REPLY(fuse_open_out, .fh = is_victim,
                  .open_flags = FOPEN_KEEP_CACHE | (is_victim ? FOPEN_DIRECT_IO : 0));
            break;
        case FUSE_READ: {
            static char data[1 << 20];
            struct fuse_read_in *wanted = body;
            if (wanted->fh) {
                puts("held");
                break;
            }
            memset(data, 0, wanted->size);
            if (pread(file, data, wanted->size, wanted->offset) < 0) return 1;
            reply(0, data, wanted->size);
            break;
        }
        case FUSE_FORGET:
        case FUSE_BATCH_FORGET:
        case FUSE_INTERRUPT:
            break;
        default:
            reply(ENOSYS, NULL, 0);
        }
    }
}
