// Diagonal covariances with the squares expanded about one origin: 16 components a warp.
// Coefficients are (components, 2, PADDED): those of c = x - origin, and those of c^2.

struct alignas(2 * sizeof(real)) Pair {
    real x, y;
};

// joint[k, row] = offset_k + coefficient_k . (c, c^2)
extern "C" __global__ void __launch_bounds__(256)
evaluate(const real* __restrict__ rows, int n, const real* __restrict__ origin,
         const real* __restrict__ coefficients, const real* __restrict__ offsets,
         real* __restrict__ joint, int pitch) {
    const Lane lane;
    const int k = 16 * lane.warp + lane.g, g = lane.g, t = lane.t;
    Op coefficient[2][BLOCKS][4];
    real centre[BLOCKS][2];
#pragma unroll
    for (int j = 0; j < BLOCKS; ++j)
#pragma unroll
        for (int e = 0; e < 4; ++e) {
            const int column = 8 * j + t + e / 2 * 4;
            centre[j][e / 2] = origin[column];
#pragma unroll
            for (int power = 0; power < 2; ++power)
                coefficient[power][j][e] = coefficients[((k + e % 2 * 8) * 2 + power) * PADDED + column];
        }
    const real upper = offsets[k], lower = offsets[k + 8];

    for_block_rows(rows, n, [&](const real* x, int first) {
        real z[4][4] = {};
#pragma unroll
        for (int j = 0; j < BLOCKS; ++j)
#pragma unroll
            for (int eight = 0; eight < 4; ++eight) {
                const real* mine = x + (8 * eight + g) * STRIDE + 8 * j + t;
                const real a = mine[0] - centre[j][0], b = mine[4] - centre[j][1];
                const Op linear[2] = {a, b}, square[2] = {a * a, b * b};
                mma(z[eight], coefficient[0][j], linear);
                mma(z[eight], coefficient[1][j], square);
            }
#pragma unroll
        for (int eight = 0; eight < 4; ++eight) {
            real* out = joint + size_t(k) * pitch + first + 8 * eight + 2 * t;
            *(Pair*)out = {upper + z[eight][0], upper + z[eight][1]};
            *(Pair*)(out + size_t(8) * pitch) = {lower + z[eight][2], lower + z[eight][3]};
        }
    });
}

// Add to this block's own sums, (components, 3, PADDED): of c^2, of c, and the count.
extern "C" __global__ void __launch_bounds__(256)
accumulate(const real* __restrict__ rows, int n, const real* __restrict__ origin,
           const real* __restrict__ joint, int pitch, const real* __restrict__ tops,
           const real* __restrict__ scales, real inverse_temperature, double* __restrict__ sums) {
    const Lane lane;
    const int k = 16 * lane.warp + lane.g, g = lane.g, t = lane.t;
    real centre[BLOCKS], moment[2][BLOCKS][4] = {}, count[2] = {};
#pragma unroll
    for (int j = 0; j < BLOCKS; ++j) centre[j] = origin[8 * j + g];

    for_block_rows(rows, n, [&](const real* x, int first) {
        Pair values[4][2];
#pragma unroll
        for (int eight = 0; eight < 4; ++eight)
#pragma unroll
            for (int h = 0; h < 2; ++h)
                values[eight][h] = *(const Pair*)(joint + size_t(k + 8 * h) * pitch + first + 8 * eight + 2 * t);
#pragma unroll
        for (int eight = 0; eight < 4; ++eight) {
            const int row = 8 * eight + 2 * t;
            const Pair top = *(const Pair*)(tops + first + row);
            const Pair scale = *(const Pair*)(scales + first + row);
            Op r[4];
#pragma unroll
            for (int h = 0; h < 2; ++h) {
                const real a = weighted_resp(values[eight][h].x, k + 8 * h, top.x, scale.x, inverse_temperature);
                const real b = weighted_resp(values[eight][h].y, k + 8 * h, top.y, scale.y, inverse_temperature);
                r[h] = a, r[h + 2] = b;
                count[h] += a + b;
            }
#pragma unroll
            for (int j = 0; j < BLOCKS; ++j) {
                const real* mine = x + row * STRIDE + 8 * j + g;
                const real a = mine[0] - centre[j], b = mine[STRIDE] - centre[j];
                const Op linear[2] = {a, b}, square[2] = {a * a, b * b};
                mma(moment[0][j], r, square);
                mma(moment[1][j], r, linear);
            }
        }
    });

#pragma unroll
    for (int h = 0; h < 2; ++h) {
        double* out = sums + (size_t(blockIdx.y) * gridDim.x * blockDim.x / 2 + k + 8 * h) * 3 * PADDED;
#pragma unroll
        for (int kind = 0; kind < 2; ++kind)
#pragma unroll
            for (int j = 0; j < BLOCKS; ++j)
#pragma unroll
                for (int e = 0; e < 2; ++e)
                    out[kind * PADDED + 8 * j + 2 * t + e] += moment[kind][j][2 * h + e];
        const real total = sum_lanes(count[h], 1, 4);
        if (t == 0) out[2 * PADDED] += total;
    }
}
