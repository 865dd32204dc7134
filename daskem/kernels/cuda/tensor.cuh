// Matrix products on tensor cores, for D <= 64 and compute capability 8.0 or later.
//
// Each warp keeps its components' parameters or sums in registers. The warps of a block share the
// rows, which stream through shared memory. Lane 4g + t holds, of C += A B:
//   A (16 x 8): (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4)
//   B (8 x 8):  (t, g), (t + 4, g)
//   C (16 x 8): (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1)

constexpr int BLOCKS = (D + 7) / 8;    // of 8 columns
constexpr int PADDED = 8 * BLOCKS;
constexpr int STRIDE = PADDED + 4;     // spreads a fragment over the banks
constexpr int STAGE = BLOCKS <= 2 ? 128 : BLOCKS <= 4 ? 64 : 32;  // rows between barriers

// Tensor cores keep 11 bits of a float, so it goes in as the sum of two such numbers.
template <typename T> struct Operand;
template <> struct Operand<double> {
    double value;
    __device__ Operand(double x = 0) : value(x) {}
};
template <> struct Operand<float> {
    unsigned high, low;
    __device__ Operand(float x = 0)
        : high((__float_as_uint(x) + 0x1000u) & 0xffffe000u),
          low(__float_as_uint(x - __uint_as_float(high))) {}
};
typedef Operand<real> Op;

// C += A B on one warp's fragments, in float64.
__device__ inline void mma(double (&c)[4], const Operand<double> (&a)[4],
                           const Operand<double> (&b)[2]) {
#if CAPABILITY >= 90
    asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
        " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
        : "d"(a[0].value), "d"(a[1].value), "d"(a[2].value), "d"(a[3].value), "d"(b[0].value),
          "d"(b[1].value));
#else
#pragma unroll
    for (int i = 0; i < 4; ++i)
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
            : "+d"(c[i % 2 * 2]), "+d"(c[i % 2 * 2 + 1])
            : "d"(a[i].value), "d"(b[i / 2].value));
#endif
}

// C += A B on one warp's fragments, for operands that are rounded to TF32.
__device__ inline void tf32(float (&c)[4], unsigned a0, unsigned a1, unsigned a2, unsigned a3,
                            unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
        " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// C += A B on one warp's fragments, in float32, as three products in TF32.
__device__ inline void mma(float (&c)[4], const Operand<float> (&a)[4],
                           const Operand<float> (&b)[2]) {
    // Tensor cores truncate as they add, which would bias a long sum. So that is kept outside.
    float product[4] = {};
    tf32(product, a[0].low, a[1].low, a[2].low, a[3].low, b[0].high, b[1].high);
    tf32(product, a[0].high, a[1].high, a[2].high, a[3].high, b[0].low, b[1].low);
    tf32(product, a[0].high, a[1].high, a[2].high, a[3].high, b[0].high, b[1].high);
#pragma unroll
    for (int i = 0; i < 4; ++i) c[i] += product[i];
}

// Call work(x, first) for each run of 32 rows that is this block's, while later ones are fetched.
// x[r * STRIDE + j] is column j of row first + r. Past the last column it is 0, and rows past the
// last repeat that one.
template <typename Work>
__device__ inline void for_block_rows(const real* __restrict__ rows, int n, Work work) {
    __shared__ real buffers[2][STAGE * STRIDE];
    for (int i = threadIdx.x; i < 2 * STAGE * STRIDE; i += blockDim.x) (&buffers[0][0])[i] = 0;
    __syncthreads();
    const auto fetch = [&](int first, real* buffer) {
        if (first >= n) return;
        for (int i = threadIdx.x; i < STAGE * D; i += blockDim.x) {
            const int row = i / D, column = i % D;
            const unsigned to = __cvta_generic_to_shared(buffer + row * STRIDE + column);
            const real* from = rows + size_t(min(first + row, n - 1)) * D + column;
            asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
                         :: "r"(to), "l"(from), "n"(int(sizeof(real))) : "memory");
        }
    };
    const int step = gridDim.y * STAGE;
    fetch(blockIdx.y * STAGE, buffers[0]);
    for (int first = blockIdx.y * STAGE, side = 0; first < n; first += step, side ^= 1) {
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncthreads();
        fetch(first + step, buffers[side ^ 1]);
#pragma unroll 1
        for (int r = 0; r < STAGE && first + r < n; r += 32)
            work(buffers[side] + r * STRIDE, first + r);
    }
}

// A thread's place: it is lane 4g + t of its warp, and warps are numbered along the grid's first axis.
struct Lane {
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const int warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
};
