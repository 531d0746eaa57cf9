// An ordinary MPI program that knows nothing of ipcx. Each rank sends device buffers to the next,
// and checks every byte that it receives, and those around them.
//
// With --time it also measures small messages from rank 0 to rank 1.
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
    SMALL_SIZE = 4096,
    WINDOW = 32,
    TIMED_WINDOWS = 500,
};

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

// What a rank's buffer holds: its message of this size at `offset`, between guards.
static void compose(uint8_t* bytes, size_t total, size_t offset, size_t size, int rank)
{
    uint64_t state = size * 1000003 + (uint64_t)rank;
    memset(bytes, GUARD_BYTE, total);
    for (size_t index = 0; index < size; ++index) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        bytes[offset + index] = (uint8_t)(GUARD_BYTE + 1 + (state >> 33) % 255);
    }
}

// The buffers are new each time, and often at the last ones' addresses.
static void exchange(struct ring ring, size_t size, size_t send_offset, size_t receive_offset)
{
    const size_t total = size + 3 * (size_t)GUARD_SIZE;
    uint8_t* wanted = allocate_host(total);
    uint8_t* found = allocate_host(total);
    CUdeviceptr source = 0;
    CUdeviceptr target = 0;
    CHECK(cuMemAlloc(&source, total));
    CHECK(cuMemAlloc(&target, total));
    send_offset += GUARD_SIZE;
    receive_offset += GUARD_SIZE;

    compose(wanted, total, send_offset, size, ring.rank);
    CHECK(cuMemcpyHtoD(source, wanted, total));
    CHECK(cuMemsetD8(target, GUARD_BYTE, total));
    CHECK(cuCtxSynchronize());
    MPI_Sendrecv((void*)(source + send_offset), (int)size, MPI_BYTE, ring.next, 0,
                 (void*)(target + receive_offset), (int)size, MPI_BYTE, ring.previous, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    CHECK(cuMemcpyDtoH(found, target, total));
    compose(wanted, total, receive_offset, size, ring.previous);
    if (memcmp(found, wanted, total) != 0) {
        fprintf(stderr, "mpi_exchange: rank %d, message of %zu bytes\n", ring.rank, size);
        give_up("a message", "wrong bytes arrived");
    }
    CHECK(cuMemFree(source));
    CHECK(cuMemFree(target));
    free(found);
    free(wanted);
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
    if (ring.size < 2 || argc != 1 + timed) {
        give_up("usage", "mpirun -n 2 mpi_exchange [--time]");
    }
    use_device_of(ring.rank);

    size_t payload = 0;
    for (size_t index = 0; index < sizeof(sizes) / sizeof(sizes[0]); ++index) {
        exchange(ring, sizes[index], 0, 0);
        exchange(ring, sizes[index], 1, 7);
        payload += sizes[index] >= DIRECT_SIZE ? 2 * sizes[index] * ring.size : 0;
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
