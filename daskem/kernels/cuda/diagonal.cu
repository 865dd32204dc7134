// Diagonal covariances, centred, for any D and any card. Each thread holds a 4 x 4 block of the
// result. Parameters are padded with zeros to a multiple of 32 components.

// joint[k, row] = offset_k - |(x - centre_k) * factor_k + shift_k|^2, for 128 rows and 32
// components a block.
extern "C" __global__ void __launch_bounds__(256)
evaluate(const real* __restrict__ rows, int n, const real* __restrict__ centres,
         const real* __restrict__ factors, const real* __restrict__ shifts,
         const real* __restrict__ offsets, real* __restrict__ joint, int pitch) {
    constexpr int PANEL = D < 32 ? D : 32;
    __shared__ real x[PANEL][129];
    const int me = threadIdx.x % 32, k = blockIdx.x * 32 + threadIdx.x / 32 * 4;
    for (int first = blockIdx.y * 128; first < n; first += gridDim.y * 128) {
        real distance[4][4] = {};
        for (int panel = 0; panel < D; panel += PANEL) {
            __syncthreads();
            for (int i = threadIdx.x; i < 128 * PANEL; i += 256) {
                const int row = min(first + i / PANEL, n - 1), column = min(panel + i % PANEL, D - 1);
                x[i % PANEL][i / PANEL] = rows[size_t(row) * D + column];
            }
            __syncthreads();
#pragma unroll 4
            for (int j = 0; j < min(PANEL, D - panel); ++j)
#pragma unroll
                for (int c = 0; c < 4; ++c) {
                    const size_t at = size_t(k + c) * D + panel + j;
                    const real centre = centres[at], factor = factors[at];
                    const real shift = SINGLE ? shifts[at] : 0;
#pragma unroll
                    for (int r = 0; r < 4; ++r) {
                        const real z = (x[j][32 * r + me] - centre) * factor + shift;
                        distance[c][r] += z * z;
                    }
                }
        }
#pragma unroll
        for (int c = 0; c < 4; ++c)
#pragma unroll
            for (int r = 0; r < 4; ++r)
                joint[size_t(k + c) * pitch + first + 32 * r + me] = offsets[k + c] - distance[c][r];
    }
}

// Add to this block's own sums, (components, 3, D): of c^2, of c, and the count, for 32 components
// and 32 columns a block.
extern "C" __global__ void __launch_bounds__(64)
accumulate(const real* __restrict__ rows, int n, const real* __restrict__ centres,
           const real* __restrict__ joint, int pitch, const real* __restrict__ tops,
           const real* __restrict__ scales, real inverse_temperature, double* __restrict__ sums) {
    __shared__ real x[32][32], resp[32][33];
    const int base = blockIdx.x * 32, panel = blockIdx.z * 32;
    const int k = threadIdx.x / 8 * 4, j = threadIdx.x % 8, me = threadIdx.x % 32;
    real centre[4][4], second[4][4] = {}, first_moment[4][4] = {}, count[4] = {};
#pragma unroll
    for (int c = 0; c < 4; ++c)
#pragma unroll
        for (int i = 0; i < 4; ++i)
            centre[c][i] = centres[size_t(base + k + c) * D + min(panel + j + 8 * i, D - 1)];

    for (int first = blockIdx.y * 32; first < n; first += gridDim.y * 32) {
        const real top = tops[first + me], scale = scales[first + me];
        __syncthreads();
#pragma unroll 4
        for (int i = threadIdx.x / 32; i < 32; i += 2) {
            x[i][me] = rows[size_t(min(first + i, n - 1)) * D + min(panel + me, D - 1)];
            resp[i][me] =
                weighted_resp(joint[size_t(base + i) * pitch + first + me], base + i, top, scale, inverse_temperature);
        }
        __syncthreads();
#pragma unroll 4
        for (int row = 0; row < 32; ++row)
#pragma unroll
            for (int c = 0; c < 4; ++c) {
                const real r = resp[k + c][row];
                count[c] += r;
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    if (8 * i >= D) continue;
                    const real value = x[row][j + 8 * i] - centre[c][i], weighted = r * value;
                    first_moment[c][i] += weighted;
                    second[c][i] += weighted * value;
                }
            }
    }

#pragma unroll
    for (int c = 0; c < 4; ++c) {
        double* out = sums + (size_t(blockIdx.y) * gridDim.x * 32 + base + k + c) * 3 * D;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int column = panel + j + 8 * i;
            if (column < D) out[column] += second[c][i], out[D + column] += first_moment[c][i];
        }
        if (panel + j == 0) out[2 * D] += count[c];
    }
}
