// Runs a CUDA kernel on the CPU, one block at a time, with a real thread for each of the block's.
// It knows shared memory and barriers, and no warp operations.
#include <math.h>
#include <pthread.h>
#include <string.h>

#include <thread>
#include <vector>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

typedef void *cudaStream_t;
static thread_local struct { int x; } threadIdx, blockIdx;
static pthread_barrier_t barrier;

static void __syncthreads() { pthread_barrier_wait(&barrier); }
static float __uint_as_float(unsigned bits) { float x; memcpy(&x, &bits, 4); return x; }
static unsigned __float_as_uint(float x) { unsigned bits; memcpy(&bits, &x, 4); return bits; }
static float rsqrtf(float x) { return 1 / sqrtf(x); }
static int cudaGetLastError() { return 0; }

// kernel<<<blocks, threads, bytes, stream>>>(...) is rewritten to launch(kernel, blocks, threads, bytes, stream)(...)
template <class Kernel> auto launch(Kernel kernel, int blocks, int threads, int, cudaStream_t) {
    return [=](auto... arguments) {
        pthread_barrier_init(&barrier, nullptr, threads);
        std::vector<std::thread> all;
        for (int thread = 0; thread < threads; thread++)
            all.emplace_back([=] {
                threadIdx.x = thread;
                for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
                    kernel(arguments...);
                    __syncthreads();
                }
            });
        for (auto &thread : all) thread.join();
        pthread_barrier_destroy(&barrier);
    };
}
