// The recurrence in one launch, for CUDA and HIP. A block takes one head of one sequence, and each thread keeps
// one column of the state in registers. It uses no warp operations, so the warp's width makes no difference.
#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#define cudaStream_t hipStream_t
#define cudaGetLastError hipGetLastError
#endif
#include <stddef.h>
#include <stdint.h>

typedef uint16_t bf16;
constexpr int D = 128, TILE = 16, PARTS = D / TILE;

static __device__ float widen(bf16 x) { return __uint_as_float((uint32_t)x << 16); }
static __device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }
static __device__ bf16 narrow(float x) {
    const uint32_t bits = __float_as_uint(x);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static __global__ void __launch_bounds__(D)
recur(const bf16 *q, const bf16 *k, const bf16 *v, const bf16 *raw_g, const bf16 *raw_beta, const float *A_log,
      const float *dt_bias, const float *initial_state, const int32_t *cu_seqlens, bf16 *out, float *final_state,
      int heads) {
    // q and k stay as they are given. Their lengths are applied to the sums that they take part in.
    alignas(16) __shared__ float qs[TILE][D], ks[TILE][D], decays[TILE][D], decayed_ks[TILE][D], vs[TILE][D];
    __shared__ float q_squares[TILE][PARTS], k_squares[TILE][PARTS], betas[TILE];
    const int me = threadIdx.x, head = blockIdx.x % heads, end = cu_seqlens[blockIdx.x / heads + 1];
    const size_t column = (size_t)blockIdx.x * D * D + me;
    const float rate = expf(A_log[head]), bias = dt_bias[head * D + me];
    float S[D];
#pragma unroll
    for (int i = 0; i < D; i++) S[i] = initial_state[column + i * D];

    for (int first = cu_seqlens[blockIdx.x / heads]; first < end; first += TILE) {
        const int count = end - first < TILE ? end - first : TILE;
#pragma unroll 8
        for (int t = 0; t < TILE; t++) {
            const size_t row = (size_t)(first + (t < count ? t : 0)) * heads + head, at = row * D + me;
            qs[t][me] = widen(q[at]);
            ks[t][me] = widen(k[at]);
            vs[t][me] = widen(v[at]);
            decays[t][me] = expf(-5 * sigmoid(rate * (widen(raw_g[at]) + bias)));
            decayed_ks[t][me] = decays[t][me] * ks[t][me];
            if (me == t) betas[t] = sigmoid(widen(raw_beta[row]));
        }
        __syncthreads();
        const int token = me / PARTS, part = me % PARTS;
        float q_square = 0, k_square = 0;
        for (int i = part; i < D; i += PARTS) {
            q_square += qs[token][i] * qs[token][i];
            k_square += ks[token][i] * ks[token][i];
        }
        q_squares[token][part] = q_square;
        k_squares[token][part] = k_square;
        __syncthreads();

        for (int t = 0; t < count; t++) {
            q_square = k_square = 1e-6f;
            for (int p = 0; p < PARTS; p++) {
                q_square += q_squares[t][p];
                k_square += k_squares[t][p];
            }
            const float k_scale = rsqrtf(k_square);
            float read[4] = {}, o[4] = {};  // four sums each, so that no addition waits for the last
#pragma unroll
            for (int i = 0; i < D; i++) read[i % 4] += decayed_ks[t][i] * S[i];
            const float u = k_scale * betas[t] * (vs[t][me] - k_scale * (read[0] + read[1] + read[2] + read[3]));
#pragma unroll
            for (int i = 0; i < D; i++) {
                S[i] = decays[t][i] * S[i] + ks[t][i] * u;
                o[i % 4] += qs[t][i] * S[i];
            }
            const size_t row = (size_t)(first + t) * heads + head;
            out[row * D + me] = narrow((o[0] + o[1] + o[2] + o[3]) * rsqrtf(q_square * D));
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < D; i++) final_state[column + i * D] = S[i];
}

extern "C" int kda_prefill(const bf16 *q, const bf16 *k, const bf16 *v, const bf16 *raw_g, const bf16 *raw_beta,
                           const float *A_log, const float *dt_bias, const float *initial_state,
                           const int32_t *cu_seqlens, bf16 *out, float *final_state, int sequences, int heads,
                           cudaStream_t stream) {
    recur<<<sequences * heads, D, 0, stream>>>(q, k, v, raw_g, raw_beta, A_log, dt_bias, initial_state,
                                               cu_seqlens, out, final_state, heads);
    return cudaGetLastError();
}
