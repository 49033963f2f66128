/* An expert, straight from its bfloat16 weights. */
#include <math.h>
#include <stdint.h>
#include <string.h>

static inline float widen(uint16_t half) {
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float dot(const uint16_t *row, const float *x, int size) {
    float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(32)
    for (int i = 0; i < size; i++) sum += widen(row[i]) * x[i];
    return sum;
}

void widen_all(const uint16_t *halves, float *values, int count) {
    for (int i = 0; i < count; i++) values[i] = widen(halves[i]);
}

/* out += weight * expert(x), for one token. */
void add_expert(const uint16_t *gate, const float *x, float weight, float *out, int width, int hidden) {
    const uint16_t *up = gate + hidden * width, *down = up + hidden * width;
    float inner[hidden];
    for (int i = 0; i < hidden; i++) {
        float g = dot(gate + i * width, x, width);
        inner[i] = weight * g / (1 + expf(-g)) * dot(up + i * width, x, width);
    }
    for (int i = 0; i < width; i++) out[i] += dot(down + i * hidden, inner, hidden);
}
