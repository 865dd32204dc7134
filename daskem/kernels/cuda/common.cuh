// What all kernels share. The compiler is given `real` (float or double) and D, the columns.
//
// A tile of n rows passes through three stages: `evaluate` writes the forms to `joint`, which is
// (K, pitch); `normalise` finds each row's top and scale; `accumulate` turns those into
// responsibilities as it reads them. No kernel uses an atomic, so every run gives the same bits.

[[maybe_unused]] constexpr bool SINGLE = sizeof(real) == 4;
constexpr unsigned WARP = 0xffffffffu;

// e^x for x <= 0, flushed to zero where the CPU's kernels flush it. NaN gives 0.
__device__ inline float flushed_exp(float x) { return x > -64.f ? __expf(x) : 0.f; }
__device__ inline double flushed_exp(double x) { return x > -650. ? exp(x) : 0.; }

// Responsibility times weight. For hard assignments inverse_temperature is 0, and `top` is the label.
__device__ inline real weighted_resp(real joint, int k, real top, real scale, real inverse_temperature) {
    if (inverse_temperature == 0) return top == real(k) ? scale : real(0);
    return flushed_exp((joint - top) * inverse_temperature) * scale;
}

// Sum over the lanes that differ only in the bits from `first` up to, but not including, `end`.
__device__ inline real sum_lanes(real value, int first, int end) {
#pragma unroll
    for (int bit = first; bit < end; bit *= 2) value += __shfl_xor_sync(WARP, value, bit);
    return value;
}

// Find each row's highest joint (`tops`) and its weight over its softmax's sum (`scales`), and add
// its weighted score to `scores`. One thread takes one row. Rows from n to the pitch get no weight.
extern "C" __global__ void __launch_bounds__(128)
normalise(const real* __restrict__ joint, int pitch, int n, int K, const real* __restrict__ weights,
          double temperature, real inverse_temperature, real* __restrict__ tops, real* __restrict__ scales,
          double* __restrict__ scores) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= pitch) return;
    if (row >= n) {
        tops[row] = 1 / real(0), scales[row] = 0;
        return;
    }
    const real lowest = -1 / real(0);
    real top = lowest, mass = 0;
    int label = 0;
    for (int first = 0; first < K; first += 8) {
        real values[8];
        const real before = top;
#pragma unroll
        for (int i = 0; i < 8; ++i)
            values[i] = first + i < K ? joint[size_t(first + i) * pitch + row] : lowest;
#pragma unroll
        for (int i = 0; i < 8; ++i)
            if (values[i] > top) top = values[i], label = first + i;
        if (inverse_temperature == 0) continue;
        mass *= flushed_exp((before - top) * inverse_temperature);
#pragma unroll
        for (int i = 0; i < 8; ++i) mass += flushed_exp((values[i] - top) * inverse_temperature);
    }
    if (inverse_temperature == 0) mass = 1;
    const real weight = weights ? weights[row] : real(1);
    tops[row] = inverse_temperature == 0 ? real(label) : top;
    scales[row] = weight / mass;
    scores[row] += weight * (top + temperature * log(double(mass)));
}
