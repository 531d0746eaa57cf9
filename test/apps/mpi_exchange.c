// An ordinary MPI program that knows nothing of ipcx. Its ranks pass device buffers by the
// pattern that is named, and check every byte that they receive, and those around them.
//
// With --time it passes them point to point, and measures small messages from rank 0 to rank 1.
// With --send-first every rank begins with a small blocking send, and only then receives.
#include <cuda.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    GUARD_BYTE = 0xa5,
    GUARD_SIZE = 256,
    // UCX may send less than this through host memory, whichever transports it has.
    DIRECT_SIZE = 256 * 1024,
    EAGER_SIZE = 8,
    SMALL_SIZE = 4096,
    WINDOW = 32,
    TIMED_WINDOWS = 500,
};

enum pattern { POINT_TO_POINT, ALL_TO_ALL, ALL_TO_OTHERS, PUT, GET, PATTERNS };
static const char* const pattern_names[PATTERNS] = {"sendrecv", "alltoall", "alltoallv", "put",
                                                    "get"};

struct ring {
    int rank;
    int size;
    int next;
    int previous;
};

static _Noreturn void give_up(const char* what, const char* why)
{
    fprintf(stderr, "mpi_exchange: %s: %s\n", what, why);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    abort();
}

static void check(CUresult result, const char* call)
{
    if (result != CUDA_SUCCESS) {
        const char* name = "unknown error";
        cuGetErrorName(result, &name);
        give_up(call, name);
    }
}

#define CHECK(call) check((call), #call)

static uint8_t* allocate_host(size_t size)
{
    uint8_t* bytes = malloc(size);
    if (bytes == NULL) {
        give_up("malloc", "out of memory");
    }
    return bytes;
}

// Device memory with guard bytes round its messages, and on the host what it should hold. Buffers
// are new each time, and often at the last ones' addresses.
struct buffer {
    CUdeviceptr device;
    uint8_t* wanted;
    size_t total;
    size_t start; // Of the messages.
};

static struct buffer make_buffer(size_t size, size_t offset)
{
    struct buffer buffer = {.total = size + 3 * (size_t)GUARD_SIZE, .start = GUARD_SIZE + offset};
    buffer.wanted = allocate_host(buffer.total);
    memset(buffer.wanted, GUARD_BYTE, buffer.total);
    CHECK(cuMemAlloc(&buffer.device, buffer.total));
    return buffer;
}

static void* messages_of(struct buffer buffer)
{
    return (void*)(buffer.device + buffer.start);
}

// Notes that the message in this slot is the one from a rank to a rank.
static void compose(struct buffer buffer, size_t slot, size_t size, int from, int to)
{
    uint8_t* bytes = buffer.wanted + buffer.start + slot * size;
    uint64_t state = (size * 1000003 + (uint64_t)from) * 1000003 + (uint64_t)to;
    for (size_t index = 0; index < size; ++index) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        bytes[index] = (uint8_t)(GUARD_BYTE + 1 + (state >> 33) % 255);
    }
}

static void upload(struct buffer buffer)
{
    CHECK(cuMemcpyHtoD(buffer.device, buffer.wanted, buffer.total));
    CHECK(cuCtxSynchronize());
}

static void check_and_free(struct buffer buffer)
{
    uint8_t* found = allocate_host(buffer.total);
    CHECK(cuMemcpyDtoH(found, buffer.device, buffer.total));
    if (memcmp(found, buffer.wanted, buffer.total) != 0) {
        fprintf(stderr, "mpi_exchange: a buffer of %zu bytes\n", buffer.total);
        give_up("a message", "wrong bytes arrived");
    }
    CHECK(cuMemFree(buffer.device));
    free(buffer.wanted);
    free(found);
}

static void move_one_sided(struct ring ring, enum pattern pattern, struct buffer source,
                           struct buffer target, int size)
{
    const struct buffer exposed = pattern == PUT ? target : source;
    const MPI_Aint place = (MPI_Aint)exposed.start;
    MPI_Win window;
    MPI_Win_create((void*)exposed.device, (MPI_Aint)exposed.total, 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                   &window);
    MPI_Win_fence(0, window);
    if (pattern == PUT) {
        MPI_Put(messages_of(source), size, MPI_BYTE, ring.next, place, size, MPI_BYTE, window);
    } else {
        MPI_Get(messages_of(target), size, MPI_BYTE, ring.previous, place, size, MPI_BYTE, window);
    }
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
}

// An MPI without CUDA support would copy a rank's own block with the CPU, so that one is empty.
static void move_to_others(struct ring ring, struct buffer source, struct buffer target, int size)
{
    int counts[ring.size];
    int places[ring.size];
    for (int rank = 0; rank < ring.size; ++rank) {
        counts[rank] = rank == ring.rank ? 0 : size;
        places[rank] = rank * size;
    }
    MPI_Alltoallv(messages_of(source), counts, places, MPI_BYTE, messages_of(target), counts,
                  places, MPI_BYTE, MPI_COMM_WORLD);
}

