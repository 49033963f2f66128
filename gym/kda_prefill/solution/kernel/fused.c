/* The recurrence, fused: one pass over the state for each token, with the state in the first-level cache.
 *
 * Columns of the state are independent, so a tile of tokens is prepared once and applied to one strip of
 * columns at a time. The pass that finishes a token also starts the next one's S^T k. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
enum { D = 128, TILE = 16, WIDE = 4, STRIP = WIDE * LANES, STRIPS = D / STRIP };

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef uint16_t bf16;
typedef struct { float q[D], k[D], decay[D], decayed_k[D], beta; vec v[D / LANES]; } Token;

static inline float from_bits(uint32_t bits) { float x; memcpy(&x, &bits, 4); return x; }
static inline uint32_t to_bits(float x) { uint32_t bits; memcpy(&bits, &x, 4); return bits; }
static inline float widen(bf16 x) { return from_bits((uint32_t)x << 16); }
static inline bf16 narrow(float x) { return (to_bits(x) + 0x7fff + (to_bits(x) >> 16 & 1)) >> 16; }

/* exp without branches, so that loops over it vectorise. It is exact at 0, where slow decays lie. */
static inline float quick_exp(float x) {
    uint32_t size = to_bits(x) & 0x7fffffff, most = to_bits(60.0f);
    x = from_bits((to_bits(x) & 0x80000000) | (size < most ? size : most));
    int n = (int)(x * 1.44269504f + 128.5f) - 128;
    float r = x - n * 0.69314718f;
    float series = 1 + r * (1 + r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120)))));
    return series * from_bits((uint32_t)(n + 127) << 23);
}

static inline void normalise(float *to, const bf16 *from, float scale) {
    float sums[16] = {0}, sum = 1e-6f;
    for (int i = 0; i < D; i++) to[i] = widen(from[i]);
    for (int i = 0; i < D; i += 16)
        for (int j = 0; j < 16; j++) sums[j] += to[i + j] * to[i + j];
    for (int j = 0; j < 16; j++) sum += sums[j];
    scale /= sqrtf(sum);
    for (int i = 0; i < D; i++) to[i] *= scale;
}

/* Runs `count` tokens over one strip. Each token's v is replaced by its output. */
static inline void advance(vec S[D][WIDE], Token *tokens, int count, int strip) {
    vec read[WIDE] = {{0}};
    for (int i = 0; i < D; i++)
        for (int j = 0; j < WIDE; j++) read[j] += tokens[0].decayed_k[i] * S[i][j];
    for (int t = 0; t < count; t++) {
        Token *now = &tokens[t];
        const float *next_k = tokens[t + 1 < count ? t + 1 : t].decayed_k;
        vec u[WIDE], o[WIDE];
        for (int j = 0; j < WIDE; j++) {
            u[j] = now->beta * (now->v[strip * WIDE + j] - read[j]);
            read[j] = o[j] = (vec){0};
        }
        for (int i = 0; i < D; i++) {
            const float decay = now->decay[i], k = now->k[i], q = now->q[i], next = next_k[i];
            for (int j = 0; j < WIDE; j++) {
                vec s = S[i][j] = decay * S[i][j] + k * u[j];
                o[j] += q * s;
                read[j] += next * s;
            }
        }
        for (int j = 0; j < WIDE; j++) now->v[strip * WIDE + j] = o[j];
    }
}

int kda_prefill(const bf16 *q, const bf16 *k, const bf16 *v, const bf16 *raw_g, const bf16 *raw_beta,
                const float *A_log, const float *dt_bias, const float *initial_state,
                const int32_t *cu_seqlens, bf16 *out, float *final_state, int sequences, int heads) {
#pragma omp parallel for schedule(dynamic)
    for (int job = 0; job < sequences * heads; job++) {
        const int head = job % heads, end = cu_seqlens[job / heads + 1];
        const float rate = expf(A_log[head]), *bias = dt_bias + head * D;
        vec S[STRIPS][D][WIDE];
        Token tokens[TILE];
        for (int i = 0; i < D; i++)
            for (int s = 0; s < STRIPS; s++)
                memcpy(S[s][i], initial_state + ((size_t)job * D + i) * D + s * STRIP, sizeof S[s][i]);

        for (int first = cu_seqlens[job / heads]; first < end; first += TILE) {
            const int count = end - first < TILE ? end - first : TILE;
            for (int t = 0; t < count; t++) {
                const size_t row = (size_t)(first + t) * heads + head;
                Token *token = &tokens[t];
                normalise(token->q, q + row * D, 1 / sqrtf(D));
                normalise(token->k, k + row * D, 1);
                token->beta = 1 / (1 + quick_exp(-widen(raw_beta[row])));
                for (int i = 0; i < D; i++) {
                    float gate = 1 + quick_exp(-rate * (widen(raw_g[row * D + i]) + bias[i]));
                    token->decay[i] = quick_exp(-5 / gate);
                    token->decayed_k[i] = token->decay[i] * token->k[i];
                    ((float *)token->v)[i] = widen(v[row * D + i]);
                }
            }
            for (int s = 0; s < STRIPS; s++) advance(S[s], tokens, count, s);
            for (int t = 0; t < count; t++)
                for (int i = 0; i < D; i++)
                    out[((size_t)(first + t) * heads + head) * D + i] = narrow(((float *)tokens[t].v)[i]);
        }

        for (int i = 0; i < D; i++)
            for (int s = 0; s < STRIPS; s++)
                memcpy(final_state + ((size_t)job * D + i) * D + s * STRIP, S[s][i], sizeof S[s][i]);
    }
    return 0;
}
