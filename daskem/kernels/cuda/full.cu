// Full covariances: one component a warp. Parameters are padded with zeros to PADDED columns, and
// to as many components as there are warps.

// joint[k, row] = offset_k - |(x - centre_k) factor_k + shift_k|^2
extern "C" __global__ void __launch_bounds__(256)
evaluate(const real* __restrict__ rows, int n, const real* __restrict__ centres,
         const real* __restrict__ factors, const real* __restrict__ shifts,
         const real* __restrict__ offsets, real* __restrict__ joint, int pitch) {
    const Lane lane;
    const int k = lane.warp, g = lane.g, t = lane.t;
    __shared__ real vectors[8][2][PADDED];  // registers are needed for the factor
    real* centre = vectors[threadIdx.x / 32][0];
    real* shift = vectors[threadIdx.x / 32][1];
    for (int j = threadIdx.x % 32; j < PADDED; j += 32)
        centre[j] = centres[k * PADDED + j], shift[j] = shifts[k * PADDED + j];
    Op factor[BLOCKS][BLOCKS][2];
#pragma unroll
    for (int j = 0; j < BLOCKS; ++j)
#pragma unroll
        for (int i = j; i < BLOCKS; ++i)
#pragma unroll
            for (int h = 0; h < 2; ++h)
                factor[j][i][h] = factors[(size_t(k) * PADDED + 8 * j + t + 4 * h) * PADDED + 8 * i + g];
    const real offset = offsets[k];

    for_block_rows(rows, n, [&](const real* x, int first) {
#pragma unroll(BLOCKS <= 4 ? 2 : 1)
        for (int half = 0; half < 2; ++half) {
            const real* mine = x + (16 * half + g) * STRIDE + t;
            real z[BLOCKS][4], upper = 0, lower = 0;
#pragma unroll
            for (int i = 0; i < BLOCKS; ++i)
#pragma unroll
                for (int e = 0; e < 4; ++e) z[i][e] = SINGLE ? shift[8 * i + 2 * t + e % 2] : 0;
#pragma unroll
            for (int j = 0; j < BLOCKS; ++j) {
                Op c[4];
#pragma unroll
                for (int e = 0; e < 4; ++e) {
                    const int column = 8 * j + e / 2 * 4;
                    c[e] = mine[e % 2 * 8 * STRIDE + column] - centre[column + t];
                }
#pragma unroll
                for (int i = j; i < BLOCKS; ++i) mma(z[i], c, factor[j][i]);
                upper += z[j][0] * z[j][0] + z[j][1] * z[j][1];
                lower += z[j][2] * z[j][2] + z[j][3] * z[j][3];
            }
            // Even lanes collect row g, and odd lanes row g + 8.
            const real other = __shfl_xor_sync(WARP, t % 2 ? upper : lower, 1);
            const real distance = sum_lanes((t % 2 ? lower : upper) + other, 2, 4);
            if (t < 2) joint[size_t(k) * pitch + first + 16 * half + 8 * t + g] = offset - distance;
        }
    });
}

// Add to this block's own sums, (components, PADDED + 2, PADDED): the lower triangle of the second
// moments about the centre, then the first moments, then the count.
extern "C" __global__ void __launch_bounds__(256)
accumulate(const real* __restrict__ rows, int n, const real* __restrict__ centres,
           const real* __restrict__ joint, int pitch, const real* __restrict__ tops,
           const real* __restrict__ scales, real inverse_temperature, double* __restrict__ sums) {
    const Lane lane;
    const int k = lane.warp, g = lane.g, t = lane.t, me = threadIdx.x % 32;
    constexpr int PAIRS = (BLOCKS + 1) / 2;
    __shared__ real vectors[8][PADDED];
    real* centre = vectors[threadIdx.x / 32];
    for (int j = me; j < PADDED; j += 32) centre[j] = centres[k * PADDED + j];
    real second[PAIRS][BLOCKS][4] = {}, first_moment[BLOCKS] = {}, count = 0;

    for_block_rows(rows, n, [&](const real* x, int first) {
        const int row = first + me;
        const real mine =
            weighted_resp(joint[size_t(k) * pitch + row], k, tops[row], scales[row], inverse_temperature);
        if (!__any_sync(WARP, mine != 0)) return;
        count += mine;
#pragma unroll(BLOCKS <= 4 ? 4 : 1)
        for (int eight = 0; eight < 32; eight += 8) {
            Op c[BLOCKS][2];
            real r[2];
            int at[2];  // any order of the rows will do; these avoid bank conflicts
#pragma unroll
            for (int h = 0; h < 2; ++h) {
                at[h] = eight + (SINGLE ? 2 * t + h : t + 4 * h);
                r[h] = __shfl_sync(WARP, mine, at[h]);
            }
#pragma unroll
            for (int p = 0; p < PAIRS; ++p) {
                Op weighted[4];
#pragma unroll
                for (int e = 0; e < 4; ++e) {
                    const int j = 2 * p + e % 2, h = e / 2;
                    if (j >= BLOCKS) continue;
                    const real value = x[at[h] * STRIDE + 8 * j + g] - centre[8 * j + g];
                    c[j][h] = value;
                    weighted[e] = r[h] * value;
                    first_moment[j] += r[h] * value;
                }
#pragma unroll
                for (int j = 0; j < BLOCKS; ++j)
                    if (j <= 2 * p + 1) mma(second[p][j], weighted, c[j]);
            }
        }
    });

    double* out = sums + (size_t(blockIdx.y) * gridDim.x * blockDim.x / 32 + k) * (PADDED + 2) * PADDED;
#pragma unroll
    for (int j = 0; j < BLOCKS; ++j) {
#pragma unroll
        for (int p = j / 2; p < PAIRS; ++p)
#pragma unroll
            for (int e = 0; e < 4; ++e)
                if (2 * p + e / 2 < BLOCKS)
                    out[(16 * p + e / 2 * 8 + g) * PADDED + 8 * j + 2 * t + e % 2] += second[p][j][e];
        const real total = sum_lanes(first_moment[j], 1, 4);
        if (t == 0) out[PADDED * PADDED + 8 * j + g] += total;
    }
    count = sum_lanes(count, 1, 32);
    if (me == 0) out[(PADDED + 1) * PADDED] += count;
}