// Gives the bytes that went from this rank to others.
static size_t exchange(struct ring ring, enum pattern pattern, size_t size, size_t send_offset,
                       size_t receive_offset)
{
    const int to_all = pattern == ALL_TO_ALL || pattern == ALL_TO_OTHERS;
    const int slots = to_all ? ring.size : 1;
    const struct buffer source = make_buffer(slots * size, send_offset);
    const struct buffer target = make_buffer(slots * size, receive_offset);
    upload(target);
    for (int slot = 0; slot < slots; ++slot) {
        compose(source, slot, size, ring.rank, to_all ? slot : ring.next);
        if (pattern != ALL_TO_OTHERS || slot != ring.rank) {
            compose(target, slot, size, to_all ? slot : ring.previous, ring.rank);
        }
    }
    upload(source);

    if (pattern == POINT_TO_POINT) {
        MPI_Sendrecv(messages_of(source), (int)size, MPI_BYTE, ring.next, 0, messages_of(target),
                     (int)size, MPI_BYTE, ring.previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (pattern == ALL_TO_OTHERS) {
        move_to_others(ring, source, target, (int)size);
    } else if (to_all) {
        MPI_Alltoall(messages_of(source), (int)size, MPI_BYTE, messages_of(target), (int)size,
                     MPI_BYTE, MPI_COMM_WORLD);
    } else {
        move_one_sided(ring, pattern, source, target, (int)size);
    }
    check_and_free(source);
    check_and_free(target);
    return to_all ? (slots - 1) * size : size;
}

static void pass_windows(struct ring ring, CUdeviceptr buffer, int windows)
{
    MPI_Request requests[WINDOW];
    for (int window = 0; window < windows && ring.rank < 2; ++window) {
        for (size_t slot = 0; slot < WINDOW; ++slot) {
            void* message = (void*)(buffer + 2 * slot * SMALL_SIZE);
            if (ring.rank == 0) {
                MPI_Isend(message, SMALL_SIZE, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[slot]);
            } else {
                MPI_Irecv(message, SMALL_SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[slot]);
            }
        }
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static double microseconds_per_small_message(struct ring ring)
{
    CUdeviceptr buffer = 0;
    CHECK(cuMemAlloc(&buffer, (size_t)2 * WINDOW * SMALL_SIZE));
    pass_windows(ring, buffer, TIMED_WINDOWS / 10);
    const double start = MPI_Wtime();
    pass_windows(ring, buffer, TIMED_WINDOWS);
    const double seconds = MPI_Wtime() - start;
    CHECK(cuMemFree(buffer));
    return seconds * 1e6 / (TIMED_WINDOWS * WINDOW);
}

// MPI does not promise that this ends. Over UCX's own transport it does with Open MPI, so programs
// do it; with MPICH it hangs there too.
static void send_before_receiving(struct ring ring)
{
    const struct buffer source = make_buffer(EAGER_SIZE, 0);
    const struct buffer target = make_buffer(EAGER_SIZE, 0);
    upload(target);
    compose(source, 0, EAGER_SIZE, ring.rank, ring.next);
    compose(target, 0, EAGER_SIZE, ring.previous, ring.rank);
    upload(source);
    MPI_Send(messages_of(source), EAGER_SIZE, MPI_BYTE, ring.next, 0, MPI_COMM_WORLD);
    MPI_Recv(messages_of(target), EAGER_SIZE, MPI_BYTE, ring.previous, 0, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    check_and_free(source);
    check_and_free(target);
}

// As in most programs the context is made after MPI_Init, when the rank is known.
static void use_device_of(int rank)
{
    int count = 0;
    CUdevice device = 0;
    CUcontext context = NULL;
    CHECK(cuInit(0));
    CHECK(cuDeviceGetCount(&count));
    CHECK(cuDeviceGet(&device, rank % count));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
}

int main(int argc, char** argv)
{
    static const size_t sizes[] = {1, 17, 4096, 65537, DIRECT_SIZE, 1 << 20, (8 << 20) + 5};

    MPI_Init(&argc, &argv);
    struct ring ring = {0};
    MPI_Comm_rank(MPI_COMM_WORLD, &ring.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ring.size);
    ring.next = (ring.rank + 1) % ring.size;
    ring.previous = (ring.rank + ring.size - 1) % ring.size;
    const int timed = argc == 2 && strcmp(argv[1], "--time") == 0;
    const int send_first = argc == 2 && strcmp(argv[1], "--send-first") == 0;
    enum pattern pattern = POINT_TO_POINT;
    while (argc == 2 && !timed && !send_first && pattern < PATTERNS &&
           strcmp(argv[1], pattern_names[pattern]) != 0) {
        ++pattern;
    }
    if (ring.size < 2 || argc > 2 || pattern == PATTERNS) {
        give_up("usage", "mpirun -n 2 mpi_exchange [sendrecv|alltoall|alltoallv|put|get|--time|"
                         "--send-first]");
    }
    use_device_of(ring.rank);
    if (send_first) {
        send_before_receiving(ring);
    }

    size_t payload = 0;
    for (size_t index = 0; index < sizeof(sizes) / sizeof(sizes[0]); ++index) {
        size_t sent = exchange(ring, pattern, sizes[index], 0, 0);
        sent += exchange(ring, pattern, sizes[index], 1, 7);
        payload += sizes[index] >= DIRECT_SIZE ? sent * ring.size : 0;
    }
    const double microseconds = timed ? microseconds_per_small_message(ring) : 0;

    MPI_Barrier(MPI_COMM_WORLD);
    if (ring.rank == 0) {
        printf("payload %zu\nall bytes right on %d ranks\n", payload, ring.size);
        if (timed) {
            printf("microseconds %.3f\n", microseconds);
        }
    }
    MPI_Finalize();
    return EXIT_SUCCESS;
}
